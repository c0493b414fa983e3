"""A portable schema in Gemini's subset of OpenAPI."""

from agent_reach import jsontext
from agent_reach.tools.schemas import Json, add_note, types_of

_KEPT = {
    "string": ("minLength", "maxLength", "pattern"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}
_IN_WORDS = ("enum", "format", "default", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


def gemini_schema(schema: Json) -> Json:
    """Every node has one type, or else nothing but `anyOf`."""
    kinds = types_of(schema)
    if branches := schema.get("anyOf"):
        nullable = any(types_of(each) == ["null"] for each in branches)
        shared = {key: schema[key] for key in ("description",) if key in schema}
        options = [gemini_schema(each) for each in branches if types_of(each) != ["null"]]
        options = [one for each in options for one in each.get("anyOf", [each])]
        if options and shared:
            options[0]["description"] = (
                f"{shared['description']} {options[0].get('description', '')}".strip()
            )
    else:
        nullable = "null" in kinds
        kinds = [kind for kind in kinds if kind != "null"]
        options = [_of_type(schema, kind) for kind in kinds]
    options = options or [_of_type(schema, "string")]
    if nullable:
        options[0]["nullable"] = True
    return options[0] if len(options) == 1 else {"anyOf": options}


def _of_type(schema: Json, kind: str) -> Json:
    kept = ("description", *_KEPT.get(kind, ()))
    converted = {"type": kind.upper()} | {key: schema[key] for key in kept if key in schema}
    if kind == "string" and (texts := [e for e in schema.get("enum", ()) if isinstance(e, str)]):
        if all(texts):  # an empty choice is refused
            converted["enum"] = texts
    elif kind == "array":
        converted["items"] = gemini_schema(schema.get("items", {}))
    elif kind == "object" and (properties := schema.get("properties")):
        converted["properties"] = {name: gemini_schema(each) for name, each in properties.items()}
        if "required" in schema:
            converted["required"] = schema["required"]
    elif kind == "object":  # refused without properties; the executor reads JSON text instead
        converted["type"] = "STRING"
        add_note(converted, "An object, as JSON text.")
    for key in _IN_WORDS:
        if key in schema and key not in converted:
            add_note(converted, f"{key}: {jsontext.encode(schema[key]).decode()}.")
    return converted
