"""A page of a JSON value, and words for what the page leaves out. Free of I/O."""

import re
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice
from typing import Any, NamedTuple

from agent_reach import jsontext
from agent_reach.errors import shorten
from executor_svc.answers.cutting import cut, size_of

_MOST_GAPS, _LONGEST_PATH = 4, 120
_SHAPE_BYTES, _SHAPE_DEPTH, _SHAPE_KEYS, _SAMPLES = 600, 5, 40, 20
_is_plain_key = re.compile(r"[A-Za-z_][A-Za-z0-9_]*").fullmatch


class Page(NamedTuple):
    data: Any
    # Where the next page of a list or a text begins, if there is one.
    offset: int | None = None
    # Set if a value in it was shortened: an object, or an item that no page can hold.
    is_cut: bool = False

    @property
    def is_partial(self) -> bool:
        return self.is_cut or self.offset is not None


class _Gap(NamedTuple):
    path: str
    unit: str
    total: int
    shown: int


def page(value: Any, offset: int, room: int, room_for_one: int = 0) -> Page:
    """Whole items or characters from `offset`, in `room` bytes of JSON, for a room of 8 or more.

    A first item that is too large may take `room_for_one`, and is cut if that is too little.
    """
    if isinstance(value, list):
        return _items(value, offset, room, max(room, room_for_one))
    if isinstance(value, str):
        end = offset + _characters_in(value[offset : offset + room], room)
        return Page(value[offset:end], end if end < len(value) else None)
    return Page(value) if size_of(value) <= room else Page(cut(value, room), is_cut=True)


def _items(items: list[Any], offset: int, room: int, room_for_one: int) -> Page:
    end, left = offset, room - 1
    while end < len(items) and (left := left - size_of(items[end]) - 1) >= 0:
        end += 1
    if end == offset < len(items):
        end += 1
        if size_of(items[offset]) + 2 > room_for_one:
            return Page([cut(items[offset], room - 2)], end, is_cut=True)
    return Page(items[offset:end], end if end < len(items) else None)


def _characters_in(text: str, room: int) -> int:
    low, high = 0, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if size_of(text[:middle]) <= room else (low, middle - 1)
    return low


def counts(value: Any, shown: Page, offset: int = 0, select: str = "") -> str:
    """How much of each list and text is shown, and what reads on in those within an object."""
    said = []
    if isinstance(value, list | str):
        unit = "items" if isinstance(value, list) else "characters"
        count = (len(value) if shown.offset is None else shown.offset) - offset
        which = f"{count:,} from offset {offset} are" if offset else f"the first {count:,} are"
        said.append(f"Of {len(value):,} {unit}, {which} shown.")
    if not shown.is_cut:
        return " ".join(said)
    path, part = "", shown.data
    if isinstance(value, list):
        path, value, part = f"[{offset}]", value[offset], part[0]
        said.append(f"Item {offset} is too large for a page, and is shortened.")
    gaps = nlargest(_MOST_GAPS, _gaps(value, part, path), key=lambda gap: gap.total - gap.shown)
    for gap in gaps:
        name = f"`{shorten(gap.path, _LONGEST_PATH)}`" if gap.path else "It"
        first = "" if gap.unit == "keys" else "the first "
        said.append(
            f"{name} has {gap.total:,} {gap.unit}, of which {first}{gap.shown:,} are shown."
        )
    if gaps and len((gap := gaps[0]).path) <= _LONGEST_PATH:
        inner = f"keys({gap.path or '@'})" if gap.unit == "keys" else gap.path
        inner = f"{shorten(select, _LONGEST_PATH)} | {inner}" if select else inner
        start = "" if gap.unit == "keys" else f" with offset {gap.shown}"
        said.append(f"To read on, select `{inner}`{start}.")
    return " ".join(said)


def _gaps(whole: Any, shown: Any, path: str) -> Iterator[_Gap]:
    if whole is shown or type(whole) is not type(shown):
        return
    if isinstance(whole, dict):
        if len(shown) < len(whole):
            yield _Gap(path, "keys", len(whole), len(shown))
        for key, each in shown.items():
            yield from _gaps(whole[key], each, f"{path}.{_name(key)}" if path else _name(key))
    elif isinstance(whole, list):
        # Only the last that is shown can have been shortened.
        intact = len(shown) - bool(shown and shown[-1] != whole[len(shown) - 1])
        if intact < len(whole):
            yield _Gap(path, "items", len(whole), intact)
    elif isinstance(whole, str) and whole != shown:
        yield _Gap(path, "characters", len(whole), max(len(shown) - 1, 0))  # less its ellipsis


def shape_of(value: Any) -> str:
    """Such as `{total: number, rows: [200 of {id: number, title: string}]}`, as deep as fits."""
    for depth in range(_SHAPE_DEPTH, 0, -1):
        if len((shape := _shape([value], depth)).encode()) <= _SHAPE_BYTES:
            return shape
    return shape.encode()[: _SHAPE_BYTES - 3].decode(errors="ignore") + "…"


def _shape(samples: list[Any], depth: int) -> str:
    """Of several values in one place, since the first may hold a null or an empty list."""
    value = next((each for each in samples if each is not None), None)
    alike: list[Any] = [each for each in samples if type(each) is type(value)]
    if isinstance(value, list):
        items = [*islice((item for each in alike for item in each), _SAMPLES)]
        count = f"{len(value)} of " if len(samples) == 1 else ""
        return f"[{count}{_shape(items, depth)}]" if items else "[]"
    if isinstance(value, dict):
        if not depth:
            return "object"
        keys = [*dict.fromkeys(key for each in alike for key in islice(each, _SHAPE_KEYS + 1))]
        fields = [
            f"{shorten(_name(key), 60)}: {_shape([each.get(key) for each in alike], depth - 1)}"
            for key in keys[:_SHAPE_KEYS]
        ]
        return f"{{{', '.join(fields)}{', …' if len(keys) > _SHAPE_KEYS else ''}}}"
    return {str: "string", bool: "boolean", type(None): "null"}.get(type(value), "number")


def _name(key: str) -> str:
    """As JMESPath spells it."""
    return key if _is_plain_key(key) else jsontext.encode(key).decode()
