"""Imported cards, judged by what their provider receives."""

import base64
import json

import pytest

from tests.support.cards import schema
from tests.support.openapi_calls import FILE, FORM, MULTIPART, fields_of, parts_of
from tests.support.provider import reply

TEXT = {"type": "string"}
LIST, OBJECT = {"type": "array", "items": TEXT}, {"type": "object"}
BINARY = TEXT | {"format": "binary"}
ENCODED = base64.b64encode(FILE).decode()
COLOURS, RGB = ["blue", "a,b"], {"R": 1, "G": "x&y"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def parameter(name, place, described=TEXT, **fields):
    return {"name": name, "in": place, "schema": described, **fields}


def body(described, media="application/json", required=True, **fields):
    content = {media: {"schema": described, **fields}}
    return {"requestBody": {"required": required, "content": content}}


@pytest.fixture
def serve(command, admin, provider, tmp_path, monkeypatch):
    """Imports and applies operations given by name, and returns a function that calls one."""

    async def call(name, /, **arguments):
        """What the provider received, or the paths of the arguments that were refused."""
        result = await admin.call(f"t.{name}", arguments)
        if result.error:
            assert not provider.received
            return [each.path for each in result.error.violations] or result.error
        return provider.received.pop()

    async def start(top=None, schemas=None, **operations):
        paths = {}
        for name, fields in operations.items():
            path, method = fields.pop("path", f"/{name}"), fields.pop("method", "post")
            paths[path] = {method: {"operationId": name, **fields}}
        document = {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas or {}}}
        file = tmp_path / "api.json"
        file.write_text(json.dumps(document | (top or {})))
        options = ("--base-url", provider.url, "--env", "prod", "--prefix", "t")
        imported = await command("import", "openapi", file, *options)
        assert not imported["skipped"]
        for draft in imported["credentials"]:
            how = draft.get("header") or draft.get("query") or draft["bearer"]
            monkeypatch.setenv(how["env"], "marker-secret")
        await admin.apply(imported["credentials"] + imported["cards"])
        return call

    return start


async def test_cycles_end_and_nested_values_validate(serve):
    node = schema("name", name="string", children={"type": "array", "items": ref("Node")})
    odd = schema(label={"$ref": "#/components/schemas/Node/properties/name"})
    call = await serve(schemas={"Node": node}, tree=body(ref("Node")), odd=body(odd))
    good, bad = {"name": "leaf"}, {"name": []}
    for _ in range(12):
        good, bad = ({"name": "n", "children": [each]} for each in (good, bad))
    assert (await call("tree", **good)).json == good
    assert await call("tree", **bad) == ["/children/0" * 12 + "/name"]
    assert await call("odd", label=[]) == ["/label"]


async def test_the_fields_of_a_composed_body_are_arguments(serve):
    cat, dog = schema("purrs", purrs="boolean"), schema("barks", barks="integer")
    call = await serve(one=body({"oneOf": [cat, dog]}), both=body({"allOf": [cat, dog]}))
    assert (await call("one", barks=2)).json == {"barks": 2}
    assert await call("one") == [""]
    assert (await call("both", purrs=True, barks=2)).json == {"purrs": True, "barks": 2}
    assert await call("both", purrs=True) == ["/barks"]


async def test_null_passes_a_nullable_enum(serve):
    call = await serve(paint=body(schema(colour=TEXT | {"enum": ["red"], "nullable": True})))
    assert (await call("paint", colour=None)).json == {"colour": None}
    assert await call("paint", colour="blue") == ["/colour"]


