"""Reads a catalogue and its labelled queries from `cards.jsonl` and `queries.jsonl`."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from router_svc.ranking import Document, parameter_text

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Row = TypeVar("_Row")


class BadDataset(ValueError):
    """The message names the file, the line and the cure."""


class _Card(msgspec.Struct):
    name: _Text
    description: str
    display_name: str = ""
    input_schema: dict[str, Any] | None = None
    examples: tuple[str, ...] = ()
    not_for: tuple[str, ...] = ()


class Query(msgspec.Struct, frozen=True):
    intent: _Text
    expect: tuple[str, ...]  # any of these is right; empty when no card fits


@dataclass(frozen=True)
class Dataset:
    documents: tuple[Document, ...]
    queries: tuple[Query, ...]


_SHAPES: dict[type, str] = {
    _Card: '{"name": "order.status", "description": "Where an order is."}',
    Query: '{"intent": "where is my parcel?", "expect": ["order.status"]}',
}


def read_dataset(folder: Path) -> Dataset:
    documents: dict[str, Document] = {}
    for place, card in _rows(folder / "cards.jsonl", _Card):
        if card.name in documents:
            raise BadDataset(f"{place}: a second card is named {card.name!r}. Rename or remove it.")
        documents[card.name] = Document(
            card.name,
            card.description,
            card.display_name,
            parameter_text(card.input_schema),
            card.examples,
            card.not_for,
        )
    queries = []
    for place, query in _rows(folder / "queries.jsonl", Query):
        for name in query.expect:
            if name not in documents:
                near = get_close_matches(name, documents, n=1)
                cure = f"Did you mean {near[0]!r}?" if near else "Add it, or expect [] for no card."
                raise BadDataset(f"{place}: cards.jsonl has no card named {name!r}. {cure}")
        queries.append(query)
    return Dataset(tuple(documents.values()), tuple(queries))


def _rows(file: Path, kind: type[_Row]) -> Iterator[tuple[str, _Row]]:
    shape = f"Each line is one JSON object, such as {_SHAPES[kind]}"
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadDataset(
            f"{file}: {error.strerror}. Name a folder that holds cards.jsonl and queries.jsonl."
        ) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadDataset(f"{file}:{line}: this is not UTF-8. Save the file as UTF-8.") from error
    if not text.strip():
        raise BadDataset(f"{file} is empty. {shape}")
    # Not splitlines: JSON strings may hold U+2028 and its kin.
    for number, row in enumerate(text.split("\n"), start=1):
        if row.strip():
            try:
                yield f"{file}:{number}", msgspec.json.decode(row, type=kind)
            except (msgspec.DecodeError, RecursionError) as error:
                raise BadDataset(f"{file}:{number}: {error}. {shape}") from error
