"""A capability as one typed line, from which a model can write a call and use its answer.

    shop.list_orders({shop: str, state?: "open"|"paid", since?: str(date)}) -> [{id: int, …}]

`?` marks a field that may be absent, `{str: int}` is a mapping, and `…` stands wherever something
is left out. The line guides a model and validates nothing, so the objects of a union are shown as
one, which requires what all of them do.
"""

import heapq
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from agent_reach.errors import shorten
from agent_reach.references import References
from agent_reach.tools.schemas import Json, types_of

# In characters. Only the names of required arguments can go beyond these.
MAX_ARGUMENTS = 800
MAX_ANSWER = 700
_MAX_CHOICES = 120
_MAX_HINT = 110
# These bound the time: keywords read, branches of a union, and unions or lists within each other.
_MAX_STEPS = 30_000
_MAX_BRANCHES = 100
_MAX_NESTING = 4
_MAX_DEPTH = 5

_MORE = "…"
_OBJECT, _LIST, _NONE = "{…}", "[…]", "None"
_WORDS = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "object": _OBJECT,
    "array": _LIST,
    "null": _NONE,
}
# What a model would get wrong from the type alone, as a format or a description says it.
_FORMATS = ("date-time", "date", "time", "duration", "unix-time", "uuid", "binary", "byte")
_telling_phrase = re.compile(
    r"\b(?:comma[- ](?:separated|delimited)|base[- ]?64|[01]-based|unix (?:time(?:stamp)?|epoch)"
    r"|in (?:milliseconds|seconds|minutes|cents|minor units)|smallest currency unit)\b|^deprecated",
    re.IGNORECASE,
).search
# The fields of an answer that a program most often reads, and least often.
_is_identifying = re.compile(r"id|number|name|login|title|key|state|status|data|items").fullmatch
_is_link = re.compile(r"(?:url|uri|href|links)$", re.IGNORECASE).search
_is_plain = re.compile(r"[A-Za-z_][A-Za-z0-9_]*").fullmatch


def signature(
    name: str,
    input_schema: Json | None,
    output_schema: Json | None,
    required: Collection[str] = (),
    confirmed: Collection[str] = (),
    hidden: Collection[str] = (),
) -> str:
    """Without an `output_schema`, the line says nothing of the answer.

    `required` arguments are needed whatever the schema says, and `confirmed` ones are left out.
    `hidden` holds the lower-case names of fields that are left out of the answer, at any depth.
    """
    line = f"{name}({_Writer(input_schema, MAX_ARGUMENTS).arguments(required, confirmed)})"
    if output_schema is None:
        return line
    return f"{line} -> {_Writer(output_schema, MAX_ANSWER, hidden).answer()}"


@dataclass(slots=True)
class _Type:
    """One level of a schema, with its references, `allOf` and unions merged in."""

    # The alternatives, such as `str`, `"open"` or `_OBJECT`. Empty if anything is allowed.
    words: list[str] = field(default_factory=list)
    # Each of these three lists holds schemas that all apply.
    fields: dict[str, list[Any]] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    required: dict[str, None] = field(default_factory=dict)
    notes: Json = field(default_factory=dict)
    # The `id()` of each `properties` that was merged, by which recursion is noticed.
    sources: frozenset[int] = frozenset()
    is_partial: bool = False


@dataclass(slots=True)
class _Object:
    """An object in the line, which gains fields while there is room."""

    type: _Type
    # The sources of each object around it.
    within: tuple[frozenset[int], ...] = ()
    shown: dict[str, "list[str | _Object]"] = field(default_factory=dict)

    def __str__(self) -> str:
        fields = [_text(self.shown[name]) for name in self.type.fields if name in self.shown]
        is_whole = len(fields) == len(self.type.fields) and not self.type.is_partial
        return f"{{{', '.join(fields if is_whole else [*fields, _MORE])}}}"


_Pieces = list[str | _Object]


