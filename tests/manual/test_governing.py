"""The pages on who may call what, and on watching and changing what is served."""

import base64
import json
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from agent_reach import AsyncClient
from tests.manual.pages import follows
from tests.support.cards import card, principal, schema
from tests.support.oauth import OAuthServer
from tests.support.provider import drop
from tests.support.waiting import eventually


@pytest.fixture
async def refund(admin, provider):
    takes = schema("order_id", order_id="string", amount="number")
    made = card("order.refund", f"{provider.url}/refunds", effect="write", input_schema=takes)
    await admin.apply([made])
    return made


@follows("docs/operate/access.md")
async def test_principals_keys_workspaces_and_sessions(reader, admin, refund, provider):
    for words in ("name: support-agent", "name: clerk", "name: helpdesk"):
        await reader.apply(words)
    made = json.loads(await reader.type("reach api-key create support-agent --json"))
    reader.swaps = {" ID": f" {made['id']}"}
    await reader.sh("api-key rotate")
    assert made["id"] not in await reader.type("reach get api-keys")
    await reader.sh("acme")

    await reader.python(
        "open_session",
        helpdesk_key=await admin.create_api_key("helpdesk"),
        agent_key=await admin.create_api_key("support-agent"),
    )
    assert [each.json for each in provider.received] == [{"order_id": "A1", "amount": 5}]


@follows("docs/providers/credentials.md")
async def test_both_credentials_reach_the_provider(reader, admin, provider):
    with OAuthServer() as issuer:
        issuer.add_client("reach", "the client's secret")
        reader.save("secrets/warehouse", "a bearer token")
        reader.save("secrets/reach-client", "the client's secret")
        reader.swaps = {
            "/run": Path.cwd(),
            "https://warehouse.example.com": provider.url,
            "https://login.example.com/oauth/token": issuer.token_url,
        }
        uses = {"credential": "warehouse"}
        await admin.apply([card("inventory.query", provider.url, entrypoint=uses)])
        assert "admin" in await reader.type("WAREHOUSE_TOKEN=a\n" + reader.text("secret set"))
        await reader.apply("kind: Workspace")
        for words in ("bearer:", "oauth2:"):
            await reader.apply(words)
            assert (await admin.call("inventory.query", {})).ok
        fixed, issued = (each.headers["authorization"] for each in provider.received)
        assert fixed == "Bearer a bearer token"
        assert issuer.claims_of(issued.removeprefix("Bearer "))["scope"] == "stock.read"


@follows("docs/operate/jwt.md")
async def test_a_token_logs_in_as_its_group(reader, stack, stock, admin, provider):
    await admin.apply([principal("support-agent", "inventory.*"), principal("operator")])
    with OAuthServer() as issuer:
        reader.swaps = {"https://login.example.com": issuer.url}
        await reader.apply("kind: Issuer")
        token = issuer.sign("7", groups=["support-eu"], email="ann@shop.test")
        async with AsyncClient(stack.grpc, token) as agent:
            assert (await agent.call("inventory.query", {"sku": "A1"})).ok
    [event] = json.loads(await reader.type("reach audit --kind call --json"))["events"]
    assert (event["principal"], event["end_user"]) == ("support-agent", "ann@shop.test")


@follows("docs/operate/egress.md")
async def test_a_list_without_loopback_shuts_it_out(reader, stock, admin, provider):
    await reader.apply("egress:")
    assert (await admin.call("inventory.query", {"sku": "A1"})).error.reason == "EGRESS_DENIED"
    assert provider.received == []


@follows("docs/operate/policies.md")
async def test_policies_park_and_deny(reader, admin, refund, client_for, provider):
    await admin.apply([card("report.export", provider.url)])
    await reader.apply("big-refund")
    agent = await client_for("agent", "*")
    assert (await agent.call("report.export", {"rows": 1001})).error.reason == "POLICY_DENIED"
    parked = await agent.call("order.refund", large := {"order_id": "A1", "amount": 501})
    assert provider.received == []
    reader.swaps = {"CALL_ID": parked.call_id}
    await reader.sh("reach approve")
    assert [each.json for each in provider.received] == [large]


@follows("docs/start/writes.md")
async def test_a_doubtful_write_is_resolved_or_verified(reader, admin, refund, provider):
    provider.script(drop)
    await reader.sh("--idempotency-key", status=1)
    [doubtful] = json.loads(await reader.type("reach calls --unknown --json"))["calls"]
    reader.swaps = {"CALL_ID": doubtful["call_id"]}
    await reader.sh("reach resolve")
    await reader.sh("--idempotency-key")

    [verify] = reader.yaml("verify:")
    await admin.apply([card("refund.status", f"{provider.url}/status"), refund | verify])
    provider.script(drop, {"state": "paid"})
    assert (await admin.call("order.refund", {"order_id": "A2"})).ok
    assert [each.target for each in provider.received] == ["/refunds", "/refunds", "/status?id=A2"]


@follows("docs/operate/load.md")
async def test_limits_refuse_and_a_write_outdates_the_cache(reader, stock, admin, refund, provider):
    await reader.apply("kind: Quota")
    [limit], [cache], [outdates] = map(reader.yaml, ("rate_limit:", "cache:", "invalidates:"))
    await admin.apply([stock | limit | cache, refund | outdates])
    read, write = ("inventory.query", {"sku": "A1"}), ("order.refund", {"order_id": "A1"})
    for call in (read, read, write, read):
        assert (await admin.call(*call)).ok
    assert [each.method for each in provider.received] == ["GET", "POST", "GET"]
    results = await admin.batch([("inventory.query", {"sku": str(n)}) for n in range(30)])
    assert {each.error and each.error.reason for each in results} == {None, "QUOTA_EXCEEDED"}


