"""Whatever a client sends is either understood or refused by the protocol's own errors."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_edge.mcp import protocol
from reach_edge.mcp.discovery import Discovery
from reach_edge.mcp.older_content import LACKING, result_without
from reach_edge.mcp.protocol import CURRENT, EARLIER, META, ProtocolError

VERSION = f"{META}protocolVersion"
versions = st.sampled_from([CURRENT, EARLIER[0], "1999", "", None, 7, []])


@settings(derandomize=True, max_examples=300)
@given(
    declared=st.sampled_from([CURRENT, EARLIER[0], "1999", ""]),
    version=versions,
    name=st.sampled_from(["a", "华", 7, ["a"]]),
    header=st.sampled_from([b"a", b"=?base64?5Y2O?=", b"=?base64?!?=", b"\xff", b""]),
)
def test_a_current_call_is_accepted_only_if_its_headers_agree(declared, version, name, header):
    meta = {VERSION: version, f"{META}clientCapabilities": {}}
    params = {"name": name, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {b"mcp-protocol-version": declared.encode(), b"mcp-method": b"tools/call"}
    try:
        accepted = protocol.is_current(
            protocol.parse(body.encode()), headers | {b"mcp-name": header}
        )
    except ProtocolError:
        accepted = False
    same_name = (name, header) in (("a", b"a"), ("华", b"=?base64?5Y2O?="))
    assert accepted == (declared == version == CURRENT and same_name)


def test_deep_nesting_and_repeated_headers_are_refused():
    with pytest.raises(ProtocolError):
        protocol.parse(b'{"jsonrpc":"2.0","method":"m","params":{"a":' + b"[" * 500_000)
    with pytest.raises(ProtocolError):
        protocol.refuse_repeats([(b"mcp-name", b"a"), (b"mcp-name", b"b")])


def test_beyond_loopback_any_host_is_served_but_only_its_own_origin():
    discovery = Discovery("https://reach.example:7471", loopback_only=False)
    discovery.check_host_and_origin(
        {b"host": b"balancer.example", b"origin": b"https://reach.example"}
    )
    for origin in (b"https://balancer.example", b"http://localhost", b"https://reach.example.x"):
        with pytest.raises(ProtocolError):
            discovery.check_host_and_origin({b"host": b"balancer.example", b"origin": origin})


async def test_audio_comes_as_a_file_to_a_client_that_has_no_audio():
    async def work():
        return {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]}

    (part,) = (await result_without(LACKING[b"2024-11-05"], work))["content"]
    assert (part["type"], part["resource"]["blob"]) == ("resource", "AAAA")