async def test_styles_are_spelt_as_the_specification_says(serve):
    rows = [
        ("query", "form", False, COLOURS, "?c=blue,a%2Cb"),
        ("query", "form", True, COLOURS, "?c=blue&c=a%2Cb"),
        ("query", "form", False, RGB, "?c=R,1,G,x%26y"),
        ("query", "form", True, RGB, "?R=1&G=x%26y"),
        ("query", "pipeDelimited", False, COLOURS, "?c=blue%7Ca%2Cb"),
        ("query", "spaceDelimited", False, RGB, "?c=R%201%20G%20x%26y"),
        ("query", "deepObject", True, RGB, "?c%5BR%5D=1&c%5BG%5D=x%26y"),
        ("query", "deepObject", True, {"a": [True]}, "?c%5Ba%5D%5B0%5D=true"),
        ("path", "simple", False, ["a/b", "c?"], "/a%2Fb,c%3F"),
        ("path", "simple", True, RGB, "/R=1,G=x%26y"),
        ("path", "label", False, COLOURS, "/.blue,a%2Cb"),
        ("path", "label", True, RGB, "/.R=1.G=x%26y"),
        ("path", "matrix", False, RGB, "/;c=R,1,G,x%26y"),
        ("path", "matrix", True, COLOURS, "/;c=blue;c=a%2Cb"),
        ("header", "simple", False, RGB, "R,1,G,x&y"),
        ("header", "simple", True, RGB, "R=1,G=x&y"),
        ("cookie", "form", False, ["a; b=c", "d"], "c=a%3B%20b%3Dc,d"),
        ("cookie", "cookie", True, {"a": "x/y=", "b": "; c"}, "a=x/y=; b=%3B%20c"),
    ]
    call = await serve(
        **{
            f"s{n}": {
                "method": "get",
                "path": f"/s{n}" + "/{c}" * (place == "path"),
                "parameters": [
                    parameter(
                        "c",
                        place,
                        LIST if isinstance(value, list) else OBJECT,
                        style=style,
                        explode=explode,
                    )
                ],
            }
            for n, (place, style, explode, value, _) in enumerate(rows)
        }
    )
    for n, (place, _, _, value, expected) in enumerate(rows):
        sent = await call(f"s{n}", c=value)
        header = sent.headers.get("c" if place == "header" else "cookie")
        assert (header or sent.target.removeprefix(f"/s{n}")) == expected


async def test_a_styled_argument_stays_in_its_place(serve):
    parameters = [
        parameter("at", "path", {}, style="label"),
        parameter("filter", "query", OBJECT),
        parameter("tenant", "query"),
        parameter("note", "header", LIST),
    ]
    call = await serve(find={"method": "get", "path": "/find/{at}", "parameters": parameters})
    for step in ("", ".", [], ["."], "a/.."):
        assert await call("find", at=step) == ["/at"]
    assert await call("find", at="a", filter={"tenant": "other"}) == ["/filter/tenant"]
    assert await call("find", at="a", note=["a\r\nb: c"]) == ["/note"]


async def test_a_form_and_a_cookie_go_where_they_are_declared(serve):
    fields = schema(name="string", tags=LIST, card=OBJECT, ids=LIST)
    encoding = {"card": {"style": "deepObject"}, "ids": {"explode": False}}
    call = await serve(
        pay=body(fields, FORM, encoding=encoding) | {"parameters": [parameter("sid", "cookie")]}
    )
    sent = await call("pay", name="a&b", tags=["x", "y"], card={"cvc": 1}, ids=["1", "2"], sid="s")
    assert (sent.headers["content-type"], sent.headers["cookie"]) == (FORM, "sid=s")
    assert sent.body == b"name=a%26b&tags=x&tags=y&card%5Bcvc%5D=1&ids=1,2"


async def test_one_name_in_the_path_and_the_body_is_two_arguments(serve):
    path = {"path": "/users/{id}", "parameters": [parameter("id", "path")]}
    call = await serve(move=body(schema(id="integer")) | path)
    sent = await call("move", id="old", body_id=2)
    assert (sent.target, sent.json) == ("/users/old", {"id": 2})


async def test_one_argument_carries_a_body_that_has_no_fields(serve):
    patch = "application/json-patch+json"
    call = await serve(
        many=body(LIST, patch),
        bare=body(TEXT),
        xml=body(schema(a="string"), "application/xml"),
        image=body(BINARY, "image/png"),
        nothing={"parameters": [parameter("q", "query")]},
    )
    for name, value, media, expected in [
        ("many", ["a"], patch, b'["a"]'),
        ("bare", 'say "hi"', "application/json", b'"say \\"hi\\""'),
        ("xml", "<a>1</a>", "application/xml", b"<a>1</a>"),
        ("image", ENCODED, "image/png", FILE),
    ]:
        sent = await call(name, body=value)
        assert (sent.headers["content-type"], sent.body) == (media, expected)
    assert await call("image", body="not base64!") == ["/body"]
    sent = await call("nothing", q="1")
    assert (sent.target, sent.body) == ("/nothing?q=1", b"")