@follows("docs/operate/audit.md")
async def test_a_call_is_listed_exported_and_traced(reader, refund, client_for):
    agent = await client_for("support-agent", "order.*")
    result = await agent.call("order.refund", {"order_id": "A1"})
    await agent.call("order.refund", {})
    reader.swaps = {"CALL_ID": result.call_id}
    assert "INVALID_ARGUMENTS" in await reader.sh("reach audit")
    assert result.call_id in Path("week.csv").read_text()
    await reader.apply("audit_retention")


@follows("docs/operate/reports.md")
async def test_reports_count_calls_and_the_doctor_is_content(
    reader, stock, admin, client_for, make_stack
):
    await make_stack("prober")
    await admin.apply([stock | {"owner": "warehouse-team"}])
    agent = await client_for("support-agent", "inventory.*")
    assert (await agent.call("inventory.query", {"sku": "A1"})).ok
    printed = await reader.sh("reach doctor")
    assert "warehouse-team" in printed
    assert '"calls": 1' in printed


@follows("docs/operate/simulate.md")
async def test_a_change_is_tried_on_recorded_calls(reader, admin, refund, provider):
    policy = {"kind": "Policy", "name": "big-refund", "capabilities": ["order.*"], "then": "deny"}
    await admin.apply([policy])
    await admin.call("order.refund", {"order_id": "A1"})
    reader.save("policies.yaml", policy | {"then": "approve"})
    reader.save("cards/refund.yaml", refund)
    printed = await reader.sh("reach simulate", status=1)
    assert "approval" in printed
    assert "allowed" in printed
    assert provider.received == []


@follows("docs/operate/learning.md")
async def test_lessons_are_listed_and_learning_is_switched_off(reader, admin, refund):
    assert "Lessons forgotten: 0" in await reader.sh("reach learned list")
    reader.save("routing.yaml", reader.text("learn: false"))
    await reader.type("reach apply routing.yaml")
    assert (await admin.get("default", kind="Routing"))["learn"] is False


@follows("docs/operate/versions.md")
async def test_a_change_is_compared_and_rolled_back(reader, stock, admin):
    [first] = json.loads(await reader.type("reach history inventory.query --json"))["versions"]
    await admin.apply([stock | {"owner": "depot"}])
    reader.save("cards/stock.yaml", stock | {"owner": "nobody"})
    reader.swaps = {"--from CHANGE": f"--from {first['change']}"}
    assert "depot" in await reader.sh("reach rollback")
    assert "owner" not in await reader.type("reach get inventory.query")


@follows("docs/operate/routing-quality.md")
async def test_queries_are_scored_and_a_threshold_applies(reader, admin, provider):
    about = {"description": "Where a parcel is.", "examples": ["where is my parcel now?"]}
    reader.save("shop/order.yaml", card("order.status", provider.url, **about))
    reader.save("shop/queries.jsonl", reader.text('"intent"'))
    scores = json.loads(await reader.type("reach eval shop --json"))
    assert (scores["top1"], scores["out_of_scope_recall"]) == (1, 1)
    await reader.apply("kind: Routing")
    assert "0.62" in await reader.type(reader.inline("reach get routing"))
    await reader.type(reader.inline("reach delete routing"))


@follows("docs/operate/health.md")
async def test_a_write_is_probed_as_a_dry_run(reader, admin, make_stack, provider):
    [shown] = reader.yaml("dry_run:")
    order = card("order.create", provider.url, effect="write")
    await admin.apply([order | shown])
    del shown["probe"]["window"]  # which is seldom now
    await admin.apply([order | shown])
    await make_stack("prober")
    [probe, *_] = await eventually(lambda: provider.received)
    assert probe.json == {"sku": "PROBE001", "quantity": 1, "validate_only": True}
    assert probe.headers["x-dry-run"] == "1"


@follows("docs/operate/alerts.md")
async def test_a_webhook_gets_the_shown_message(
    quick_prober, reader, admin, make_stack, provider, make_provider
):
    hook, secret = make_provider(), "whsec_" + base64.b64encode(bytes(32)).decode()
    reader.swaps = {
        "https://hooks.example.com": hook.url,
        "/run/secrets/hook": reader.save("hook", secret),
    }
    await reader.apply("kind: Webhook")
    await make_stack("prober")
    await admin.apply([card("order.status", provider.url, owner="shop-team")])
    provider.stop()

    def firing():
        messages = [Webhook(secret).verify(each.body, each.headers) for each in hook.received[:]]
        return [each for each in messages if each["type"] == "alerts"]

    [message, *_], shown = await eventually(firing), reader.json('"type": "alerts"')
    assert (message.keys(), message["data"].keys()) == (shown.keys(), shown["data"].keys())
    assert message["data"]["alerts"][0].keys() == shown["data"]["alerts"][0].keys()

    async def listed():
        return "order.status" in await reader.type("reach alerts")

    await eventually(listed)
    assert "Delivered" in await reader.sh("reach alerts")

    results = make_provider()
    reader.swaps["https://reach.example.com"] = results.url
    told = {"kind": "Webhook", "name": "ends", "url": results.url, "kinds": ["result"]}
    told["secret"] = {"file": str(reader.swaps["/run/secrets/hook"])}
    await admin.apply([told, card("order.erase", provider.url, effect="destructive")])
    await reader.type(f"reach deny {(await admin.call('order.erase')).call_id}")
    [sent], shown = await eventually(lambda: results.received), reader.json('"type": "result"')
    assert sent.json["data"]["result"].keys() == shown["data"]["result"].keys()
