"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach import jsontext
from agent_reach.durations import parse_duration

# Far above what the executor takes, so that the refusal is the executor's; it only bounds a pipe.
_MOST_ARGUMENT_BYTES = 16 * 1024 * 1024

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, for errors too.")]
Env = Annotated[
    str,
    typer.Option(
        "--env", metavar="ENV", help="The environment. Needed only where there are several."
    ),
]


def read_arguments(given: str) -> dict[str, Any]:
    try:
        if given == "-":
            text = sys.stdin.buffer.read(_MOST_ARGUMENT_BYTES + 1)
        elif given.startswith("@"):
            with Path(given[1:]).expanduser().open("rb") as file:
                text = file.read(_MOST_ARGUMENT_BYTES + 1)
        else:
            text = given.encode()
        if len(text) > _MOST_ARGUMENT_BYTES:
            raise _bad_arguments("too large. Arguments are at most 1 MiB")
        arguments = jsontext.decode(text.decode("utf-8-sig"))
    except OSError as error:
        raise _bad_arguments(f"cannot read {given[1:]}: {error.strerror}") from None
    except ValueError as error:
        raise _bad_arguments(f"""{error}. Write it like --args '{{"sku": "AB1"}}'""") from None
    if not isinstance(arguments, dict):
        raise _bad_arguments("""it must be a JSON object, like '{"sku": "AB1"}'""")
    return arguments


def _bad_arguments(problem: str) -> typer.BadParameter:
    return typer.BadParameter(problem, param_hint="--args")


def read_duration(given: str, option: str) -> float | None:
    if not given:
        return None
    try:
        return parse_duration(f"{given}s" if given[-1].isdigit() else given)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
