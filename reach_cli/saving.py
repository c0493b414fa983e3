"""Files that commands write, such as that of `reach call --output`."""

import os
import sys
from pathlib import Path

import typer

from agent_reach.client import AsyncClient
from agent_reach.connection import finish
from agent_reach.content import base64_of, is_too_long
from agent_reach.errors import ReachError, Reason
from agent_reach.results import Result


def check_writable(path: Path) -> None:
    """Checked before the call, so that no write is made whose answer cannot be saved."""
    if str(path) == "-":
        return
    if path.is_dir():
        raise typer.BadParameter(f"{path} is a folder; name a file", param_hint="--output")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        problem = f"cannot write {path}: its folder is missing, or is not yours to write in"
        raise typer.BadParameter(problem, param_hint="--output")


def replace_file(path: Path, text: str) -> None:
    """Whole or not at all."""
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        try:
            draft.write_bytes(text.encode())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        raise ReachError(Reason.INVALID_REQUEST, message) from None


def save(result: Result, path: Path, client: AsyncClient) -> str:
    """Returns what was done, in words."""
    try:
        has_whole = any(is_too_long(part) or base64_of(part) for part in result.content)
        if result.more and not has_whole:
            return save_file(finish(client.download(result.more.handle)).body, path)
        return save_file(result.body(), path)
    except (ValueError, ReachError) as error:
        cause = error.message.rstrip(".") if isinstance(error, ReachError) else error
        message = f"Call {result.call_id} was OK, but its answer was not saved: {cause}."
        raise ReachError(Reason.INVALID_REQUEST, f"{message} --json prints it.") from None


def save_file(body: bytes, path: Path) -> str:
    try:
        if str(path) == "-":
            sys.stdout.buffer.write(body)
        else:
            path.write_bytes(body)
    except OSError as error:
        raise ReachError(
            Reason.INVALID_REQUEST, f"Cannot write {path}: {error.strerror}."
        ) from None
    return f"{len(body):,} bytes to {'standard output' if str(path) == '-' else path}"
