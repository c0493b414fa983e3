"""One capability as a tool definition, in each vendor's form."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.results import Outcome
from agent_reach.tools.gemini import gemini_schema
from agent_reach.tools.names import alias, identifier
from agent_reach.tools.schemas import Json, add_note, portable
from agent_reach.v1 import router_pb2

MAX_DESCRIPTION = 1024


class Format(StrEnum):
    OPENAI = "openai"  # Chat Completions
    OPENAI_RESPONSES = "openai-responses"
    ANTHROPIC = "anthropic"
    GEMINI = "gemini"
    MCP = "mcp"


_WARNINGS = {
    "write": "This tool writes: it changes data. ",
    "destructive": "This tool writes, and its change is hard to undo. ",
}
KEY_SCHEMA = {
    "type": "string",
    "description": "A unique name for this one write. Send the same again when you retry it; "
    "use a new one only to do it a second time on purpose.",
}
SELECT_SCHEMA = {
    "type": "string",
    "description": "JMESPath that picks from the answer, like items[].{id: id, name: name}",
}
# Anthropic's rule serves for the others too, since MCP hosts pass definitions on.
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}").fullmatch
_GEMINI_ARGUMENT_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}").fullmatch
# Describes `replies.report`. `data` stays open, because the card's output schema would not hold:
# an answer is reshaped, is returned even if it has drifted, and may be cut.
_REPORT_SCHEMA = {
    "type": "object",
    "properties": {"outcome": {"enum": [*map(str, Outcome)]}, "data": {}},
    "required": ["outcome"],
}


@dataclass(frozen=True, slots=True)
class Offer:
    """What a definition is made from."""

    name: str
    description: str
    effect: str  # read, write or destructive
    input_schema: Json | None = None
    title: str = ""
    # Arguments that are needed whatever the schema says, as those in a URL are.
    required: Collection[str] = ()
    # Arguments that the session confirms.
    confirmed: Collection[str] = ()
    # Whether making the same write twice changes nothing more.
    idempotent: bool = False
    require_key: bool = False


def parse_format(given: str) -> Format:
    try:
        return Format(given)
    except ValueError:
        message = f"There is no tool format {shorten(given, 40)!r}. Use {', '.join(Format)}."
        raise ReachError(Reason.INVALID_REQUEST, message) from None


def define(offer: Offer, form: Format) -> router_pb2.Tool:
    tool = router_pb2.Tool(name=alias(offer.name), capability=offer.name)
    schema = _arguments(offer, form, tool)
    # The schema's own description moves here, where every vendor shows it.
    text = f"{_WARNINGS.get(offer.effect, '')}{offer.description}"
    about = shorten(schema.pop("description", ""), 500)
    text = f"{shorten(text, MAX_DESCRIPTION - len(about) - 1)} {about}".strip()
    definition: Json = {"name": tool.name, "description": text}
    match form:
        case Format.OPENAI:
            definition = {"type": "function", "function": definition | {"parameters": schema}}
        case Format.OPENAI_RESPONSES:
            # Strict mode, the default there, would make every argument required.
            definition |= {"type": "function", "parameters": schema, "strict": False}
        case Format.ANTHROPIC:
            definition["input_schema"] = schema
        case Format.GEMINI if schema["properties"]:
            definition["parameters"] = gemini_schema(schema)
        case Format.GEMINI if schema.get("additionalProperties"):
            definition["parametersJsonSchema"] = {"type": "object"}
        case Format.MCP:
            definition |= {"inputSchema": schema, "outputSchema": _REPORT_SCHEMA}
            definition["title"] = offer.title or offer.name
            definition["annotations"] = {
                "readOnlyHint": offer.effect == "read",
                "destructiveHint": offer.effect == "destructive",
                "idempotentHint": offer.effect == "read" or offer.idempotent,
            }
    tool.definition = jsontext.encode(definition).decode()
    return tool


def with_supplies(
    tool: router_pb2.Tool, supplied: Sequence[tuple[router_pb2.Tool, str]]
) -> router_pb2.Tool:
    """A copy of a read's tool that says which argument of which other tools it can look up."""
    takers: dict[str, list[str]] = {}
    for other, argument in supplied:
        shown = next((new for new, old in other.renamed.items() if old == argument), argument)
        takers.setdefault(shown, []).append(other.name)
    listed = "; ".join(f"{name} for {', '.join(tools[:3])}" for name, tools in takers.items())
    note = shorten(f"Supplies {listed}.", MAX_DESCRIPTION // 2)
    definition = jsontext.decode(tool.definition)
    function = definition.get("function", definition)
    text = shorten(function["description"], MAX_DESCRIPTION - len(note) - 1)
    function["description"] = f"{text}\n{note}"
    copy = router_pb2.Tool()
    copy.CopyFrom(tool)
    copy.definition = jsontext.encode(definition).decode()
    for other, argument in supplied:
        copy.supplies.add(capability=other.capability, argument=argument)
    return copy


def with_select(tool: router_pb2.Tool, form: Format) -> router_pb2.Tool:
    """A copy that also takes `select`, under a name that its capability cannot mean."""
    definition = jsontext.decode(tool.definition)
    function = definition.get("function", definition)
    if "parametersJsonSchema" in function:  # Gemini's form for any arguments at all
        return tool
    field = {Format.ANTHROPIC: "input_schema", Format.MCP: "inputSchema"}.get(form, "parameters")
    added: Json = {"type": "object", "properties": {"select": SELECT_SCHEMA}}
    added = gemini_schema(added) if form is Format.GEMINI else added
    schema = function.setdefault(field, added | {"properties": {}})
    is_taken = "select" in schema["properties"] or schema.get("additionalProperties")
    copy = router_pb2.Tool()
    copy.CopyFrom(tool)
    copy.select_argument = (
        _free_name("reach_select", {*schema["properties"]}) if is_taken else "select"
    )
    schema["properties"] = schema["properties"] | {
        copy.select_argument: added["properties"]["select"]
    }
    copy.definition = jsontext.encode(definition).decode()
    return copy


def _arguments(offer: Offer, form: Format, tool: router_pb2.Tool) -> Json:
    """The schema to publish. Notes in `tool` how it differs from the capability's."""
    schema = portable(offer.input_schema or {})
    described = schema["properties"]
    if not (described or "properties" in (offer.input_schema or {})):
        schema.setdefault("additionalProperties", True)  # the card takes any arguments
    required = dict.fromkeys([*schema.pop("required", ()), *offer.required])
    for name in offer.required:
        described.setdefault(name, {})
    is_accepted = _GEMINI_ARGUMENT_NAME if form is Format.GEMINI else _ARGUMENT_NAME
    taken = set(described)
    properties, needed = {}, []
    for name, each in described.items():
        if name in offer.confirmed:
            continue
        shown = name
        if not is_accepted(name):
            shown = _free_name(identifier(name)[:56], taken)
            tool.renamed[shown] = name
            add_note(each, f"({shorten(name, 80)})")
        properties[shown] = each
        if name in required:
            needed.append(shown)
    # A model that is offered a key tends to make up a new one for each retry, which would defeat
    # the rule for keyless writes. So it is offered only where no program can supply one.
    if offer.effect != "read" and (offer.require_key or form is Format.MCP):
        tool.key_argument = _free_name("idempotency_key", taken)
        properties[tool.key_argument] = KEY_SCHEMA
        if offer.require_key:
            needed.append(tool.key_argument)
    return schema | {"properties": properties} | ({"required": needed} if needed else {})


def _free_name(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name
