"""The MCP door: the catalogue as tools, for any MCP client."""
