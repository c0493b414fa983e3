"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach import jsontext
from agent_reach.durations import parse_duration
from agent_reach.errors import ReachError, Reason
from agent_reach.file_arguments import file_argument
from agent_reach.limits import MAX_ARGUMENT_BYTES, TOO_LARGE

# Far above what the executor takes, so that the refusal is the executor's; they only bound a pipe.
_MAX_ARGUMENT_BYTES, _MAX_SECRET_BYTES = 2 * MAX_ARGUMENT_BYTES, 1024 * 1024

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, for errors too.")]
Select = Annotated[
    str, typer.Option("--select", metavar="JMESPATH", help="Only this part of the data.")
]
Env = Annotated[
    str,
    typer.Option(
        "--env", metavar="ENV", help="The environment. Needed only where there are several."
    ),
]


def read_arguments(given: str) -> dict[str, Any]:
    arguments = read_json(given, "--args")
    if not isinstance(arguments, dict):
        problem = """it must be a JSON object, like '{"sku": "AB1"}'"""
        raise typer.BadParameter(problem, param_hint="--args")
    return arguments


def add_file(arguments: dict[str, Any], given: str) -> None:
    """NAME=PATH. `NAME[]` adds to a list, and `/a/b` is a field within an argument."""
    name, _, path = given.partition("=")
    if not (name and path):
        raise typer.BadParameter("write it like photo=./cat.png", param_hint="--file")
    try:
        file = file_argument(path.removeprefix("@"))
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
        raise typer.BadParameter(problem, param_hint="--file") from None
    *outer, last = name[1:].split("/") if name.startswith("/") else [name]
    place: Any = arguments
    try:
        for step in outer:
            place = place[int(step)] if isinstance(place, list) else place.setdefault(step, {})
        if last.endswith("[]"):
            place.setdefault(last.removesuffix("[]"), []).append(file)
        elif place.setdefault(last, file) is not file:
            raise ValueError
    except (AttributeError, IndexError, ValueError):
        problem = f"{name} clashes with another argument. For a list of files, write NAME[]=PATH"
        raise typer.BadParameter(problem, param_hint="--file") from None


def read_json(given: str, option: str) -> Any:
    """JSON text, @FILE, or - for standard input."""
    try:
        if given == "-":
            text = sys.stdin.buffer.read(_MAX_ARGUMENT_BYTES + 1)
        elif given.startswith("@"):
            with Path(given[1:]).expanduser().open("rb") as file:
                text = file.read(_MAX_ARGUMENT_BYTES + 1)
        else:
            text = given.encode()
        if len(text) <= _MAX_ARGUMENT_BYTES:
            return jsontext.decode_data(text.decode("utf-8-sig"))
        problem = f"it is too large: {TOO_LARGE}"
    except OSError as error:
        problem = f"cannot read {given[1:]}: {error.strerror}"
    except ValueError as error:
        problem = f"""{error}. Write it like {option} '{{"sku": "AB1"}}'"""
    raise typer.BadParameter(problem, param_hint=option)


def read_duration(given: str, option: str) -> float | None:
    if not given:
        return None
    try:
        return parse_duration(f"{given}s" if given[-1].isdigit() else given)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def read_secret(name: str) -> str:
    """From standard input."""
    if sys.stdin.isatty():
        from getpass import getpass

        return getpass(f"{name} (not shown): ")
    try:
        return sys.stdin.buffer.read(_MAX_SECRET_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        message = "A secret is UTF-8 text. Encode anything else, for example with `base64`."
        raise ReachError(Reason.INVALID_REQUEST, message) from None
