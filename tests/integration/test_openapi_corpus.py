"""Public documents, from the folder `openapi` of REACH_CORPUS."""

import base64
import os
import statistics
from pathlib import Path

import pytest

from agent_reach import jsontext
from agent_reach.files import parse_file
from reach_stack.local_etcd import LocalEtcd
from tests.support.openapi_calls import Document
from tests.support.provider import Received
from tests.support.stacks import free_port

FOLDER = Path(os.environ.get("REACH_CORPUS", "")) / "openapi"
FILES = [each for each in sorted(FOLDER.glob("*")) if each.suffix in (".json", ".yaml")]

pytestmark = pytest.mark.skipif("REACH_CORPUS" not in os.environ, reason="needs REACH_CORPUS")


async def import_from(command, file, url, *options):
    words = ("--base-url", url, "--env", "prod", "--no-credential", *options)
    return await command("import", "openapi", file, *words)


def arguments_for(card, values, body):
    placed = card["entrypoints"][0]["http"].get("arguments", {})
    if "whole_body" in (each["to"] for each in placed.values()):
        return values | {"body": body}
    renamed = {
        each["name"]: name
        for name, each in placed.items()
        if each["to"] == "body" and "name" in each
    }
    return values | {renamed.get(name, name): each for name, each in (body or {}).items()}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
async def test_every_operation_is_sent_as_its_document_says(file, command, admin, provider):
    imported = await import_from(command, file, provider.url)
    cards = imported["cards"]
    operations = list(Document(parse_file(file)[0].value).operations())
    assert not imported["skipped"]
    unattended = {"kind": "Policy", "name": "unattended", "capabilities": ["*"], "then": "allow"}
    await admin.apply([*cards, unattended | {"env": "prod"}])
    for operation, card in zip(operations, cards, strict=True):
        for depth in (0, 3):  # what is required, then optional fields too
            values, body = operation.make_up(depth)
            name, arguments = card["name"], arguments_for(card, values, body)
            result = await admin.call(name, arguments, idempotency_key=f"{name}{depth}")
            assert result.outcome == "OK", (name, result.error)
            received = provider.received.pop()
            operation.check_values(received, values, body)
            objections = operation.objections(received)
            if operation.document.met_endless:  # no request is valid, and that is the only fault
                operation.document.met_endless = operation.is_wholly_judged = False
                objections = [
                    fault
                    for each in objections
                    for fault in each.__cause__.schema_errors
                    if fault.validator != "required" or len(fault.path) < 8
                ]
            assert not objections, name
    sizes = [len(jsontext.encode(each)) for each in cards]
    wholly = sum(each.is_wholly_judged for each in operations)
    print(
        f"{file.name}: {len(cards)} cards, {wholly} wholly judged by openapi-core; "
        f"median {statistics.median(sizes):.0f} bytes, largest {max(sizes)}"
    )
    assert statistics.median(sizes) < 5000
    assert max(sizes) < 16_000


async def test_etcd_is_written_and_read_by_its_swagger_document(command, admin, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    flags = [
        f"--listen-client-urls=unix://client:0,{url}",
        f"--advertise-client-urls={url}",
        "--enable-grpc-gateway=true",
    ]
    options = ("--prefix", "etcd", "--path", "/v3/kv", "--read", "/v3/kv/range")
    key, value = base64.b64encode(b"greeting").decode(), base64.b64encode(b"hello").decode()
    async with LocalEtcd(tmp_path / "scratch", supervise=False, flags=flags):
        cards = (await import_from(command, FOLDER / "etcd-swagger2.json", url, *options))["cards"]
        await admin.apply(cards)
        put = await admin.call("etcd.kv_put", {"key": key, "value": value})
        found = await admin.call("etcd.kv_range", {"key": key})
    assert put.outcome == "OK", put.error
    assert [(each["key"], each["value"]) for each in found.data["kvs"]] == [(key, value)]
    assert not found.warnings
    assert [each["name"] for each in cards if each["effect"] == "read"] == ["etcd.kv_range"]


def test_the_validator_objects_to_a_wrong_request():
    operations = Document(parse_file(FOLDER / "petstore.yaml")[0].value).operations()
    add = next(each for each in operations if (each.method, each.path) == ("post", "/pet"))
    headers = {"content-type": "application/json"}
    assert not add.objections(Received("POST", "/pet", headers, b'{"name":"a","photoUrls":[]}'))
    assert add.objections(Received("POST", "/pet", headers, b'{"name":"a"}'))
