"""Calls made up from a document alone, and two judges of what arrives. None uses the importer."""

import base64
import json
from email import message_from_bytes, policy
from functools import cache
from urllib.parse import parse_qsl, unquote, urlsplit

from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.testing import MockRequest
from werkzeug.datastructures import Headers, ImmutableMultiDict

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
FILE = b"\x89PNG\r\n\x00\xff"
_FORMATS = {
    "date-time": "2027-01-02T03:04:05Z",
    "date": "2027-01-02",
    "byte": "aGk=",
    "email": "a@example.com",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "binary": base64.b64encode(FILE).decode(),
}


class Document:
    def __init__(self, root):
        self.root = root
        self.met_endless = False

    def operations(self):
        for path, item in self.root["paths"].items():
            for method in item:
                if method in ("get", "put", "post", "delete", "options", "head", "patch"):
                    yield Operation(self, path, method)

    def follow(self, node):
        while "$ref" in node:
            target = self.root
            for part in node["$ref"].split("/")[1:]:
                target = target[part]
            node = target | {key: each for key, each in node.items() if key != "$ref"}
        return node

    def merged(self, schema):
        """With `allOf` and the first branch of any choice worked in."""
        schema = self.follow(schema)
        parts = schema.get("allOf", []) + (schema.get("oneOf") or schema.get("anyOf") or [])[:1]
        whole = {}
        for part in [*map(self.merged, parts), schema]:
            properties = whole.get("properties", {}) | part.get("properties", {})
            required = whole.get("required", []) + part.get("required", [])
            whole |= part | {"properties": properties, "required": required}
        return whole

    def sample(self, schema, depth):
        """A valid value, with optional fields down to `depth`."""
        schema = self.merged(schema)
        kind = schema.get("type", "object" if schema["properties"] else "string")
        if "enum" in schema:
            return schema["enum"][0]
        if kind == "object":
            if depth < -8:  # the document requires a field of its own kind at every level
                self.met_endless = True
                return None
            fields = {name: {} for name in schema["required"]} | schema["properties"]
            if isinstance(others := schema.get("additionalProperties"), dict) and not fields:
                return {"key": self.sample(others, depth - 1)}
            made = {
                name: self.sample(each, depth - 1)
                for name, each in fields.items()
                if (
                    depth > 0
                    or name in schema["required"]
                    or (name == "type" and "oneOf" in schema)
                )
                and not self.merged(each).get("readOnly")
            }
            return {name: each for name, each in made.items() if each is not None}
        if kind == "array":
            if depth < -6:
                return []
            count = 1 if schema.get("uniqueItems") else min(2, schema.get("maxItems", 2))
            return [self.sample(schema.get("items", {}), depth - 1)] * count
        if kind != "string":
            return (
                True
                if kind == "boolean"
                else schema.get("minimum", min(7, schema.get("maximum", 7)))
            )
        if "pattern" in schema:
            return _matching(schema["pattern"], schema.get("minLength", 1))
        text = "a&b=c"[: schema.get("maxLength")].ljust(schema.get("minLength", 0), "x")
        return _FORMATS.get(schema.get("format"), text)


