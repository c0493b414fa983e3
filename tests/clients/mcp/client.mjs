// Lists and calls with the official TypeScript client, and prints what it got.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode] = process.argv.slice(2);
const headers = { authorization: `Bearer ${process.env.REACH_API_KEY}` };
const client = new Client({ name: "reach-test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
const { tools } = await client.listTools();
const result = await client.callTool({ name: "stock__query", arguments: { sku: "A1" } });
const revision = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ revision, tools: tools.map((tool) => tool.name), result }));
await client.close();
