"""What a candidate tells an agent, and the alternatives and prerequisites behind it."""

from agent_reach import AsyncClient, Provider
from tests.support.cards import card, schema
from tests.support.provider import drop, reply

SMS = {"description": "Send a text message", "effect": "write"}


async def best(client, intent, **options):
    found = await client.find(intent, **options)
    return found, found.candidates[0]


async def test_reachability_goes_by_context_then_permission_then_network(
    admin, client_for, provider, replica
):
    rules = schema("phone", "text", "lang", phone="string", text="string", lang={"default": "en"})
    await admin.apply(
        [card("sms", provider.url, replica.url, input_schema=rules, require_end_user=True, **SMS)]
    )
    bot = await client_for("bot", "*")
    session = await admin.open_session("bot", end_user="ann", arguments={"phone": "1"})

    _, lacking = await best(bot, "send a text message", known=[])
    denied, anonymous = await best(bot, "send a text message", known=["phone", "text"])
    found, ready = await best(
        bot, "send a text message", known=["text"], session=session, explain=True
    )

    assert (lacking.blocked_by, lacking.missing_arguments) == (
        "MISSING_ARGUMENTS",
        ["phone", "text"],
    )
    assert (denied.match, anonymous.blocked_by) == (None, "END_USER_REQUIRED")
    assert anonymous.reachability == {"context": True, "permission": False, "network": True}
    assert (found.match, ready.usable, ready.fallbacks, ready.effect) == ("sms", True, 1, "write")
    assert "text" in ready.explanation["terms"]
    assert provider.received == []


async def test_a_dead_best_fit_is_named_with_its_usable_and_visible_alternatives(
    admin, client_for, provider
):
    others = ["hidden", "dead", "mail"]
    async with Provider(
        [card("sms", provider.url, alternatives=others, **SMS), card("dead", provider.url)]
    ):
        await admin.apply(
            [
                card("mail", provider.url),
                card("hidden", provider.url),
                card("text.count", provider.url),
            ]
        )
    bot = await client_for("bot", "sms", "mail", "dead", "text.*")

    found, sms = await best(bot, "send a text message")
    failed = await bot.call("sms")

    assert (found.match, sms.name, sms.alternatives, failed.error.alternatives) == (
        None,
        "sms",
        ["mail"],
        ["mail"],
    )
    assert "mail does the same" in found.message
    assert "mail" in [each.name for each in found.candidates]
    assert "hidden" not in str(found)


async def test_no_alternative_is_offered_for_a_write_in_doubt(admin, provider):
    provider.script(drop)
    await admin.apply(
        [card("sms", provider.url, alternatives=["mail"], **SMS), card("mail", provider.url)]
    )
    result = await admin.call("sms")
    assert (result.outcome, result.error.alternatives) == ("UNKNOWN", [])


async def test_a_prerequisite_runs_first_and_can_stop_the_call(
    admin, client_for, provider, replica
):
    replica.script({"agreed": False}, reply(500), {"agreed": True})
    consent = {
        "call": "consent",
        "args": "{of: args.phone}",
        "expect": "result.agreed",
        "message": "No consent.",
    }
    await admin.apply(
        [
            card("sms", provider.url, requires=[consent], **SMS),
            card("consent", replica.url),
            card("sneaky", provider.url, requires=[{"call": "sms"}]),
            card("loop", provider.url, requires=[{"call": "loop"}]),
        ]
    )
    narrow = await client_for("narrow", "sms")

    results = [await admin.call("sms", {"phone": 1}, idempotency_key="k") for _ in range(4)]
    stopped = [await admin.call("sneaky"), await admin.call("loop"), await narrow.call("sms")]

    assert [each.outcome for each in results] == ["FAILED", "FAILED", "OK", "OK"]
    assert results[0].error.message == "No consent."
    assert {each.error.reason for each in stopped} == {"PREREQUISITE_FAILED"}
    assert ([each.target for each in replica.received], len(provider.received)) == (
        ["/?of=1"] * 3,
        1,
    )
    _, sms = await best(narrow, "send a text message")
    assert (sms.usable, sms.unmet_dependencies) == (
        False,
        ["It requires a capability that you may not use."],
    )


async def test_another_workspaces_cards_change_no_score(admin, provider):
    await admin.apply(
        [
            {"kind": "Workspace", "name": "acme"},
            card("sms", provider.url, **SMS),
            card("mail", provider.url),
        ]
    )
    before = await admin.find("send a text message")
    async with AsyncClient(workspace="acme") as acme:
        await acme.apply([card(f"sms{n}", provider.url, **SMS) for n in range(50)])
        assert len((await acme.find("send a text message")).candidates) == 5
    assert await admin.find("send a text message") == before