class Operation:
    def __init__(self, document, path, method):
        self.document, self.path, self.method = document, path.partition("#")[0], method
        item = document.root["paths"][path]
        listed = item.get("parameters", []) + item[method].get("parameters", [])
        listed = [document.follow(each) for each in listed]
        self.body = document.follow(item[method].get("requestBody", {}))
        for each in listed:
            if each["in"] == "body":  # openapi-core reads no Swagger 2.0
                content = {"application/json": {"schema": each["schema"]}}
                self.body = {"required": each.get("required", False), "content": content}
        self.parameters = [each for each in listed if each["in"] != "body"]
        self.media, self.content = next(iter(self.body.get("content", {"": {}}).items()))
        self.for_validator, self.is_wholly_judged = self._readable_part()

    def make_up(self, depth):
        """Values for parameters, and a body."""
        values = {
            each["name"]: self.document.sample(each["schema"], depth or 1)
            for each in self.parameters
            if (depth or each.get("required")) and each["name"] != "Idempotency-Key"
        }
        return values, self.document.sample(self.content["schema"], depth) if self.media else None

    def _readable_part(self):
        """The operation without the forms that openapi-core cannot read, and whether that is all.

        Those are deepObject (it reads one level, of objects only), label and matrix, exploded
        objects in the simple style, lists of objects in a query, and multipart.
        """

        def is_readable(rule):
            schema = self.document.merged(rule["schema"])
            if rule.get("style") == "simple" and rule.get("explode"):
                return schema.get("type") != "object"
            items = self.document.merged(schema.get("items", {}))
            return (
                rule.get("style") not in ("deepObject", "label", "matrix")
                and not items["properties"]
            )

        parameters = list(filter(is_readable, self.parameters))
        operation = {"parameters": parameters, "responses": {}}
        is_whole = parameters == self.parameters and self.media != MULTIPART
        if self.media == FORM:
            schema, encodings = (
                self.document.merged(self.content["schema"]),
                self.content.get("encoding", {}),
            )
            deep = {name for name, each in encodings.items() if each.get("style") == "deepObject"}
            fields = {name: {"type": "string"} for name in schema["required"]} | schema[
                "properties"
            ]
            flat = {
                "type": "object",
                "properties": {name: each for name, each in fields.items() if name not in deep},
                "required": [name for name in schema["required"] if name not in deep],
            }
            needed = self.body.get("required", False) and bool(flat["required"])
            operation["requestBody"] = {"required": needed, "content": {FORM: {"schema": flat}}}
            is_whole = is_whole and not deep
        elif self.body and self.media != MULTIPART:
            operation["requestBody"] = self.body
        return operation, is_whole

    def objections(self, received):
        """What openapi-core has against a request."""
        root = self.document.root
        spec = {key: root[key] for key in ("components", "definitions") if key in root} | {
            "openapi": root.get("openapi", "3.0.3"),
            "servers": [{"url": "http://127.0.0.1"}],
            "paths": {self.path: {self.method: self.for_validator}},
        }
        validator = V31RequestValidator if spec["openapi"] >= "3.1" else V30RequestValidator
        url = urlsplit(received.target)
        request = MockRequest(
            "http://127.0.0.1",
            received.method,
            unquote(url.path),
            data=received.body or None,
            content_type=received.headers.get("content-type", ""),
        )
        request.parameters.query = ImmutableMultiDict(pairs_of(url.query))
        request.parameters.header = Headers(received.headers)
        request.parameters.cookie = ImmutableMultiDict(cookies_of(received))
        readers = {"application/json-patch+json": json.loads}
        judge = validator(SchemaPath.from_dict(spec), extra_media_type_deserializers=readers)
        return list(judge.iter_errors(request))

    def check_values(self, received, values, body):
        """Every value arrived, spelt as the specification's table of styles says."""
        expected = {"query": [], "cookie": [], "header": []}
        path = self.path
        for each in self.parameters:
            if (name := each["name"]) in values and each["in"] == "path":
                path = path.replace(f"{{{name}}}", _in_path(name, values[name], each))
            elif name in values and each["in"] == "header":
                assert received.headers[name.lower()] == _joined(values[name], each, ",")
            elif name in values:
                expected[each["in"]] += _pairs(name, values[name], each)
        url = urlsplit(received.target)
        assert (received.method, unquote(url.path)) == (self.method.upper(), path)
        assert sorted(pairs_of(url.query)) == sorted(expected["query"])
        assert sorted(cookies_of(received)) == sorted(expected["cookie"])
        if not received.body:
            assert not body
            return
        assert received.headers["content-type"].startswith(self.media)
        if "json" in self.media:
            assert received.json == body
        elif self.media in (FORM, MULTIPART):
            encodings = self.content.get("encoding", {})
            fields = [
                pair
                for name, value in body.items()
                for pair in _pairs(name, value, encodings.get(name))
            ]
            assert sorted(fields_of(received)) == sorted(fields)
        else:
            assert received.body == FILE


@cache
def _matching(pattern, length):
    once = settings(derandomize=True, database=None, phases=[Phase.generate])
    texts = st.from_regex(
        pattern, fullmatch=True, alphabet=st.characters(min_codepoint=32, max_codepoint=126)
    )
    return find(texts, lambda text: len(text) >= length, settings=once)


def pairs_of(text):
    return parse_qsl(text, keep_blank_values=True)


def cookies_of(received):
    return pairs_of(received.headers.get("cookie", "").replace("; ", "&"))


def parts_of(received):
    head = f"content-type: {received.headers['content-type']}\r\n\r\n".encode()
    return list(message_from_bytes(head + received.body, policy=policy.HTTP).iter_parts())


def fields_of(received):
    if received.headers["content-type"] == FORM:
        return pairs_of(received.body.decode())
    return [
        (
            part.get_param("name", header="content-disposition"),
            (base64.b64encode if part.get_filename() else bytes)(
                part.get_payload(decode=True)
            ).decode(),
        )
        for part in parts_of(received)
    ]


def _text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _joined(value, rule, comma):
    if isinstance(value, dict):
        between = "=" if rule.get("explode") else comma
        value = [key + between + _text(each) for key, each in value.items()]
    return comma.join(map(_text, value)) if isinstance(value, list) else _text(value)


def _in_path(name, value, rule):
    if rule.get("style") == "matrix":
        return "".join(f";{key}={text}" for key, text in _pairs(name, value, rule))
    if rule.get("style") == "label":
        return "." + _joined(value, rule, "." if rule.get("explode") else ",")
    return _joined(value, rule, ",")


def _pairs(name, value, rule):
    style = (rule or {}).get("style", "form")
    if style == "deepObject" and isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
        return [p for key, each in inner for p in _pairs(f"{name}[{key}]", each, rule)] or [
            (name, "")
        ]
    if rule and not rule.get("explode", style == "form"):
        return [
            (
                name,
                _joined(value, rule, {"spaceDelimited": " ", "pipeDelimited": "|"}.get(style, ",")),
            )
        ]
    if rule and isinstance(value, dict):
        return [(key, _text(each)) for key, each in value.items()]
    return [(name, _text(each)) for each in (value if isinstance(value, list) else [value])]
