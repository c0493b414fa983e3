"""Arguments as the provider receives them, and results as the agent does."""

import pytest

from agent_reach import jsontext
from tests.support.cards import card, schema
from tests.support.provider import reply

REFUSAL = {"when": "result.code != 0", "message": "msg"}


async def test_the_provider_and_the_agent_each_get_their_own_form(admin, provider):
    provider.default = reply(body=b"<r><paid>1999</paid></r>", content_type="text/xml")
    pay = card(
        "pay",
        provider.url,
        effect="write",
        input_schema=schema(amount="number", via={"enum": ["card"], "default": "card"}),
        normalize={"amount": {"from_unit": "yuan", "to_unit": "fen"}},
        result={"select": "r", "convert": {"paid": {"from_unit": "fen", "to_unit": "yuan"}}},
    )
    await admin.apply([pay])
    result = await admin.call("pay", {"amount": "19.99"})
    assert [each.body for each in provider.received] == [b'{"amount":1999,"via":"card"}']
    assert result.data == {"paid": "19.99"}
    assert [each.split(":")[0] for each in result.warnings] == ["normalised"] * 3 + ["converted"]


async def test_a_refusing_200_is_rejected_and_frees_the_key(admin, provider, replica):
    urls = provider.url, replica.url
    await admin.apply(
        [card("get", *urls, refusal=REFUSAL), card("put", *urls, effect="write", refusal=REFUSAL)]
    )
    provider.default = {"code": 7, "msg": "余额不足"}
    for result in (await admin.call("get"), await admin.call("put", idempotency_key="k")):
        assert (result.outcome, result.error.reason) == ("FAILED", "REJECTED")
        assert "余额不足" in result.error.message
    provider.default = {"code": 0}
    assert (await admin.call("put", idempotency_key="k")).outcome == "OK"
    assert (len(provider.received), replica.received) == (3, [])


async def test_a_write_whose_refusal_cannot_be_judged_is_unknown(admin, provider, replica):
    put = card("put", provider.url, replica.url, effect="write", refusal=REFUSAL)
    await admin.apply([put, card("get", provider.url, refusal=REFUSAL)])
    for n, answer in enumerate([{"status": 0}, reply(body=b"{"), reply(body=b"")]):
        provider.default = answer
        assert (await admin.call("put", {"n": n})).outcome == "UNKNOWN"
        assert (await admin.call("get")).error.reason == "UPSTREAM_ERROR"
    assert (len(provider.received), replica.received) == (6, [])


async def test_an_unconvertible_answer_fails_a_read_but_not_a_write(admin, provider):
    provider.default = {"price": "n/a"}
    shape = {"convert": {"price": {"factor": 0.01}}}
    put = card("put", provider.url, effect="write", result=shape)
    await admin.apply([put, card("get", provider.url, result=shape)])
    assert (await admin.call("get")).error.reason == "UPSTREAM_ERROR"
    written = await admin.call("put")
    assert written.outcome == "OK"
    assert "/price is not a number" in written.warnings[0]


async def test_drift_names_a_new_enum_value_once(admin, provider):
    provider.default = [{"state": "frozen"}] * 9 + [{}]
    rows = {"items": schema("state", state={"enum": ["open"]})}
    await admin.apply([card("list", provider.url, output_schema=rows)])
    assert (await admin.call("list")).warnings == [
        'drift: /0/state has the new value "frozen"; known: "open"',
        "drift: /9/state is required",
    ]


async def test_a_long_result_is_cut_even_if_select_made_it_long(admin, provider):
    provider.default = {"rows": ["x" * 1000] * 1000}
    await admin.apply([card("big", provider.url, result={"select": "{a: rows, b: rows}"})])
    result = await admin.call("big")
    assert 1_500_000 < len(jsontext.encode(result.data)) <= 1536 * 1024
    assert set(result.data["a"] + result.data["b"]) == {"x" * 1000}
    assert result.warnings[0].startswith("cut:")


@pytest.mark.parametrize("rule", ["result.code != 0", "result.code != '0'", "result.code == 7"])
async def test_a_code_in_another_type_never_turns_a_write_into_its_opposite(admin, provider, rule):
    provider.script(*({"code": code} for code in (0, "0", 7, "7")))
    await admin.apply([card("pay", provider.url, effect="write", refusal={"when": rule})])
    assert [(await admin.call("pay", {"n": n})).ok for n in range(4)] == [True, True, False, False]
