"""Card files, read for what routing sees in them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.files import Document, locate, parse_file
from agent_reach.resources import KINDS, parse_card
from agent_reach.resources.parsing import invalid
from agent_reach.variables import fill_variables
from reach_core.catalog.card import Card

QUERIES, CARDS = "queries.jsonl", "cards.jsonl"
_SUFFIXES = {".yaml", ".yml", ".json", ".jsonl"}
_OTHER_KINDS = {kind.lower() for kind in KINDS} - {"capability"}
# Routing reads no entrypoint, and their addresses are often variables that only a deployment sets.
_UNUSED_ENTRYPOINTS = [{"http": {"url": "http://localhost/"}}]


@dataclass(frozen=True, slots=True)
class WrittenCard:
    card: Card
    source: Document


def read_cards(paths: Iterable[Path], *, env: str = "") -> list[WrittenCard]:
    """The cards in files and folders; with `env`, those that are in it or name no environment."""
    paths = list(paths)
    files = {file.resolve(): file for path in paths for file in _files(path)}
    sources = [each for file in files.values() for each in parse_file(file)]
    cards, faults = [], []
    for position, source in enumerate(sources):
        fields = source.value
        if isinstance(fields, dict):
            if str(fields.get("kind")).lower() in _OTHER_KINDS:
                continue
            fill_variables(fields, os.environ)
            fields = fields | {"entrypoints": _UNUSED_ENTRYPOINTS}
            fields["env"] = fields.get("env") or env or "default"
        try:
            spec = parse_card(fields)
            if env in ("", spec.env):
                cards.append(WrittenCard(Card(spec, jsontext.encode(spec.document())), source))
        except ReachError as error:
            faults += [Violation(f"/{position}{v.path}", v.message) for v in error.violations]
    if faults:
        raise locate(invalid(faults), sources)
    if not cards:
        raise ReachError(
            Reason.INVALID_RESOURCE,
            f"There is no card{env and f' for {env}'} in {', '.join(map(str, paths))}. "
            "Cards are .yaml or .json files, as for `reach apply`.",
        )
    return cards


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and file.name != QUERIES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
