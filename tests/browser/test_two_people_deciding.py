"""A row never moves or changes under a person, whatever others do meanwhile."""

import pytest
from playwright.async_api import expect

from tests.browser.conftest import DESKTOP, PHONE
from tests.support.cards import card
from tests.support.provider import drop


@pytest.fixture
async def agent(admin, client_for, provider):
    await admin.apply(
        [
            card("refund", provider.url, effect="destructive"),
            card("pay", provider.url, effect="write"),
        ]
    )
    return await client_for("agent", "*")


def rows(page):
    return page.locator("[data-row]")


async def places(page):
    return [await each.bounding_box() for each in await rows(page).all()]


async def middle_of(button):
    box = await button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_a_denied_refund_stays_and_the_next_does_not_take_its_click(
    agent, person, provider, viewport
):
    await agent.call("refund", {"amount": 5})
    await agent.call("refund", {"amount": 9000})
    ann, bob = await person("ann", "/approvals", viewport), await person("bob", "/approvals")
    await ann.get_by_label("Note").last.fill("half a thought")
    await rows(ann).first.locator("pre").hover()
    before = await places(ann)
    aim = await middle_of(ann.get_by_role("button", name="Approve").first)

    await bob.get_by_role("button", name="Deny").first.click()
    await agent.call("refund", {"amount": 70})
    await expect(rows(ann).first).to_contain_text("Denied by bob.")
    await expect(rows(ann).locator("pre")).to_contain_text(["5", "9000", "70"])
    assert (await places(ann))[:2] == before
    await expect(ann.get_by_label("Note").nth(1)).to_have_value("half a thought")
    await ann.mouse.click(*aim)

    await rows(ann).last.get_by_role("button", name="Approve").dblclick()
    await expect(ann.locator(".waterfall")).to_contain_text("approved by ann")
    assert [each.json for each in provider.received] == [{"amount": 70}]


async def test_a_resolved_write_stays_and_says_who_resolved_it(agent, person, provider):
    provider.default = drop
    first, second = [await agent.call("pay", {"amount": each}) for each in (5, 9000)]
    ann, bob = await person("ann", "/unresolved"), await person("bob", "/unresolved")
    before = await places(ann)
    aim = await middle_of(ann.get_by_role("button", name="It was applied").first)

    await bob.get_by_role("button", name="It was not applied").first.click()
    await expect(rows(ann).first).to_contain_text("Recorded as not applied by bob.")
    assert await places(ann) == before
    await ann.mouse.click(*aim)
    assert [(await agent.wait(each.call_id)).outcome for each in (first, second)] == [
        "FAILED",
        "UNKNOWN",
    ]

    await bob.get_by_role("link", name="Unresolved writes").click()
    await bob.get_by_role("button", name="It was applied").click()
    await expect(rows(ann).last).to_contain_text("Recorded as applied by bob.")
    assert await places(ann) == before


async def test_on_a_call_s_page_the_next_question_does_not_replace_the_last(
    agent, person, provider
):
    provider.default = drop
    path = f"/calls/{(await agent.call('refund', {'amount': 5})).call_id}"
    ann, bob = await person("ann", path), await person("bob", path)
    before = await places(ann)

    await bob.get_by_role("button", name="Approve").click()
    await expect(rows(ann)).to_contain_text(["Approved by bob.", "It was applied"])
    assert (await places(ann))[:1] == before


async def test_the_oldest_request_stays_first_however_many_come(agent, person, provider):
    await agent.call("refund", {"amount": 5})
    for amount in range(100, 150):
        await agent.call("refund", {"amount": amount})
    ann = await person("ann", "/approvals")
    await ann.get_by_role("link", name="Newer").click()
    await expect(rows(ann).locator("pre")).to_contain_text(["149"])
    await ann.get_by_role("link", name="Oldest").click()
    await expect(rows(ann)).to_have_count(50)
    await ann.get_by_role("button", name="Approve").first.click()
    await expect(ann.locator(".waterfall")).to_contain_text("approved by ann")
    assert [each.json for each in provider.received] == [{"amount": 5}]


async def test_a_table_does_not_slide_under_the_pointer(agent, person):
    await agent.call("pay", {"amount": 1})
    ann = await person("ann", "/calls")
    await ann.locator("#calls td").first.hover()
    await agent.call("pay", {"amount": 2})
    await expect(ann.locator("#pulse")).to_have_text("Paused while in use")
    await expect(ann.locator("#calls tr")).to_have_count(2)
    await ann.get_by_role("heading", name="Calls").hover()
    await expect(ann.locator("#calls tr")).to_have_count(3)
