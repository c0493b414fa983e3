"""Generic tools, for catalogues too large to list as one tool for each card.

Each class holds one tool's arguments, and its docstring is the description that models read.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from agent_reach import jsontext
from agent_reach.tools import Format
from agent_reach.tools.generic import READ_RESULT, ReadResult, Select, define_generic
from reach_core.catalog.inputs import as_warnings
from reach_core.catalog.normalising import Changes, Normaliser, notes_of
from reach_edge.mcp.protocol import Json

# Many clients give up on a request after 30 s.
LONGEST_WAIT = 25.0
_WAIT = f"Seconds to wait for it to end, up to {LONGEST_WAIT:g}."
_Name = Annotated[str, Meta(description="The capability's name, as find_capability gave it.")]
_Arguments = Annotated[dict[str, Any], Meta(description="As its input_schema describes them.")]


class ToolArguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Find(ToolArguments):
    """Find the capabilities that fit a task, best first, with their arguments and whether they
    can be used now, and the reads that supply the ids which they need. Start here. If nothing fits,
    tell the user so."""

    intent: Annotated[str, Meta(min_length=1, description="The task, in plain words.")]
    limit: Annotated[int, Meta(ge=0, le=20, description="0 gives five to nine.")] = 0
    signatures: Annotated[
        bool, Meta(description="Give short typed signatures with the answer's shape, for programs.")
    ] = False


class Describe(ToolArguments):
    """Show one capability's description and arguments, and the tool that calls it."""

    name: _Name


class Read(ToolArguments):
    """Call a capability whose effect is read. It refuses any that changes data."""

    name: _Name
    arguments: _Arguments = {}
    select: Select = ""


class Write(ToolArguments):
    """Call a capability whose effect is write or destructive."""

    name: _Name
    arguments: _Arguments = {}
    select: Select = ""


class GetCall(ToolArguments):
    """Get the result of an earlier call that was PENDING or UNKNOWN. It never repeats the call."""

    call_id: Annotated[str, Meta(min_length=1, max_length=200)]
    wait: Annotated[float, Meta(ge=0, description=_WAIT)] = LONGEST_WAIT
    select: Select = ""


class RunReads(ToolArguments):
    """Run a Python program that reads. Use it to loop, page, filter or count: only its last
    expression comes back. `await call(name, arguments)` gives a capability's data or raises
    RuntimeError, and `asyncio.gather` calls in parallel. No files, network or sleep."""

    code: str


class RunProgram(ToolArguments):
    """Like run_reads, and it may also write. An error names the writes that stand."""

    code: str


class CancelCall(ToolArguments):
    """Call off a call or program that is PENDING."""

    call_id: Annotated[str, Meta(min_length=1, max_length=200)]


READ, WRITE, GET_CALL = "call_read", "call_write", "get_call"
RUN_READS, RUN_PROGRAM, CANCEL_CALL = "run_reads", "run_program", "cancel_call"
KEY = "idempotency_key"
KINDS: dict[str, type[ToolArguments | ReadResult]] = {
    "find_capability": Find,
    "describe_capability": Describe,
    READ: Read,
    WRITE: Write,
    GET_CALL: GetCall,
    READ_RESULT: ReadResult,
    RUN_READS: RunReads,
    RUN_PROGRAM: RunProgram,
    CANCEL_CALL: CancelCall,
}
# A tool that stands for every write carries the strongest warning.
_EFFECTS = {WRITE: "destructive", RUN_PROGRAM: "destructive", CANCEL_CALL: "write"}


def _define(name: str, kind: type[msgspec.Struct]) -> Json:
    tool = define_generic(name, kind, Format.MCP, _EFFECTS.get(name, "read"))
    definition: Json = jsontext.decode(tool.definition)
    if name == CANCEL_CALL:  # it is no call, and so has no key
        del definition["inputSchema"]["properties"][KEY]
    return definition


DEFINITIONS = {name: _define(name, kind) for name, kind in KINDS.items()}
_NORMALISERS = {name: Normaliser(each["inputSchema"]) for name, each in DEFINITIONS.items()}


def normalise(tool: str, given: Json) -> tuple[Json, list[str]]:
    """Normalise the arguments as a card's would be. Returns them, and a warning for each change.

    Models write null for what they mean to leave out, and an object as JSON text. Some clients add
    arguments of their own.
    """
    is_listed = given.keys() <= _NORMALISERS[tool].outline.properties.keys()
    if is_listed and None not in given.values() and not isinstance(given.get("arguments"), str):
        return given, []
    changes = Changes()
    if given.get("arguments") == "":
        given = given | {"arguments": None}
    mended = _NORMALISERS[tool].coerce(given, changes)
    return mended, as_warnings(notes_of(changes))
