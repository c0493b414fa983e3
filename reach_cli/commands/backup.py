"""`backup` and `restore`. They work on the stores themselves, and need no server."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli.commands.server import EtcdCa, EtcdCert, EtcdKey, EtcdUser, stack_settings
from reach_cli.options import Json
from reach_cli.output import Styled, print_json, say

if TYPE_CHECKING:
    from reach_stack.settings import StackSettings

app = typer.Typer()

File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]
Etcd = Annotated[
    str | None, typer.Option(metavar="TARGET", help="Your etcd (default: the state folder's).")
]
Database = Annotated[
    str | None, typer.Option(metavar="URL", help="The records (default: the state folder's).")
]


@app.command()
def backup(
    file: File,
    etcd: Etcd = None,
    database: Database = None,
    etcd_ca: EtcdCa = None,
    etcd_cert: EtcdCert = None,
    etcd_key: EtcdKey = None,
    etcd_user: EtcdUser = None,
    as_json: Json = False,
) -> None:
    """Write the catalogue and the records to one file. Reach may be running."""
    from reach_stack.backup import back_up

    settings = _settings(database, etcd, etcd_ca, etcd_cert, etcd_key, etcd_user)
    _report(f"Wrote {file}", file, asyncio.run(back_up(settings, file)), as_json)


@app.command()
def restore(
    file: File,
    etcd: Etcd = None,
    database: Database = None,
    etcd_ca: EtcdCa = None,
    etcd_cert: EtcdCert = None,
    etcd_key: EtcdKey = None,
    etcd_user: EtcdUser = None,
    as_json: Json = False,
) -> None:
    """Load a backup into empty stores, before Reach first starts on them."""
    from reach_stack import backup as backups

    settings = _settings(database, etcd, etcd_ca, etcd_cert, etcd_key, etcd_user)
    summary = asyncio.run(backups.restore(settings, file))
    _report(f"Restored {file}", file, summary, as_json)
    if not as_json:
        say("What happened after that is forgotten: used idempotency keys, and revocations too.")
        say(f"Calls in doubt: {summary['unknown']:,}. `reach calls --unknown` lists them.")


def _settings(
    database: str | None,
    etcd: str | None,
    ca: str | None,
    cert: str | None,
    key: str | None,
    user: str | None,
) -> "StackSettings":
    settings = stack_settings(
        database, etcd=etcd, etcd_ca=ca, etcd_cert=cert, etcd_key=key, etcd_user=user
    )
    settings.check_transport()
    return settings


def _report(headline: str, file: Path, summary: dict[str, Any], as_json: bool) -> None:
    taken = datetime.fromtimestamp(summary["taken_at"], UTC).isoformat(timespec="seconds")
    if as_json:
        print_json(summary | {"file": str(file), "taken_at": taken})
        return
    rows = summary["rows"]
    say(Styled(f"{headline}, as of {taken}.", "green"))
    say(
        f"Catalogue keys: {summary['catalogue_keys']:,}. "
        f"Calls: {rows['calls']:,}. Events: {rows['events']:,}."
    )
