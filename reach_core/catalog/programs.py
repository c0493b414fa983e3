"""A program as a call. It has a card of its own, which is in no catalogue."""

import re
from enum import StrEnum
from textwrap import dedent

from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Capability, Effect
from agent_reach.resources.capability import Repeats
from reach_core.catalog.card import Card

# No capability can have this name.
PROGRAM = "(program)"
MAX_CODE_CHARACTERS = 100_000
CALLER_WAITS_FOR = 60.0
_FENCE = re.compile(r"\A(\s*)```\w*")


class ProgramMode(StrEnum):
    """What a program's calls may do."""

    READS = "reads"
    # Its writes follow the rules for calls without a key, or those for calls with one.
    KEYLESS = "keyless"
    KEYED = "keyed"


def read_code(code: str) -> str:
    """With the line ends that the sandbox counts, and no byte order mark or Markdown fence."""
    if len(code) > MAX_CODE_CHARACTERS:
        message = f"A program has at most {MAX_CODE_CHARACTERS:,} characters."
        raise ReachError(Reason.INVALID_REQUEST, message)
    if not (code := code.removeprefix("\ufeff")).strip():
        raise ReachError(Reason.INVALID_REQUEST, "The program is empty.")
    code = code.replace("\r\n", "\n").replace("\r", "\n")
    if _FENCE.match(code) and code.rstrip().endswith("\n```"):
        code = _FENCE.sub(r"\1", code.rstrip().removesuffix("```"))
    # `dedent` also empties lines of spaces, within strings too, so it is used only if needed.
    is_indented = all(line[0] in " \t" for line in code.split("\n") if line)
    return dedent(code) if is_indented else code


def _card(effect: Effect) -> Card:
    spec = Capability.model_construct(
        name=PROGRAM,
        env="",
        description="A caller's program.",
        effect=effect,
        deadline=CALLER_WAITS_FOR,
        cost=0.0,
        # Its text may hold any of its calls' sensitive arguments.
        sensitive=["code"],
        # Each of its writes is checked for repeats by its own card.
        repeats=Repeats.ALLOW,
    )
    return Card(spec, effect.encode())


READING_CARD, WRITING_CARD = _card(Effect.READ), _card(Effect.WRITE)
