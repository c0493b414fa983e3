"""The fields that a schema describes, and the arguments that a filled form means. Free of I/O.

An input is named `HOW:PATH`, as `text:address/city`: how to read its value, and where that goes.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation, pointer
from reach_core.catalog.outline import Outline
from reach_core.masking.sensitive import is_sensitive

_TEXT, _LINES, _JSON, _NULL, _OBJECT = "text", "lines", "json", "null", "object"
# Beyond these, an object is one box of JSON.
_DEEPEST, _MOST_FIELDS = 4, 400


@dataclass(slots=True)
class Field:
    name: str
    path: str
    how: str
    kind: str
    required: bool
    nullable: bool
    is_secret: bool
    description: str
    default: str  # as JSON, or empty
    # For each choice, its JSON text and its label.
    choices: list[tuple[str, str]]
    fields: list["Field"] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.how}:{self.path}"


def fields_of(
    schema: Mapping[str, Any] | None, sensitive: frozenset[str] = frozenset()
) -> list[Field]:
    document = schema if isinstance(schema, dict) else {}
    root = Outline(document, [document], {})
    top = _fields(root, "", sensitive, is_secret=False)
    # Level by level, so that a large schema spends its fields on what is nearest the top.
    waiting: list[tuple[Field, Outline, tuple[Outline, ...]]]
    waiting = [(each, root.properties[each.name], (root,)) for each in top]
    count = len(top)
    for parent, outline, above in waiting:
        fits = len(above) < _DEEPEST and count + len(outline.properties) <= _MOST_FIELDS
        if parent.kind == "object" and outline.properties and fits and outline not in above:
            parent.how = _OBJECT
            parent.fields = _fields(
                outline, parent.path + "/", sensitive, is_secret=parent.is_secret
            )
            count += len(parent.fields)
            waiting += [(e, outline.properties[e.name], (*above, outline)) for e in parent.fields]
    return top


def _fields(
    outline: Outline, prefix: str, sensitive: frozenset[str], *, is_secret: bool
) -> list[Field]:
    lists = (part.get("required") for part in outline.parts)
    required: Container[str] = {name for each in lists if isinstance(each, list) for name in each}
    fields = []
    for name, child in outline.properties.items():
        kind, how = _kind(child), _JSON
        values = child.choices or ([True, False] if kind == "boolean" else [])
        if kind == "string" and not values:
            how = _TEXT
        elif kind == "array" and not child.first_items and _kind(child.other_items) == "string":
            kind, how = "list of strings", _LINES
        keywords = {key: value for part in reversed(child.parts) for key, value in part.items()}
        fields.append(
            Field(
                name,
                prefix + name.replace("~", "~0").replace("/", "~1"),
                how,
                kind,
                name in required,
                any(map(_allows_null, child.parts)),
                is_secret or is_sensitive(name, sensitive),
                str(keywords.get("description", "")),
                _text(keywords["default"]) if "default" in keywords else "",
                [
                    (_text(v), v if isinstance(v, str) else _text(v))
                    for v in values
                    if v is not None
                ],
            )
        )
    return fields


def _kind(outline: Outline) -> str:
    kinds = outline.kinds - {"null"} - ({"integer"} if "number" in outline.kinds else set())
    if len(kinds) > 1 and outline.properties and "object" in kinds:
        return "object"  # schemas often leave out the type beside `properties`
    return " or ".join(sorted(kinds)) if 0 < len(kinds) < 4 else "JSON"


def _allows_null(schema: dict[str, Any]) -> bool:
    kinds = schema.get("type")
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return (
        "null" in (kinds if isinstance(kinds, list) else [kinds])
        or None in schema.get("enum", ())
        or any(isinstance(each, dict) and _allows_null(each) for each in branches)
    )


def _text(value: Any) -> str:
    return jsontext.encode(value).decode()


def arguments_of(form: Mapping[str, str]) -> dict[str, Any]:
    """An empty input is left out. The field `more` holds any others, as a JSON object."""
    arguments = _decoded(form.get("more", "").strip() or "{}", [])
    if not isinstance(arguments, dict):
        raise ReachError(Reason.INVALID_ARGUMENTS, 'More arguments are an object, like {"a": 1}.')
    given: dict[str, list[tuple[list[str], str]]] = {}
    for key, value in form.items():
        how, colon, path = key.partition(":")
        if value and colon:
            names = [each.replace("~1", "/").replace("~0", "~") for each in path.split("/")]
            # A browser sends every line break as CR LF.
            given.setdefault(how, []).append((names, value.replace("\r\n", "\n")))
    for how in (_TEXT, _LINES, _JSON, _NULL):
        for names, value in given.get(how, ()):
            _holder(arguments, names)[names[-1]] = _read(how, value, names)
    # A required object is sent even if it is empty, provided that the one around it is sent.
    for names, _ in given.get(_OBJECT, ()):
        holder: Any = arguments
        for name in names[:-1]:
            holder = holder.get(name) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.setdefault(names[-1], {})
    return arguments


def _holder(arguments: dict[str, Any], names: list[str]) -> dict[str, Any]:
    for depth, name in enumerate(names[:-1], 1):
        arguments = arguments.setdefault(name, {})
        if not isinstance(arguments, dict):
            raise _unsent(names[:depth], "it has fields, but is also given as something else")
    return arguments


def _read(how: str, text: str, names: list[str]) -> Any:
    if how == _LINES:
        return [line for line in text.split("\n") if line]
    return text if how == _TEXT else None if how == _NULL else _decoded(text, names)


def _decoded(text: str, names: list[str]) -> Any:
    try:
        return jsontext.decode_data(text)
    except ValueError as error:
        raise _unsent(names, f'write a number, or JSON such as "text" or [1, 2]: {error}') from None


def _unsent(names: list[str], why: str) -> ReachError:
    violations = [Violation(pointer(names), why)]
    return ReachError(Reason.INVALID_ARGUMENTS, "Nothing was sent.", violations=violations)
