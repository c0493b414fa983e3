"""The entry point: picks the command, and turns every failure into a message and an exit code."""

import io
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import Annotated, NoReturn

import typer

from agent_reach.errors import ReachError, Reason
from reach_cli.options import Json
from reach_cli.output import FAILED, INTERRUPTED, MISUSE, print_error, print_json, say

# The modules of `reach_cli.commands`, in the order of the help. A command loads only its own.
GROUPS = {
    "demo": ("demo",),
    "server": ("up", "serve", "status"),
    "backup": ("backup", "restore"),
    "add": ("add",),
    "resources": ("apply", "get", "delete"),
    "sources": ("sync",),
    "importing": ("import",),
    "scaffold": ("new", "schema"),
    "calls": ("find", "call", "result"),
    "programs": ("run",),
    "do": ("do",),
    "ledger": ("calls", "approve", "deny", "resolve"),
    "audit": ("audit", "trace"),
    "tools": ("tools",),
    "mcp": ("mcp",),
    "console": ("console",),
    "quality": ("eval", "calibrate", "lint"),
    "enrich": ("enrich",),
    "learned": ("learned",),
    "simulate": ("simulate",),
    "health": ("health", "probe"),
    "alerts": ("alerts",),
    "report": ("report",),
    "doctor": ("doctor",),
    "versions": ("history", "diff", "rollback", "promote", "enable", "disable", "retire"),
    "sessions": ("session",),
    "api_keys": ("api-key",),
    "secrets": ("secret",),
    "connections": ("connect", "connections", "disconnect"),
}


def main() -> NoReturn:
    # gRPC's C core logs to stderr what our own messages say better.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # A search is too small to gain from more threads, and idle ones spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        _exit(INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more on its way out, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILED)


def _exit(code: int) -> NoReturn:
    # A thread that is still loading or embedding would abort the process as Python shuts down.
    if any(thread.daemon for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    # Looked for here, because a command line that cannot be parsed gets its error as JSON too.
    as_json = "--json" in takewhile(lambda word: word != "--", arguments)
    if as_json and arguments[0] == "--json" and len(arguments) > 1:
        arguments = [*arguments[1:], "--json"]
    if arguments[:1] == ["--workspace"] and len(arguments) > 1:
        os.environ["REACH_WORKSPACE"], *arguments = arguments[1:]
    command = typer.main.get_command(build_app(arguments[0] if arguments else ""))
    try:
        return int(command.main(arguments or ["--help"], "reach", standalone_mode=False) or 0)
    except ReachError as error:
        failure, code = error, FAILED
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        with suppress(AttributeError):  # only an error of usage knows its command
            message += f". See `{error.ctx.command_path} --help`"  # type: ignore[attr-defined]
        failure, code = ReachError(Reason.INVALID_REQUEST, f"{message}."), MISUSE
    except UnicodeEncodeError:
        message = "The command line is not valid UTF-8. Check the terminal's encoding."
        failure, code = ReachError(Reason.INVALID_REQUEST, message), MISUSE
    except OSError as error:
        subject = f"Cannot use {error.filename}: " if error.filename else ""
        message = f"{subject}{error.strerror or error}."
        failure, code = ReachError(Reason.UNAVAILABLE, message), FAILED
    print_error(failure, as_json=as_json)
    return code


def build_app(command: str = "") -> typer.Typer:
    """The group that has `command`, or every group if none has."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(invoke_without_command=True)(_reach)
    for group in [group for group, names in GROUPS.items() if command in names] or GROUPS:
        app.add_typer(import_module(f"reach_cli.commands.{group}").app)
    return app


def _reach(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    as_json: Json = False,
) -> None:
    """Agent-Reach: the gateway between AI agents and the systems they act on.

    Start with `reach demo`. Commands find the server through REACH_HOME (default ~/.agent-reach),
    or through REACH_URL and REACH_API_KEY. `reach --workspace NAME COMMAND` acts in another
    workspace.
    """
    if version:
        from importlib import metadata

        number = metadata.version("agent-reach")
        if as_json:
            print_json({"version": number})
        else:
            say(f"reach {number}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        context.fail("Missing command.")