async def test_files_are_parts_whose_names_stay_data(serve):
    fields = schema(file=BINARY, about=OBJECT)
    call = await serve(
        upload=body(fields, MULTIPART, encoding={"file": {"contentType": "image/png"}})
    )
    file = {"base64": ENCODED, "filename": 'a"\r\nX: y.png'}
    about, image = parts_of(await call("upload", file=file, about={"a": 1}))
    assert (about.get_content_type(), about.get_payload()) == ("application/json", '{"a":1}')
    assert (image.get_content_type(), image.get_payload(decode=True)) == ("image/png", FILE)
    assert image.get_filename() == "a%22%0D%0AX: y.png"
    assert await call("upload", file=file | {"media_type": "a/b\r\nX: y"}) == ["/file"]


async def test_only_what_the_caller_gave_is_sent(serve):
    fields = schema(
        "id", "name", id=TEXT | {"readOnly": True}, name="string", role=TEXT | {"default": "guest"}
    )
    call = await serve(edit=body(fields, required=False))
    assert (await call("edit", name="a")).json == {"name": "a"}
    assert await call("edit", name="a", id="1") == ["/id"]
    assert await call("edit", role="admin")
    assert (await call("edit")).body == b""


async def test_credentials_and_idempotency_come_from_the_document(serve):
    schemes = {
        "session": {"type": "apiKey", "in": "cookie", "name": "sid"},
        "token": {"type": "http", "scheme": "bearer"},
    }
    cookies = [parameter("sid", "cookie"), parameter("prefs", "cookie", OBJECT)]
    call = await serve(
        {"components": {"securitySchemes": schemes}, "security": [{"token": []}]},
        pay={"parameters": [parameter("Idempotency-Key", "header", required=True)]},
        browse={"security": [{"session": []}], "parameters": cookies},
        public={"security": []},
    )
    paid = await call("pay")
    assert paid.headers["authorization"] == "Bearer marker-secret"
    assert paid.headers["idempotency-key"]
    browsed = await call("browse", prefs={"sid": "mine", "theme": "dark"})
    assert browsed.headers["cookie"] == "sid=marker-secret; theme=dark"
    assert "authorization" not in (await call("public")).headers


async def test_swagger_forms_files_and_collections(serve):
    parameters = [
        {"name": "ids", "in": "query", **LIST},
        {"name": "tags", "in": "formData", "collectionFormat": "pipes", **LIST},
        {"name": "photo", "in": "formData", "type": "file"},
    ]
    call = await serve({"swagger": "2.0"}, upload={"parameters": parameters})
    sent = await call("upload", ids=["1", "2"], tags=["a", "b"], photo=ENCODED)
    assert (sent.target, fields_of(sent)) == (
        "/upload?ids=1,2",
        [("tags", "a|b"), ("photo", ENCODED)],
    )


async def test_the_query_method_and_a_whole_query_string(serve):
    whole = {"name": "q", "in": "querystring", "content": {FORM: {"schema": OBJECT}}}
    search = body(schema(text="string")) | {"method": "query", "parameters": [whole]}
    sent = await (await serve({"openapi": "3.2.0"}, search=search))("search", q={"a": 1}, text="x")
    assert (sent.method, sent.target, sent.json) == ("QUERY", "/search?a=1", {"text": "x"})


async def test_references_never_leave_the_documents_origin(command, provider, replica, tmp_path):
    paths = {
        "/near": {"post": body({"$ref": "parts/pet.json"})},
        "/far": {"post": body({"$ref": f"{replica.url}/pet.json"})},
        "/disk": {"post": body({"$ref": (tmp_path / "parts/pet.json").as_uri()})},
    }
    document, pet = {"openapi": "3.1.0", "paths": paths}, schema(name="string")
    provider.script(reply(data=document), reply(data=pet))
    imported = await command("import", "openapi", f"{provider.url}/v1/api.json")
    assert [each.target for each in provider.received] == ["/v1/api.json", "/v1/parts/pet.json"]
    assert imported["cards"][0]["entrypoints"][0]["http"]["url"] == f"{provider.url}/near"
    assert [each["operation"] for each in imported["skipped"]] == ["POST /far", "POST /disk"]

    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/pet.json").write_text(json.dumps(pet))
    (tmp_path / "api.json").write_text(json.dumps(document))
    imported = await command("import", "openapi", tmp_path / "api.json", "--base-url", provider.url)
    assert list(imported["cards"][0]["input_schema"]["properties"]) == ["name"]
    assert [each["operation"] for each in imported["skipped"]] == ["POST /far"]
    assert not replica.received
