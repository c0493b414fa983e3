"""Rows of cells as an indexed table. Free of I/O."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agent_reach.errors import did_you_mean, shorten
from reach_core.catalog.urls import as_text

HEADER_WITHIN = 50
MAX_CELLS = 2_000_000
MAX_COLUMNS = 1000

Cell = str | int | float | bool | None
Row = Sequence[Cell]

_SEPARATORS = re.compile(r"[\s_]+")


class BadSheet(Exception):
    """Its text is the cause and the cure."""


def tidy(text: str) -> str | None:
    return unicodedata.normalize("NFC", text.strip()) or None


def column_name(cell: Cell) -> str:
    """One spelling of a heading: ` Unit Price` is `unit_price`."""
    text = "" if cell is None else tidy(as_text(cell).lstrip("\ufeff")) or ""
    return _SEPARATORS.sub("_", text.lower())


def find_header(top: Sequence[Row], match: Sequence[str]) -> int | None:
    """The first row that has the columns. One that has nothing else may be a title."""
    wanted = set(map(column_name, match))
    named = [set(map(column_name, row)) - {""} for row in top]
    found = [position for position, names in enumerate(named) if wanted <= names]
    return min(found, key=lambda position: len(named[position]) == 1, default=None)


def no_header(top: Sequence[Row], match: Sequence[str]) -> BadSheet:
    seen = {column_name(cell) for row in top for cell in row[:MAX_COLUMNS]} - {""}
    if not seen:
        return BadSheet("it is empty")
    missing = [name for name in match if column_name(name) not in seen] or match
    first = next(row for row in top if any(cell is not None for cell in row))
    headings = {column_name(cell) for cell in first[:MAX_COLUMNS]} - {column_name(missing[0])}
    return BadSheet(
        f"none of its first {HEADER_WITHIN} rows is a header with {', '.join(map(repr, missing))}"
        f"; see the card's `match`.{did_you_mean(missing[0], headings)}".rstrip(".")
    )


def _key(value: Any) -> str:
    """So that 42, 42.0 and "42" find each other, but not "042". All spaces are alike."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return "" if value is None else " ".join((tidy(as_text(whole)) or "").split())


class Table:
    def __init__(self, header: Row, rows: Iterable[Row], match: Sequence[str]) -> None:
        names = [column_name(cell) for cell in header]
        self._columns = {position: name for position, name in enumerate(names) if name}
        if len(self._columns) > MAX_COLUMNS:
            raise BadSheet(f"it has more than {MAX_COLUMNS:,} columns")
        for name in self._columns.values():
            if names.count(name) > 1:
                raise BadSheet(f"two columns are headed {shorten(name, 60)!r}; rename one")
        keys = [names.index(column_name(name)) for name in match]
        self._columns |= dict(zip(keys, match, strict=True))
        self._index: dict[tuple[str, ...], list[Row]] = {}
        for row in rows:
            key = tuple(_key(row[at]) if at < len(row) else "" for at in keys)
            if any(key):
                self._index.setdefault(key, []).append(row)

    def find(self, values: Sequence[Any]) -> Iterator[dict[str, Cell]]:
        for row in self._index.get(tuple(map(_key, values)), ()):
            yield {name: row[at] if at < len(row) else None for at, name in self._columns.items()}


def bounded(rows: Iterable[Row]) -> Iterator[Row]:
    cells = 0
    for row in rows:
        cells += len(row) or 1
        if cells > MAX_CELLS:
            raise BadSheet(f"it has more than {MAX_CELLS:,} cells; split it, or use a database")
        yield row
