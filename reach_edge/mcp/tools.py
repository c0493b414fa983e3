"""Listing and calling tools. Every call goes to the executor, which alone admits it."""

from dataclasses import dataclass, replace
from time import time

from mcp_types.jsonrpc import INVALID_PARAMS

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.results import Failure, Outcome, Result
from agent_reach.tools import report
from agent_reach.tools.calls import pop_select, split_key
from agent_reach.tools.generic import ReadResult, read_arguments
from agent_reach.tools.replies import USUAL_READER, Reader
from agent_reach.v1.router_pb2 import Tool
from reach_core import uploads
from reach_core.access.decision import Facts, Request, decide
from reach_core.access.identity import caller_of
from reach_core.access.rpcs import RPC_ROLES, require_role
from reach_core.access.scopes import choose_scope
from reach_core.catalog.caller import Caller
from reach_core.catalog.model import Catalog, Entry, Scope
from reach_core.dialogue import Dialogue
from reach_core.executor_api import PLAIN, Disconnected, Invocation, View
from reach_core.providers.listener import Listener
from reach_edge.context import EdgeContext
from reach_edge.mcp import fixed, sessions
from reach_edge.mcp.candidates import brief, for_programs, signature_of, tool_for
from reach_edge.mcp.card_tools import CardTools
from reach_edge.mcp.connecting import ask_to_connect, may_keep_writes
from reach_edge.mcp.protocol import Json, ProtocolError
from reach_edge.mcp.sources import source_cards
from reach_edge.oauth.tokens import AccessToken

_KEYED = Tool(key_argument=fixed.KEY)
# `/mcp/SOURCE` lists no tool of Reach's, so there each tool reads on in its own results.
SOURCE_READER = Reader("this tool with the same arguments, and", "reach_")
BLOCKED = "agent-reach/blocked"
# How many accounts one call may ask its person to connect, one after the other.
_MAX_ACCOUNTS = 5
# Notes are added after a result has been held to the model's limit, within its margin.
_MOST_NOTES, _LONGEST_NOTE = 2, 100


@dataclass(slots=True)
class McpRequest:
    """One request's caller, and the options from its URL and headers."""

    caller: Caller
    # Authorization, session and workspace, as presented, or the login token of its access token.
    login: list[str]
    access: AccessToken | None = None
    # The name in `/mcp/SOURCE`.
    source: str = ""
    env: str = ""
    # `all` or `search`. Otherwise it depends on how many tools there are.
    tools: str = ""
    # Its `Mcp-Session-Id`, which tells the clients of one caller apart.
    session_id: bytes = b""
    # The HTTP+SSE stream that is to answer it.
    stream: str = ""
    # Of its body, in bytes.
    size: int = 0
    # Whether it is of the current revision.
    is_current: bool = False
    traceparent: str = ""
    # The client's own keys of `_meta`.
    meta: Json | None = None
    request_id: str = ""
    disconnected: Disconnected | None = None
    dialogue: Dialogue | None = None
    listener: Listener | None = None

    @property
    def reader(self) -> Reader:
        return SOURCE_READER if self.source else USUAL_READER

    def view(self, select: str = "") -> View:
        """For a result that its model reads."""
        return View(select, True, self.access.source if self.access else "")

    def renew_rights(self, catalog: Catalog) -> None:
        """After a wait for the person, in which their rights may have changed."""
        caller = caller_of(catalog, self.caller.origin, time())
        self.caller = replace(caller, subject_token=self.caller.subject_token)

    def unattended(self, listener: Listener | None = None) -> "McpRequest":
        """For a call that asks the client nothing, but must reach the client's own session."""
        dialogue = _Unattended()
        dialogue.is_current = self.is_current
        dialogue.capabilities = sessions.capabilities_of(self.session_id)
        return replace(self, dialogue=dialogue, disconnected=None, request_id="", listener=listener)


class _Unattended(Dialogue):
    def watch(self) -> None:
        pass

    def notify(self, method: str, params: Json) -> None:
        pass

    async def ask(self, question: Json) -> None:
        pass

    def can_answer(self, question: Json) -> bool:
        return False


