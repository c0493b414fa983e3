"""`apply`, `get` and `delete`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach import jsontext
from agent_reach.connection import Connection, finish
from agent_reach.errors import ReachError, Reason, Violation, did_you_mean, shorten
from agent_reach.messages import to_plain
from agent_reach.v1 import registry_pb2
from reach_cli.options import Env, Json
from reach_cli.output import Styled, print_json, print_table, print_yaml, say, state
from reach_cli.remote import connected

app = typer.Typer()

_DEFAULT_KIND = "Capability"
_KIND_HELP = "capability (or card; the default), principal, credential, policy, quota or api-key."
# The fields that a list shows. A kind that is not named here shows the first two.
_COLUMNS = {
    "Capability": ("name", "env", "version", "effect", "description"),
    "Principal": ("name", "roles", "envs", "allow"),
    "Credential": ("name", "env", "cards", "origins"),
    "Policy": ("name", "env", "capabilities", "then", "when"),
    "Quota": ("name", "env", "principals", "capabilities", "per_minute", "per_day"),
    "ApiKey": ("name", "principal"),
}


@app.command()
def apply(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="YAML or JSON files, or folders.")
    ],
    env: Annotated[
        str, typer.Option("--env", metavar="ENV", help="For documents that name no environment.")
    ] = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and report, but change nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Create or replace resources, all or none. Returns once they are callable."""
    from agent_reach.files import locate, read_documents

    documents = []
    for path in paths:
        if not (found := read_documents([path], env=env)):
            raise ReachError(
                Reason.INVALID_RESOURCE,
                f"{path} is empty. A card needs name, description, effect, env and entrypoints.",
            )
        documents += found
    shapeless = [
        Violation(f"/{position}", "a document must be a mapping of fields, like `name: ...`")
        for position, document in enumerate(documents)
        if not isinstance(document.value, dict)
    ]
    try:
        if shapeless:
            raise ReachError(Reason.INVALID_RESOURCE, "", violations=shapeless)
        with connected() as client:
            changes = finish(client.apply((each.value for each in documents), dry_run=dry_run))
    except ReachError as error:
        raise locate(error, documents) from None
    if as_json:
        print_json({"changes": changes, "dry_run": dry_run})
        return
    _print_changes(changes)
    counts = Counter(change["action"] for change in changes)
    summary = ", ".join(f"{count} {action}" for action, count in counts.items())
    say(f"Dry run, so nothing was changed. It would be: {summary}." if dry_run else f"{summary}.")


@app.command()
def get(
    kind: Annotated[str, typer.Argument(metavar="[KIND]", help=_KIND_HELP)] = "",
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Or NAME@MAJOR for a card.")] = "",
    env: Env = "",
    as_json: Json = False,
) -> None:
    """List resources, or print one as YAML that can be applied again."""
    if name:
        kind = _known_kind(kind)
    elif listed_kind := _spellings().get(_fold(kind)):
        kind = listed_kind
    else:
        kind, name = _DEFAULT_KIND, kind
    with connected() as client:
        if name:
            request = registry_pb2.GetRequest(kind=kind, name=name, env=env)
            one = finish(client.connection.call(request, registry_pb2.GetResponse))
            (print_json if as_json else print_yaml)(_document(one.resource))
            return
        listed = finish(_list(client.connection, kind, env))
    if as_json:
        print_json({"resources": [_document(each) | {"status": _status(each)} for each in listed]})
    elif listed:
        _print_list(kind, [_document(each) for each in listed])
    else:
        say(f"No {kind} yet{env and f' in {env}'}.")


@app.command()
def delete(
    kind: Annotated[str, typer.Argument(metavar="[KIND]", help=_KIND_HELP)] = "",
    name: Annotated[str, typer.Argument(metavar="NAME", help="Or NAME@MAJOR for a card.")] = "",
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Remove a resource. Returns once no executor serves it."""
    kind, name = (_known_kind(kind), name) if name else (_DEFAULT_KIND, kind)
    if not name:
        raise typer.TyperException("Name what to delete: `reach delete [KIND] NAME`")
    with connected() as client:
        changes = finish(client.delete(name, kind=kind, env=env))
    if as_json:
        print_json({"changes": changes})
    else:
        _print_changes(changes)


def _fold(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def _spellings() -> dict[str, str]:
    from agent_reach.resources import KINDS

    singular = {kind.lower(): kind for kind in (*KINDS, "ApiKey")} | {"card": _DEFAULT_KIND}
    plural = {
        word[:-1] + "ies" if word.endswith(("ty", "cy")) else word + "s": kind
        for word, kind in singular.items()
    }
    return singular | plural


def _known_kind(word: str) -> str:
    spellings = _spellings()
    if kind := spellings.get(_fold(word)):
        return kind
    kinds = ", ".join(dict.fromkeys(spellings.values()))
    hint = did_you_mean(word, spellings) or f" The kinds are {kinds}."
    raise typer.TyperException(f"Unknown kind {shorten(word, 60)!r}.{hint}")


async def _list(connection: Connection, kind: str, env: str) -> list[registry_pb2.StoredResource]:
    request = registry_pb2.ListRequest(kind=kind, env=env)
    listed: list[registry_pb2.StoredResource] = []
    while True:
        page = await connection.call(request, registry_pb2.ListResponse)
        listed += page.resources
        if not page.next_page_token:
            return listed
        request.page_token = page.next_page_token


def _document(stored: registry_pb2.StoredResource) -> dict[str, Any]:
    if stored.resource.HasField("capability"):
        return {"kind": "Capability", **to_plain(stored.resource.capability, only_set=True)}
    return dict(jsontext.decode(stored.resource.json))


def _status(stored: registry_pb2.StoredResource) -> dict[str, Any]:
    return {key: value for key, value in to_plain(stored).items() if key != "resource"}


def _print_list(kind: str, documents: list[dict[str, Any]]) -> None:
    from agent_reach.resources import KINDS

    fields = KINDS[kind].model_fields if kind in KINDS else {}
    columns = _COLUMNS.get(kind, ("name", "env"))

    def cell(document: dict[str, Any], column: str) -> str:
        # A stored document leaves out what has its default.
        value = document.get(column, fields[column].default if column in fields else "")
        if value is None:
            return ""
        return shorten(", ".join(value) if isinstance(value, list) else str(value), 120)

    rows = ([cell(document, column) for column in columns] for document in documents)
    print_table([column.upper() for column in columns], rows)


def _print_changes(changes: list[dict[str, Any]]) -> None:
    for change in changes:
        action = state(change["action"])
        where = Styled(change["env"] and f" in {change['env']}", "dim")
        subject = f"{change['kind']} {change['name']}"
        say(Styled(f"{action.text:<10}", action.style), subject, where)
        for difference in change["differences"]:
            say(" " * 12, difference)
        for warning in change["warnings"]:
            say(" " * 12, Styled("warning: ", "yellow"), warning)
