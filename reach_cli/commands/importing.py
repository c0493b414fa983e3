"""`import`, with a command for each kind of provider that has an importer."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import typer

from reach_cli.clashes import Replace, refuse_clashes
from reach_cli.options import Json
from reach_cli.output import FAILED, Styled, print_json, print_yaml, say
from reach_core.plugins import KindUnavailable, kind_names, load_part
from reach_providers.shared.imported import Imported

Importer = Callable[..., Imported]

_SHARED_OPTIONS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)
    for name, annotation in (("replace", Replace), ("as_json", Json))
]


def _importers() -> Iterator[Importer]:
    """A kind that cannot be loaded gets a warning, so that the other commands still work."""
    try:
        names = kind_names()
    except KindUnavailable as error:
        say(Styled("warning: ", "yellow"), f"{error}.", err=True)
        return
    for name in names:
        try:
            if importer := load_part(name, "importer"):
                yield importer
        except KindUnavailable as error:
            say(Styled("warning: ", "yellow"), f"{error}.", err=True)


def _as_command(importer: Importer) -> Callable[..., None]:
    @wraps(importer)
    def command(*, replace: bool, as_json: bool, **options: Any) -> None:
        imported = importer(**options)
        if not (options.get("prefix") or replace):
            refuse_clashes(imported.cards, options.get("env", ""))
        _report(imported, as_json)

    own = inspect.signature(importer, eval_str=True).parameters.values()
    # Typer makes the command's options from its signature.
    command.__dict__["__signature__"] = inspect.Signature([*own, *_SHARED_OPTIONS])
    return command


def _report(imported: Imported, as_json: bool) -> None:
    """Cards go to stdout, and the rest to stderr. Exits 1 if there is no card."""
    from reach_core.review.flags import flag_lines, own_tools
    from reach_core.review.suggestions import suggestion_notes

    flags = flag_lines(imported.cards, own_tools([*imported.operations, *imported.left_out()]))
    imported.notes += suggestion_notes(imported.cards)
    if as_json:
        fields = ("cards", "skipped", "credentials", "notes")
        print_json({name: getattr(imported, name) for name in fields} | {"flags": flags})
    else:
        print_yaml(*imported.cards)
        for each in imported.skipped:
            say(Styled("skipped ", "yellow"), f"{each['operation']}: {each['reason']}", err=True)
        for note in imported.notes:
            say(Styled("note: ", "dim"), note, err=True)
        if imported.credentials:
            say("The cards name these credentials. An admin completes and applies them:", err=True)
            print_yaml(*imported.credentials, err=True)
        for flag in flags:
            say(Styled("flagged ", "yellow"), flag, err=True)
        say(f"{len(imported.cards)} imported, {len(imported.skipped)} skipped.", err=True)
    if not imported.cards:
        raise typer.Exit(FAILED)


app = typer.Typer()
sources = typer.Typer()
app.add_typer(sources, name="import", help="Write cards from a description that you already have.")
for _importer in _importers():
    # The built-in kinds come first, and no package may take over their commands.
    if all(each.name != _importer.__name__ for each in sources.registered_commands):
        sources.command(_importer.__name__)(_as_command(_importer))
