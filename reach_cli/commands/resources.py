"""`apply`, `get` and `delete`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.client import AsyncClient
from agent_reach.connection import finish
from agent_reach.errors import ReachError, Reason, Violation, shorten
from agent_reach.management import document_of
from agent_reach.messages import to_plain
from agent_reach.resource_kinds import RESOURCE_KINDS
from agent_reach.v1 import registry_pb2
from reach_cli.changes import print_changes, report_changes
from reach_cli.duplicates import warn_of_duplicates
from reach_cli.kinds import KindArgument, NameArgument, kind_and_name, named_kind
from reach_cli.options import Env, Json
from reach_cli.output import print_json, print_table, print_yaml, say
from reach_cli.remote import connected, list_resources

app = typer.Typer()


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
    prune: Annotated[
        bool, typer.Option("--prune", help="Also remove what PATH applied and no longer holds.")
    ] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="Apply only if each new or changed card passes a probe.")
    ] = False,
    origin: Annotated[
        str, typer.Option(metavar="NAME", help="Stands for PATH, where a checkout's place varies.")
    ] = "",
    as_json: Json = False,
) -> None:
    """Create or replace resources, all or none. Returns once they are callable."""
    from agent_reach.files import Document, locate, read_documents
    from reach_cli.origins import origin_for, pruned_origins

    documents: list[Document] = []
    origins: list[str] = []
    pruned: set[str] = set()
    for path in paths:
        if not (found := read_documents([path], env=env)):
            raise ReachError(
                Reason.INVALID_RESOURCE,
                f"{path} is empty. A card needs name, description, effect, env and entrypoints.",
            )
        documents += found
        by_env = {each: origin_for(path, origin, each) for each in {d.given_env for d in found}}
        origins += [by_env[each.given_env] for each in found]
        if prune:
            pruned |= pruned_origins(path, origin, env, found)
    shapeless = [
        Violation(f"/{position}", "a document must be a mapping of fields, like `name: ...`")
        for position, document in enumerate(documents)
        if not isinstance(document.value, dict)
    ]
    try:
        if shapeless:
            raise ReachError(Reason.INVALID_RESOURCE, "", violations=shapeless)
        with connected() as client:
            values = [each.value for each in documents]
            changes = finish(
                client.apply(values, dry_run=dry_run, origins=origins, prune=pruned, probe=probe)
            )
            finish(warn_of_duplicates(client.connection, values, changes))
    except ReachError as error:
        raise locate(error, documents) from None
    if as_json:
        print_json({"changes": changes, "dry_run": dry_run})
        return
    print_changes(changes)
    counts = Counter(change["action"] for change in changes)
    summary = ", ".join(f"{count} {action}" for action, count in counts.items())
    say(f"Dry run, so nothing was changed. It would be: {summary}." if dry_run else f"{summary}.")


@app.command()
def get(
    kind: KindArgument = "",
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Or NAME@MAJOR for a card.")] = "",
    env: Env = "",
    as_json: Json = False,
) -> None:
    """List resources, or print one as YAML that can be applied again."""
    if listed_kind := None if name else named_kind(kind or "card"):
        kind = listed_kind
    else:
        kind, name = kind_and_name(kind, name, "get")
    with connected() as client:
        if name:
            request = registry_pb2.GetRequest(kind=kind, name=name, env=env)
            stored = finish(client.connection.call(request, registry_pb2.GetResponse)).resource
            (print_json if as_json else print_yaml)(document_of(stored))
            if stored.HasField("source") and not as_json:
                _print_state(stored.source)
            if stored.resource.HasField("capability") and not as_json:
                card = stored.resource.capability
                _print_examples(client, card.name, card.env)
            return
        listed = list_resources(client, kind, env)
    if as_json:
        print_json(
            {"resources": [document_of(each) | {"status": _status(each)} for each in listed]}
        )
    elif listed:
        _print_list(kind, [to_plain(each.source) | document_of(each) for each in listed])
    else:
        say(f"No {kind} yet{env and f' in {env}'}.")


@app.command()
def delete(
    kind: KindArgument = "",
    name: NameArgument = "",
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Remove a resource. Returns once no executor serves it."""
    kind, name = kind_and_name(kind, name, "delete")
    with connected() as client:
        report_changes(finish(client.delete(name, kind=kind, env=env)), as_json)


def _status(stored: registry_pb2.StoredResource) -> dict[str, Any]:
    plain = to_plain(stored, but="resource")
    return (plain.pop("source") or {}) | plain


def _print_state(status: registry_pb2.SourceStatus) -> None:
    lines = [f"state: {status.state}", f"cards: {status.cards}"]
    lines += [f"fault: {status.fault}"] * bool(status.fault)
    lines += [f"enrich failed: {status.enrich_fault}"] * bool(status.enrich_fault)
    lines += [f"pending: {each}" for each in status.differences]
    lines += [f"skipped: {each}" for each in status.skipped]
    _print_comments(lines)


def _print_examples(client: AsyncClient, name: str, env: str) -> None:
    from agent_reach.resources import Examples, parse_resource
    from reach_core.enrichment.state import label_of

    try:
        kept = parse_resource(finish(client.get(name, kind="Examples", env=env)))
    except ReachError as error:
        if error.reason != Reason.NOT_FOUND:
            raise
        return
    if isinstance(kept, Examples) and kept.examples:
        heading = f"{label_of(kept)} (reach get examples {name} --env {env}):"
        _print_comments([heading, *(f"- {each}" for each in kept.examples)])


def _print_comments(lines: list[str]) -> None:
    """So that the output can still be applied."""
    for line in lines:
        say("# ", " ".join(line.split()))


def _print_list(kind: str, documents: list[dict[str, Any]]) -> None:
    from agent_reach.resources import KINDS

    fields = KINDS[kind].model_fields if kind in KINDS else {}
    columns = RESOURCE_KINDS[kind].columns
    if kind == "Source":
        columns += ("state", "cards", "pending", "fault")
        columns += ("enrich_fault",) * any(each["enrich_fault"] for each in documents)

    def cell(document: dict[str, Any], column: str) -> str:
        # A stored document leaves out what has its default.
        value = document.get(column, fields[column].default if column in fields else "")
        if value is None:
            return ""
        return shorten(", ".join(map(str, value)) if isinstance(value, list) else str(value), 120)

    rows = ([cell(document, column) for column in columns] for document in documents)
    print_table([column.upper() for column in columns], rows)
