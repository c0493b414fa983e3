"""The arguments `[KIND] NAME`."""

from typing import Annotated

import typer

from agent_reach.errors import did_you_mean, shorten

_DEFAULT_KIND = "Capability"
_KIND_HELP = (
    "capability (or card; the default), principal, credential, policy, quota, routing, workspace, "
    "issuer, webhook or api-key."
)

KindArgument = Annotated[str, typer.Argument(metavar="[KIND]", help=_KIND_HELP)]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="Or NAME@MAJOR for a card.")]


def kind_and_name(first: str, second: str, command: str) -> tuple[str, str]:
    if not first:
        raise typer.TyperException(f"Name a resource: `reach {command} [KIND] NAME`")
    return (_known_kind(first), second) if second else (_DEFAULT_KIND, first)


def named_kind(word: str) -> str | None:
    return _spellings().get(_fold(word))


def _fold(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def _spellings() -> dict[str, str]:
    from agent_reach.resources import KINDS

    singular = {kind.lower(): kind for kind in (*KINDS, "ApiKey")}
    singular |= {"card": _DEFAULT_KIND, "workflow": _DEFAULT_KIND}
    plural = {
        word[:-1] + "ies" if word.endswith(("ty", "cy")) else word + "s": kind
        for word, kind in singular.items()
    }
    return singular | plural


def _known_kind(word: str) -> str:
    spellings = _spellings()
    if kind := named_kind(word):
        return kind
    kinds = ", ".join(dict.fromkeys(spellings.values()))
    hint = did_you_mean(word, spellings) or f" The kinds are {kinds}."
    raise typer.TyperException(f"Unknown kind {shorten(word, 60)!r}.{hint}")
