"""Secrets from a real Vault, judged by what the provider received."""

import asyncio
import sys
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from structlog.testing import CapturingLogger

from agent_reach import AsyncClient, ReachError
from agent_reach.resources import parse_resource
from executor_svc.credentials.vault_client import VaultClient
from executor_svc.settings import VaultSettings
from tests.support import mcp_server
from tests.support.cards import card, credential
from tests.support.provider import reply
from tests.support.waiting import eventually


@pytest.fixture
def quick_refresh(own_environment, monkeypatch):
    monkeypatch.setenv("REACH_VAULT_REFRESH", "0.1")


async def use(client, provider, reference):
    await client.apply(
        [
            credential("key", provider.url, bearer={"vault": reference}),
            card("get", provider.url, entrypoint={"credential": "key"}),
        ]
    )
    return await client.call("get")


def last_token(provider):
    return provider.received[-1].headers["authorization"].removeprefix("Bearer ")


async def test_both_kv_versions_are_read_masked_and_read_again_after_a_401(vault, admin, provider):
    vault.post("sys/mounts/old", type="kv")
    vault.post("old/a/crm", token="from-version-1")
    vault.put("a/crm", token="from-version-2", number=7)
    provider.default = lambda request: {"echo": request.headers["authorization"]}
    for mount, value in (("old", "from-version-1"), ("secret", "from-version-2")):
        result = await use(admin, provider, f"{mount}/a/crm#token")
        assert (result.ok, last_token(provider)) == (True, value)
        assert value not in str(result)
    vault.put("a/crm", token="the-rotated-one", number=7)
    provider.script(reply(401))
    await admin.call("get")
    assert (await admin.call("get")).ok
    assert last_token(provider) == "the-rotated-one"

    provider.received.clear()
    for reference, cause in {
        "secret/a/crm#number": "no text in its field 'number'",
        "secret/nothing#token": "no such secret",
        "auth/token/lookup-self#id": "not in a KV secrets engine",
    }.items():
        error = (await use(admin, provider, reference)).error
        assert (error.reason, cause in error.message) == ("CREDENTIAL_FAILED", True), error
    assert provider.received == []


async def test_a_source_gets_its_commands_variable(vault, admin, tmp_path):
    vault.put("pem", key="line one\nline two")
    check = 'test "$KEY" = "line one\nline two" && exec "$@"'
    server = {"command": "sh", "args": ["-c", check, "sh", sys.executable, mcp_server.__file__]}
    server["args"] += ["legacy", str(tmp_path / "journal")]
    server["env"] = {"KEY": {"vault": "secret/pem#key"}}
    assert (await admin.apply([{"kind": "Source", "name": "s", "env": "prod", "mcp": server}]))[1:]


async def test_calls_follow_a_rotation_outlast_an_outage_and_stop_at_a_deletion(
    vault, quick_refresh, admin, provider, monkeypatch
):
    monkeypatch.setattr("executor_svc.credentials.vault.log", log := CapturingLogger())

    async def sends(token):
        return (await admin.call("get")).ok and last_token(provider) == token

    vault.put("b", token="the-first-value")
    await use(admin, provider, "secret/b#token")
    assert last_token(provider) == "the-first-value"
    vault.put("b", token="the-second-value")
    await eventually(lambda: sends("the-second-value"))
    vault.post("sys/seal")
    try:
        await eventually(lambda: any(each.kwargs.get("kept") for each in log.calls))
        await admin.apply(
            [credential("key", provider.url, cards=["get"], bearer={"vault": "secret/b#token"})]
        )
        assert await sends("the-second-value")
        assert "sealed" in (await use(admin, provider, "secret/unread#token")).error.message
        await use(admin, provider, "secret/b#token")
    finally:
        vault.post("sys/unseal", key=vault.unseal_key)
    await eventually(lambda: sends("the-second-value"))
    vault.http.delete("secret/data/b").raise_for_status()

    async def refused():
        return (error := (await admin.call("get")).error) and "no such secret" in error.message

    await eventually(refused)


async def test_a_workspace_reads_only_its_own_paths(vault, stack, admin, provider):
    for path in ("acme/crm", "acme-two/crm"):
        vault.put(path, token=f"token-of-{path}")
    await admin.apply([{"kind": "Workspace", "name": "acme"}])
    await use(admin, provider, "secret/acme-two/crm#token")  # so the executor has a copy
    async with AsyncClient(stack.grpc, stack.admin_key, workspace="acme") as acme:
        assert "may not read" in (await use(acme, provider, "secret/acme/crm#token")).error.message
        allowed = {"vault": ["secret/acme"]}
        await admin.apply([{"kind": "Workspace", "name": "acme", "secrets": allowed}])
        assert (await acme.call("get")).ok
        refused = await use(acme, provider, "secret/acme-two/crm#token")
        assert "`secrets.vault`" in refused.error.message
    assert (len(provider.received), last_token(provider)) == (2, "token-of-acme/crm")


@pytest.mark.parametrize(
    "reference",
    ["secret/a/../b#t", "secret/a/..#t", "secret/%2e%2e/b#t", "secret/a?x#t", "secret/a"],
)
def test_a_path_cannot_be_disguised(reference):
    with pytest.raises(ReachError, match="MOUNT/PATH#FIELD"):
        parse_resource(credential("key", "http://127.0.0.1:1", bearer={"vault": reference}))


async def test_each_login_outlives_its_first_token(vault_server, tmp_path):
    vault, brief = vault_server, {"token_policies": ["reach"], "token_ttl": 2, "token_max_ttl": 2}
    vault.put("c", token="value")
    vault.post("sys/auth/approle", type="approle")
    vault.post("auth/approle/role/reach", **brief)
    vault.post("auth/approle/role/reach/role-id", role_id="reach")
    secret_id = vault.post("auth/approle/role/reach/secret-id")["data"]["secret_id"]
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    vault.post("sys/auth/jwt", type="jwt")
    vault.post(
        "auth/jwt/config", jwt_validation_pubkeys=[key.public_key().public_bytes(*form).decode()]
    )
    vault.post(
        "auth/jwt/role/reach", role_type="jwt", user_claim="sub", bound_subject="pod", **brief
    )
    (tmp_path / "jwt").write_text(
        jwt.encode({"sub": "pod", "iat": int(time.time()), "exp": time.time() + 600}, key, "ES256")
    )
    token = vault.post("auth/token/create", policies=["reach"], ttl="3s")["auth"]["client_token"]
    (tmp_path / "token").write_text(f"{token}\n")

    async def keeps_reading(**login):
        client = VaultClient(VaultSettings(url=vault.url, **login))
        try:
            for _ in range(14):
                assert await client.read("secret/c") == {"token": "value"}
                await asyncio.sleep(0.25)
        finally:
            await client.close()

    await asyncio.gather(
        keeps_reading(token_file=tmp_path / "token"),
        keeps_reading(role_id="reach", secret_id=secret_id),
        keeps_reading(role="reach", jwt_file=tmp_path / "jwt", auth_mount="jwt"),
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"url": "http://vault.example.com", "token": "t"}, "without TLS"),
        ({"url": "https://vault.example.com"}, "exactly one of"),
        ({"url": "https://vault.example.com", "role_id": "r"}, "go together"),
    ],
)
def test_unsafe_or_incomplete_settings_are_refused(given, cause):
    with pytest.raises(ReachError, match=cause):
        VaultSettings(**given).check()