class _Writer:
    def __init__(self, root: Json | None, room: int, hidden: Collection[str] = ()) -> None:
        self._root = root or {}
        self._reader = _Reader(self._root)
        self._room = room
        self._hidden = frozenset(hidden)
        self._is_answer = False
        # Fields to show, by depth and then rank, so that the objects of one level take turns.
        self._waiting: list[tuple[int, int, int, _Object, str]] = []
        self._order = count()

    def arguments(self, required: Collection[str], confirmed: Collection[str]) -> str:
        given = self._reader.root
        # A schema that names no field takes any.
        given.is_partial |= not (given.fields or "properties" in self._root)
        self._excuse_defaults(given)
        for name in required:
            given.required[name] = None
            given.fields.setdefault(name, [])
        for name in confirmed:
            given.fields.pop(name, None)
        top = _Object(given)
        self._room -= len(str(top))
        for name in given.fields:
            if name in given.required and not self._show(top, name):
                top.shown[name] = [f"{_key(name)}: {_MORE}"]
                self._room -= len(_text(top.shown[name])) + 2
        self._queue(top)
        return self._fill([top])

    def answer(self) -> str:
        self._is_answer = True
        pieces = self._pieces(self._reader.root, ())
        return self._fill(pieces) if self._take(pieces) else _MORE

    def _fill(self, pieces: _Pieces) -> str:
        deepest = _MAX_DEPTH
        while self._waiting and self._reader.steps > 0:
            depth, _, _, holder, name = heapq.heappop(self._waiting)
            if depth > deepest:
                break
            if not self._show(holder, name):
                deepest = depth  # a shorter field of this level may still fit
        return _text(pieces)

    def _show(self, holder: _Object, name: str) -> bool:
        """Add one field, if there is room for it."""
        if len(name) > self._room:
            return False
        own = self._reader.read(holder.type.fields[name])
        is_required = name in holder.type.required
        if self._is_answer:
            # Many descriptions require no field of any answer, and Swagger 2.0 is imported with
            # every field nullable. Then only the nulls that break a loop or a lookup are marked.
            is_exact = bool(holder.type.required)
            mark = "?" if is_exact and not is_required else ""
            with_null = is_exact or _OBJECT in own.words or _LIST in own.words
        else:
            mark, with_null = "" if is_required else "?", is_required
        within = (*holder.within, holder.type.sources)
        pieces = [f"{_key(name)}{mark}: ", *self._pieces(own, within, with_null=with_null)]
        if not self._is_answer and (hint := _hint(own, _text(pieces[1:]))):
            pieces.append(f"({hint})")
        if fits := self._take(pieces):
            holder.shown[name] = pieces
        return fits

    def _take(self, pieces: _Pieces) -> bool:
        size = len(_text(pieces)) + len(", ")
        if size > self._room:
            return False
        self._room -= size
        for each in pieces:
            if isinstance(each, _Object) and each.type.sources not in each.within:
                if not self._is_answer:
                    self._excuse_defaults(each.type)
                self._queue(each)
        return True

    def _queue(self, holder: _Object) -> None:
        def rank(name: str) -> tuple[bool, ...]:
            is_optional = name not in holder.type.required
            if self._is_answer:
                return not _is_identifying(name), bool(_is_link(name[-5:])), is_optional
            return (is_optional,)

        names = sorted((name for name in holder.type.fields if name not in holder.shown), key=rank)
        # No field takes fewer than five characters.
        for place, name in enumerate(names[: max(self._room, 0) // 5]):
            entry = len(holder.within), place, next(self._order), holder, name
            heapq.heappush(self._waiting, entry)

    def _excuse_defaults(self, given: _Type) -> None:
        """The executor fills in defaults."""
        for name in [*given.required]:
            if self._reader.read(given.fields[name]).notes.get("default") is not None:
                del given.required[name]

    def _pieces(
        self,
        own: _Type,
        within: tuple[frozenset[int], ...],
        *,
        with_null: bool = False,
        nesting: int = 0,
    ) -> _Pieces:
        def inner(schemas: list[Any]) -> _Pieces:
            return self._pieces(self._reader.read(schemas), within, nesting=nesting + 1)

        words = [each for each in own.words if with_null or each != _NONE] or own.words
        pieces: _Pieces = []
        for word in _fitting(words) or ["any"]:
            pieces.append("|")
            if word == _OBJECT and own.fields:
                own.fields = {n: e for n, e in own.fields.items() if not self._is_hidden(n)}
                pieces.append(_Object(own, within))
            elif word == _OBJECT and own.values and nesting < _MAX_NESTING:
                pieces += ["{str: ", *inner(own.values), "}"]
            elif word == _LIST and nesting < _MAX_NESTING:
                pieces += ["[", *inner(own.items), "]"]
            else:
                pieces.append(word)
        return pieces[1:]

    def _is_hidden(self, name: str) -> bool:
        # As in an answer, where XML gives `@name` and `prefix:name`.
        name = name.lower()
        return name in self._hidden or name.lstrip("@").rpartition(":")[2] in self._hidden


class _Reader:
    def __init__(self, root: Json) -> None:
        self._references = References(root)
        self.steps = _MAX_STEPS
        self.root = self.read([root])
        self.steps = _MAX_STEPS  # a huge first level still gets its types

    def read(self, schemas: list[Any], nesting: int = 0) -> _Type:
        """What satisfies all of these. Once begun it reads them all, so no requirement is lost."""
        self.steps -= 1
        if self.steps <= 0 or nesting > _MAX_NESTING:
            return _Type([_MORE], is_partial=True)
        own, unions = _Type(), []
        for part in self._parts(schemas):
            self._add(own, part)
            unions += [part[key] for key in ("anyOf", "oneOf") if _listed(part.get(key))]
        for union in unions:
            allowed = islice((each for each in union if each is not False), _MAX_BRANCHES)
            branches = [self.read([each], nesting + 1) for each in allowed if self.steps > 0]
            if not branches or len(union) > _MAX_BRANCHES or self.steps <= 0:
                branches.append(_Type([_MORE], is_partial=True))
            _add_union(own, branches)
        for name in own.required:
            own.fields.setdefault(name, [])
        own.fields = {name: each for name, each in own.fields.items() if False not in each}
        own.required = {name: None for name in own.required if name in own.fields}
        if not own.words and (own.fields or own.values or own.items):
            own.words = [_LIST if own.items else _OBJECT]
        return own

    def _parts(self, schemas: list[Any]) -> Iterator[Json]:
        """The schemas, and those that they refer to or combine by `allOf`, each once."""
        waiting, seen = schemas[::-1], set()
        while waiting:
            self.steps -= 1
            if isinstance(part := waiting.pop(), dict) and id(part) not in seen:
                seen.add(id(part))
                waiting += reversed([*self._references.of(part), *_listed(part.get("allOf"))])
                yield part

    def _add(self, own: _Type, part: Json) -> None:
        choices = [part["const"]] if "const" in part else _listed(part.get("enum"))
        kinds = [
            _WORDS[each] for each in types_of(part) if isinstance(each, str) and each in _WORDS
        ]
        if choices:
            own.words = [*dict.fromkeys(map(_literal, choices[:_MAX_CHOICES]))]
            own.words += [_MORE] if len(choices) > _MAX_CHOICES else []
        elif kinds:
            own.words = [each for each in own.words if each in kinds] or own.words or kinds
        if isinstance(properties := part.get("properties"), dict):
            own.sources |= {id(properties)} if len(own.sources) < _MAX_BRANCHES else set()
            self.steps -= len(properties)
            for name, each in properties.items():
                own.fields.setdefault(name, []).append(each)
        required = _listed(part.get("required"))
        self.steps -= len(required) + len(kinds) + len(choices[:_MAX_CHOICES])
        own.required |= {name: None for name in required if isinstance(name, str)}
        items = part.get("items")
        rest = [items] if isinstance(items, dict) else []
        positions = _listed(part.get("prefixItems")) or _listed(items)
        own.items += [{"anyOf": positions[: _MAX_BRANCHES + 1] + rest}] if positions else rest
        if isinstance(values := part.get("additionalProperties"), dict):
            own.values.append(values)
        for key in ("description", "format", "contentEncoding", "default", "deprecated"):
            if key in part:
                own.notes.setdefault(key, part[key])


def _add_union(own: _Type, branches: list[_Type]) -> None:
    if all(each.words for each in branches):
        words = [*dict.fromkeys(word for each in branches for word in each.words)]
        own.words = words if not own.words or _MORE not in words else own.words
    objects = [e for e in branches if _OBJECT in e.words or e.is_partial or not e.words]
    choices: dict[str, list[list[Any]]] = {}
    for branch in objects:
        own.sources |= branch.sources
        own.is_partial |= branch.is_partial
        for name, schemas in branch.fields.items():
            choices.setdefault(name, []).append(schemas)
    for name, each in choices.items():
        own.fields[name] = own.fields.get(name) or _any_of(each)
    for name in objects[0].required if objects else ():
        if all(name in each.required for each in objects):
            own.required[name] = None
    own.items = own.items or _any_of(each.items for each in branches)
    own.values = own.values or _any_of(each.values for each in branches)
    for branch in branches:
        own.notes = {key: e for key, e in branch.notes.items() if key != "default"} | own.notes


def _any_of(choices: Iterable[list[Any]]) -> list[Any]:
    said = [each for each in choices if each]
    if len(said) > 1:
        return [{"anyOf": [{"allOf": each} for each in said]}]
    return said[0] if said else []


def _fitting(words: list[str]) -> list[str]:
    """Types before values, and only as many values as `_MAX_CHOICES` characters hold."""
    if "str" in words:
        words = [each for each in words if not each.startswith('"')]
    kept, room = [], _MAX_CHOICES
    for word in words:
        is_type = word in _WORDS.values()
        if word != _MORE and (is_type or len(word) < room):
            kept.append(word)
            room -= 0 if is_type else len(word) + 1
    return kept if len(kept) == len(words) else [*kept, _MORE]


def _hint(own: _Type, written: str) -> str:
    notes = own.notes
    description = notes["description"][:400] if isinstance(notes.get("description"), str) else ""
    if notes.get("deprecated") is True:
        return "deprecated"
    if notes.get("contentEncoding") == "base64" or notes.get("format") == "byte":
        return "base64"
    if notes.get("format") in _FORMATS:
        return str(notes["format"])
    if written in ("any", "[any]"):  # only the description says what it takes
        printable = "".join(each if each.isprintable() else " " for each in description)
        plain = printable.translate(str.maketrans("", "", '"()[]{}'))
        return shorten(" ".join(plain.split()), _MAX_HINT)
    found = _telling_phrase(description) if written in ("str", "int", "float") else None
    return found[0].lower() if found else ""


def _literal(value: Any) -> str:
    """As a Python program writes it."""
    if isinstance(value, dict | list):
        return _OBJECT if isinstance(value, dict) else _LIST
    if isinstance(value, str):
        return _quoted(value) if len(value) < _MAX_CHOICES else _MORE
    return str(value)


def _quoted(text: str) -> str:
    # JSON leaves some line breaks, such as U+2028, unescaped unless it is held to ASCII.
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _key(name: str) -> str:
    return name if _is_plain(name) else _quoted(name)


def _text(pieces: _Pieces) -> str:
    return "".join(map(str, pieces))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
