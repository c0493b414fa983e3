"""From a model's reply to calls."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, did_you_mean, shorten
from agent_reach.numbers import rounded
from agent_reach.repeat_keys import repeated_call
from agent_reach.tools.definitions import Format, with_select
from agent_reach.tools.generic import READ_RESULT, ReadResult, define_generic
from agent_reach.v1 import router_pb2


class Tools(list[Any]):
    """The value of a vendor's `tools` argument. It also remembers what `run_tools` needs."""

    def __init__(
        self,
        offered: Iterable[router_pb2.Tool],
        form: Format,
        *,
        env: str = "",
        session: str = "",
        message: str = "",
        select: bool = False,
    ) -> None:
        self.offered = {tool.name: with_select(tool, form) if select else tool for tool in offered}
        # The name of the tool that reads on in a result. A capability keeps its own.
        self.reader = f"reach--{READ_RESULT}" if READ_RESULT in self.offered else READ_RESULT
        self._lists_reader = False
        self.format, self.env, self.session = form, env, session
        # Why these tools may not serve the intent, or which of a whole list are stopped now.
        self.message = message
        definitions = [rounded(jsontext.decode(tool.definition)) for tool in self.offered.values()]
        if form is Format.GEMINI and definitions:
            definitions = [{"functionDeclarations": definitions}]
        super().__init__(definitions)
        if select and definitions:
            self.list_reader()

    def list_reader(self) -> None:
        """Adds that tool to this list. Until a result has `more`, it would only cost tokens."""
        if self._lists_reader:
            return
        self._lists_reader = True
        definition = jsontext.decode(
            define_generic(READ_RESULT, ReadResult, self.format).definition
        )
        definition.get("function", definition)["name"] = self.reader
        if self.format is not Format.GEMINI:
            self.append(definition)
        elif self:
            self[0]["functionDeclarations"].append(definition)

    def named(self, name: str) -> router_pb2.Tool:
        if tool := self.offered.get(name):
            return tool
        hint = did_you_mean(name, self.offered) if len(self.offered) <= 300 else ""
        raise ReachError(Reason.NOT_FOUND, f"There is no tool {shorten(name, 80)!r}.{hint}")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any  # as the model gave them: an object or JSON text


def unpack(tool: router_pb2.Tool, given: Any) -> tuple[dict[str, Any], str]:
    """The capability's arguments and the idempotency key, if any. Raises INVALID_ARGUMENTS."""
    try:
        if isinstance(given, Mapping):
            given = jsontext.encode_given(dict(given))
        if isinstance(given, str):
            given = jsontext.decode_data(given) if given.strip() else None
    except ValueError as error:
        message = f"The arguments are not valid JSON: {error}. Nothing was sent."
        raise ReachError(Reason.INVALID_ARGUMENTS, message) from None
    if not isinstance(given, dict | None):
        raise ReachError(Reason.INVALID_ARGUMENTS, "The arguments must be one JSON object.")
    return split_key(tool, given or {})


def split_key(tool: router_pb2.Tool, given: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """`unpack` for what has been decoded from JSON, which may be too large to check again."""
    arguments = dict(given)
    key = arguments.pop(tool.key_argument, None) if tool.key_argument else None
    # Where a tool offers no key, a model can still pass on the one that an error gave it.
    for name in ("idempotency_key", "repeat_key"):
        if repeated_call(arguments.get(name)):
            key = arguments.pop(name)
    if not isinstance(key, str | None):
        raise ReachError(Reason.INVALID_ARGUMENTS, f"{tool.key_argument} must be a string.")
    return {tool.renamed.get(name) or name: each for name, each in arguments.items()}, key or ""


def pop_select(tool: router_pb2.Tool, arguments: dict[str, Any]) -> str:
    """Takes `select` out of a capability's arguments, if its tool offers one."""
    select = arguments.pop(tool.select_argument, None) if tool.select_argument else None
    if not isinstance(select, str | None):
        raise ReachError(Reason.INVALID_ARGUMENTS, f"{tool.select_argument} must be a string.")
    return select or ""


def read_calls(reply: Any) -> list[ToolCall]:
    """The calls in any vendor's response, message, list of parts or single call."""
    if isinstance(reply, str | bytes):
        raise TypeError("Pass the model's response or message, not its text.")
    return list(_calls_in(reply))


def _calls_in(node: Any) -> Iterator[ToolCall]:
    if node is None or isinstance(node, str):
        return
    if isinstance(node, list | tuple):
        for each in node:
            yield from _calls_in(each)
    elif alternatives := _field(node, "choices", "candidates"):
        yield from _calls_in(alternatives[0])  # the others are other answers, not more calls
    elif function := _field(node, "function"):
        yield _call(_field(node, "id"), function)
    elif (kind := _field(node, "type")) in ("function_call", "tool_use"):
        yield _call(_field(node, "call_id", "id"), node)
    elif kind is None and _field(node, "name") and not _field(node, "role"):
        yield _call(_field(node, "id"), node)  # Gemini's and MCP's calls carry no type
    elif kind in (None, "message"):  # any other kind is text, or a tool that the vendor runs
        holders = ("tool_calls", "function_call", "functionCall", "message", "output", "parts")
        yield from _calls_in(_field(node, *holders, "content"))


def _call(call_id: Any, node: Any) -> ToolCall:
    arguments = _field(node, "arguments", "input", "args")
    return ToolCall(str(call_id or ""), str(_field(node, "name") or ""), arguments)


def _field(node: Any, *names: str) -> Any:
    """The first of these that a dict or an SDK's object has."""
    found = (node.get(n) if isinstance(node, Mapping) else getattr(node, n, None) for n in names)
    return next((each for each in found if each is not None), None)