class ToolHandler:
    def __init__(self, context: EdgeContext) -> None:
        self._context = context
        self._mirror = context.authenticator.mirror
        self.card_tools = CardTools()

    def scope(self, request: McpRequest) -> Scope:
        """Every look at the catalogue starts here, so the role is checked here."""
        require_role(request.caller, RPC_ROLES["ListTools"], "Using tools")
        try:
            return choose_scope(self._mirror.catalog, request.caller, request.env)
        except ReachError as error:
            if error.reason == Reason.ENV_REQUIRED:
                error.message += " Over HTTP, add ?env=NAME to the MCP server's URL."
            raise

    def listing(self, request: McpRequest) -> list[Json]:
        scope = self.scope(request)
        if request.tools == "search":
            return [*fixed.DEFINITIONS.values()]
        return self.card_tools.listing(scope, request.caller, every=request.tools == "all")

    async def with_obstacles(self, request: McpRequest, tools: list[Json]) -> list[Json]:
        """A tool that cannot be called now stays listed, and its `_meta` says why."""
        scope = self.scope(request)
        if request.source:
            named = source_cards(scope, request.source).tools
            names = {named[tool["name"]]: tool for tool in tools if tool["name"] in named}
        else:
            names = {
                self.card_tools.capability(scope, tool["name"]): tool
                for tool in tools
                if tool["name"] not in fixed.KINDS
            }
        stopped = await self._context.calls.obstacles(request.caller, scope.env, list(names))
        for name in names.keys() & stopped.keys():
            why = stopped[name]
            note = {"reason": why.reason, "message": why.message, "retry_after": why.retry_after}
            names[name]["_meta"] = {**names[name].get("_meta", {}), BLOCKED: note}
        return tools

    async def call(self, request: McpRequest, tool: str, given: Json) -> Json:
        """The result as a model reads it. Fixed and card tools both work, listed or not."""
        try:
            if tool in fixed.KINDS:
                return await self._call_fixed(request, tool, given)
            return await self._call_card(request, tool, given)
        except ReachError as error:
            return await self._limited(request, Result(Outcome.FAILED, error=Failure.of(error)))

    async def _limited(self, request: McpRequest, result: Result) -> Json:
        """A result of the endpoint's own, within the model's limit."""
        results = self._context.calls.results
        result = await results.present(request.caller, "", result, request.view())
        return report("", result, request.reader)

    async def _call_card(self, request: McpRequest, tool: str, given: Json) -> Json:
        scope = self.scope(request)
        name = self.card_tools.capability(scope, tool)
        entry = scope.find(name, request.caller)
        card = entry and entry.card_for(request.caller)
        if card and card.is_read:
            require_read(entry, request.caller)
        listed = self.card_tools.tool(card, request.caller) if card else _KEYED
        arguments, key = split_key(listed, given)
        reply = await self._invoke(request, name, arguments, pop_select(listed, arguments), key)
        if entry is None and reply.get("error", {}).get("reason") == Reason.NOT_FOUND:
            raise ProtocolError(INVALID_PARAMS, reply["error"]["message"], 200, reply)
        return reply

    async def _call_fixed(self, request: McpRequest, tool: str, given: Json) -> Json:
        given, key = (
            split_key(_KEYED, given) if tool in (fixed.WRITE, fixed.RUN_PROGRAM) else (given, "")
        )
        size = len(text) if isinstance(text := given.get("arguments"), str) else 0
        given, notes = await uploads.work(size, fixed.normalise, tool, given)
        reply = await self._run_fixed(request, read_arguments(tool, given, fixed.KINDS[tool]), key)
        notes = [shorten(each, _LONGEST_NOTE) for each in notes[:_MOST_NOTES]]
        return reply | {"warnings": notes + reply.get("warnings", [])} if notes else reply

    async def _run_fixed(
        self, request: McpRequest, asked: fixed.ToolArguments | ReadResult, key: str
    ) -> Json:
        match asked:
            case fixed.Find():
                return await self._own(request, await self._find(request, asked))
            case fixed.Describe(name):
                name = self._capability_name(request, name)
                return await self._own(request, await self._describe(request, name))
            case fixed.Read(name, arguments, select):
                name = self._capability_name(request, name)
                # Nothing is awaited from here to the executor's decision: both see one catalog.
                require_read(self.scope(request).find(name, request.caller), request.caller)
                return await self._invoke(request, name, arguments, select)
            case fixed.Write(name, arguments, select):
                return await self._invoke(
                    request, self._capability_name(request, name), arguments, select, key
                )
            case fixed.GetCall(call_id, wait, select):
                result = await self.result_of(
                    request, call_id, min(wait, fixed.LONGEST_WAIT), select
                )
                return report(f"call {call_id}", result, request.reader)
            case fixed.RunReads(code) | fixed.RunProgram(code):
                return await self._run(request, code, key, isinstance(asked, fixed.RunReads))
            case fixed.CancelCall(call_id):
                result = await self._context.calls.call_off(request.caller, call_id, request.view())
                return {"outcome": "OK", "data": report(f"call {call_id}", result, request.reader)}
            case ReadResult():
                result = await self.read(request, asked)
                return report(f"call {result.call_id}", result, request.reader)
        raise AssertionError(asked)

    async def _run(self, request: McpRequest, code: str, key: str, reads_only: bool) -> Json:
        call = Invocation("", env=self.scope(request).env, idempotency_key=key, view=request.view())
        call.timeout, call.traceparent = fixed.LONGEST_WAIT, request.traceparent
        call.request_id, call.disconnected = request.request_id, request.disconnected
        call.make_program(code, reads_only=reads_only)
        return report(call.name, await self._context.calls.invoke(request.caller, call))

    async def _own(self, request: McpRequest, reply: Json) -> Json:
        limited = await self._limited(request, Result(Outcome.OK, reply["data"]))
        return reply | {key: each for key, each in limited.items() if key != "source"}

    async def result_of(
        self, request: McpRequest, call_id: str, wait: float, select: str = ""
    ) -> Result:
        calls = self._context.calls
        return await calls.result_of(request.caller, call_id, wait, request.view(select))

    async def read(self, request: McpRequest, asked: ReadResult) -> Result:
        results, view = self._context.calls.results, request.view(asked.select)
        return await results.read(request.caller, asked.handle, asked.offset, view)

    def _capability_name(self, request: McpRequest, name: str) -> str:
        """Accepts a tool's name too, since errors list their alternatives by tool name."""
        scope = self.scope(request)
        return name if name in scope.listings else self.card_tools.capability(scope, name)

    async def _invoke(
        self, request: McpRequest, name: str, arguments: Json, select: str, key: str = ""
    ) -> Json:
        result = await self.invoke(request, name, arguments, key, request.view(select))
        return report(name, result, request.reader)

    async def invoke(
        self, request: McpRequest, name: str, arguments: Json, key: str = "", view: View = PLAIN
    ) -> Result:
        if request.meta and request.dialogue:
            request.dialogue.meta = request.meta
        call = Invocation(
            name,
            jsontext.encode(arguments),
            request.env,
            key,
            traceparent=request.traceparent,
            request_id=request.request_id,
            disconnected=request.disconnected,
            dialogue=request.dialogue,
            listener=request.listener,
            view=view._replace(source=request.access.source) if request.access else view,
        )
        result = await self._context.calls.invoke(request.caller, call)
        return (
            await self._once_connected(request, call, arguments, result) if result.error else result
        )

    async def _once_connected(
        self, request: McpRequest, call: Invocation, arguments: Json, result: Result
    ) -> Result:
        """Makes the call again if it lacked an account, and its person connects that now."""
        for _ in range(_MAX_ACCOUNTS):
            error, dialogue = result.error, request.dialogue
            if not (error and error.reason == Reason.CONNECTION_REQUIRED and dialogue):
                break
            if result.replayed or may_keep_writes(self.scope(request), call.name):
                break
            if not await ask_to_connect(self._context, request.caller, dialogue, error):
                break
            request.renew_rights(self._mirror.catalog)
            call.arguments = jsontext.encode(arguments)  # the executor lets go of large ones
            result = await self._context.calls.invoke(request.caller, call)
        return result

    async def _find(self, request: McpRequest, asked: fixed.Find) -> Json:
        scope = self.scope(request)
        client = self._context.client(*request.login)
        found = await client.find(asked.intent, env=scope.env, limit=asked.limit, whole_task=True)
        data = {"match": found.match, "fit": found.fit, "message": found.message}
        candidates = [
            for_programs(each, position, scope, request.caller) if asked.signatures else brief(each)
            for position, each in enumerate(found.candidates)
        ]
        return {"outcome": "OK", "data": data | {"candidates": candidates}}

    async def _describe(self, request: McpRequest, name: str) -> Json:
        decision = decide(self._mirror.catalog, request.caller, Request(name, request.env), Facts())
        spec = decision.card.spec
        stopped = await self._context.calls.obstacles(request.caller, spec.env, [name])
        blocked = decision.out_of_routing or stopped.get(name)
        data = {
            "name": name,
            "version": spec.version,
            "description": spec.description,
            "effect": str(spec.effect),
            "call_with": tool_for(spec.effect),
            "input_schema": spec.input_schema or {"required": [*decision.card.required]},
            "usable": blocked is None,
        }
        details = {
            "blocked_because": blocked and blocked.message,
            "retry_after": blocked and blocked.retry_after,
            "needs_idempotency_key": spec.require_key,
            "examples": spec.examples,
            "not_for": spec.not_for,
            "signature": signature_of(decision.card, request.caller),
        }
        return {"outcome": "OK", "data": data | {k: v for k, v in details.items() if v}}


def require_read(entry: Entry | None, caller: Caller) -> None:
    """During a rollout any version may take the call, so each must be a read."""
    for card in entry.cards if entry else ():
        if not card.is_read and caller.may_call(card):
            raise ReachError(
                Reason.INVALID_ARGUMENTS,
                f"{card.name} changes data, so nothing was sent. Call it with {fixed.WRITE}.",
            )
