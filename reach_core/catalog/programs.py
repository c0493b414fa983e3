"""A program as a call. It has a card of its own, which is in no catalogue."""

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


class ProgramMode(StrEnum):
    """What a program's calls may do."""

    READS = "reads"
    # Its writes follow the rules for calls without a key, or those for calls with one.
    KEYLESS = "keyless"
    KEYED = "keyed"


def read_code(code: str) -> str:
    """With the line ends that the sandbox counts, and without a byte order mark."""
    if len(code) > MAX_CODE_CHARACTERS:
        message = f"A program has at most {MAX_CODE_CHARACTERS:,} characters."
        raise ReachError(Reason.INVALID_REQUEST, message)
    if not (code := code.removeprefix("\ufeff")).strip():
        raise ReachError(Reason.INVALID_REQUEST, "The program is empty.")
    return dedent(code.replace("\r\n", "\n").replace("\r", "\n"))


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
