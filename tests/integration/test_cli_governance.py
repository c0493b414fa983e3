"""The commands for versions, keys, sessions and workspaces."""

import json

import pytest

from tests.support.cards import card, principal


@pytest.fixture
def apply(command, tmp_path):
    async def run(*documents, before=()):
        (tmp_path / "resources.json").write_text(json.dumps(documents))
        return await command(*before, "apply", tmp_path / "resources.json")

    return run


async def test_versions_from_the_command_line(stack, command, apply, provider):
    await apply(card("stock", provider.url), card("next", provider.url))
    await apply(
        card("stock", provider.url, version="1.1.0"), card("stock", provider.url, version="2.0.0")
    )

    async def served():
        result = await command("call", "stock")
        return result["error"]["reason"] if result["error"] else result["version"]

    assert [each["action"] for each in (await command("history", "stock"))["versions"]] == [
        "updated",
        "created",
    ]
    assert (await command("diff", "card", "stock"))["differences"] == ['version: (none) -> "1.1.0"']
    for words, expected in [
        ("rollback stock", "1.0.0"),
        ("promote stock@2", "2.0.0"),
        ("disable stock", "DISABLED"),
        ("retire stock --successor next", "RETIRED"),
        ("enable stock", "2.0.0"),
    ]:
        assert "changes" in await command(*words.split())
        assert await served() == expected
    assert "change 1" in await command("history", "principal", "admin", as_json=False)


async def test_a_workspace_a_key_and_a_session(stack, command, apply, provider, monkeypatch):
    await apply({"kind": "Workspace", "name": "acme"})
    monkeypatch.setenv("REACH_WORKSPACE", "default")
    await apply(principal("bot"), card("refund", provider.url), before=["--workspace", "acme"])
    old = await command("api-key", "create", "bot", "--env", "prod", "--ttl", "90d")
    new = await command("api-key", "rotate", old["id"])
    await command("api-key", "revoke", old["api_key"])
    [listed] = (await command("get", "api-keys"))["resources"]
    assert (listed["name"], listed["env"], bool(listed["expires"])) == (new["id"], "prod", True)
    session = await command("session", "open", "bot", "--end-user", "ann", "--grant", "refund=1")

    monkeypatch.setenv("REACH_API_KEY", new["api_key"])
    monkeypatch.setenv("REACH_SESSION", session["session"])
    assert [(await command("call", "refund"))["outcome"] for _ in range(2)] == ["OK", "FAILED"]
    assert len(provider.received) == 1
