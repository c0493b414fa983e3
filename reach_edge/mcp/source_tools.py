"""The tools of `/mcp/SOURCE`. An MCP server's look and answer as they do on that server."""

from weakref import WeakKeyDictionary

from mcp_types.jsonrpc import INVALID_PARAMS

from agent_reach import jsontext
from agent_reach.errors import ReachError, did_you_mean, shorten
from agent_reach.results import Failure, Outcome, Result
from agent_reach.tools import mcp_result
from agent_reach.tools.calls import split_key
from agent_reach.tools.generic import READ_RESULT, ReadResult, read_arguments
from agent_reach.v1.router_pb2 import Tool
from reach_core.access.decision import confirmed_for
from reach_core.catalog.card import Card
from reach_edge.context import EdgeContext
from reach_edge.mcp import fixed, originals
from reach_edge.mcp.protocol import Headers, Json, ProtocolError, check_param_headers
from reach_edge.mcp.sources import granted, mcp_of, source_cards
from reach_edge.mcp.tools import SOURCE_READER, McpRequest, ToolHandler, require_read
from reach_providers.shared.mcp_headers import Path, x_mcp_header_map


class SourceTools:
    def __init__(self, context: EdgeContext, tools: ToolHandler) -> None:
        self._mirror = context.authenticator.mirror
        self._tools = tools
        self._marked: WeakKeyDictionary[Card, dict[Path, str]] = WeakKeyDictionary()

    def listing(self, request: McpRequest) -> list[Json]:
        scope, caller = self._tools.scope(request), request.caller
        named, listed, may_wait = source_cards(scope, request.source).tools, [], False
        for tool, name in named.items():
            if (card := granted(scope, caller, name)) is None:
                continue
            if mcp_of(card):
                confirmed = frozenset(confirmed_for(caller, card))
                listed.append(
                    originals.tool_definition(card, tool, confirmed, current=request.is_current)
                )
            else:
                definition = self._tools.card_tools.tool(card, caller).definition
                listed.append(jsontext.decode(definition) | {"name": tool})
                may_wait |= not card.is_read or bool(card.spec.sends_to)
                may_wait |= bool(self._mirror.catalog.rules(scope, name))
        if may_wait and fixed.GET_CALL not in named:
            listed.append(fixed.DEFINITIONS[fixed.GET_CALL])
        return listed

    def check_headers(self, request: McpRequest, params: Json, headers: Headers) -> None:
        """Of a call in the current revision. Only here are schemas listed with `x-mcp-header`."""
        scope = self._tools.scope(request)
        name = source_cards(scope, request.source).tools.get(str(params.get("name")))
        if (card := granted(scope, request.caller, name)) and mcp_of(card):
            if (marked := self._marked.get(card)) is None:
                marked = self._marked[card] = x_mcp_header_map(card.spec.input_schema)
            check_param_headers(marked, params.get("arguments") or {}, headers)

    async def call(self, request: McpRequest, tool: str, given: Json) -> Json:
        """`CallToolResult`. Only the source's own tools and `get_call` can be called here."""
        scope, caller = self._tools.scope(request), request.caller
        named = source_cards(scope, request.source).tools
        entry = scope.find(named[tool], caller) if tool in named else None
        if entry is None or entry.card is None:
            if tool == fixed.GET_CALL:
                return await self._report(request, tool, given)
            offered = [each for each, name in named.items() if granted(scope, caller, name)]
            hint = did_you_mean(tool, offered[:300])
            raise ProtocolError(INVALID_PARAMS, f"Unknown tool {shorten(tool, 80)!r}.{hint}", 200)
        card = entry.card_for(caller) or entry.card
        if not mcp_of(card):
            return await self._report(request, entry.name, given)
        try:
            if card.is_read:
                require_read(entry, caller)
            result = await self._result(request, card, given)
        except ReachError as error:
            result = Result(Outcome.FAILED, error=Failure.of(error))
        is_page = _reading_on(given) is not None
        return originals.tool_result(
            card, result, SOURCE_READER, current=request.is_current, is_page=is_page
        )

    async def _report(self, request: McpRequest, tool: str, given: Json) -> Json:
        if asked := _reading_on(given):
            tool, given = READ_RESULT, asked
        return mcp_result(await self._tools.call(request, tool, given))

    async def _result(self, request: McpRequest, card: Card, given: Json) -> Result:
        if asked := _reading_on(given):
            return await self._tools.read(request, read_arguments(card.name, asked, ReadResult))
        if isinstance(call_id := given.get(originals.CALL_ID), str):
            return await self._tools.result_of(request, call_id[:200], fixed.LONGEST_WAIT)
        arguments, key = split_key(Tool(key_argument=originals.key_argument(card)), given)
        return await self._tools.invoke(request, card.name, arguments, key, request.view())


def _reading_on(given: Json) -> Json | None:
    """The arguments of `read_result`, if a tool is asked to read on in a result of its own."""
    prefix = SOURCE_READER.prefix
    if given.get(f"{prefix}handle") is None:
        return None
    return {name: given.get(prefix + name) for name in ReadResult.__struct_fields__}
