import re

from playwright.async_api import expect

from tests.browser.conftest import PHONE
from tests.support.cards import card, schema
from tests.support.console import workflow
from tests.support.provider import reply

# The least contrast of any badge or tag with what is behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
  const paint = document.createElement("canvas").getContext("2d");
  const light = (...colours) => {
    for (const each of colours) { paint.fillStyle = each; paint.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return Math.min(...["OK", "PENDING", "FAILED", "UNCHECKED"].flatMap((tone) =>
    ["body", ".panel"].map((around) => {
      const parent = document.querySelector(around);
      const badge = parent.appendChild(document.createElement("span"));
      badge.className = `badge ${tone}`;
      const style = getComputedStyle(badge);
      const ratio = light(style.color)
        / light(getComputedStyle(parent).backgroundColor, style.backgroundColor);
      badge.remove();
      return Math.max(ratio, 1 / ratio);
    })));
}"""
OUT_OF_VIEW = """[...document.querySelectorAll("html, .panel")]
  .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.id)"""


async def test_what_is_being_read_stays_and_the_page_says_what_is_out_of_date(
    admin, provider, person
):
    stock = card("stock", provider.url)
    await admin.apply([stock, workflow({"id": "a", "call": "stock"})])
    ann = await person("ann", "/")
    await ann.locator("#attention").get_by_text("Nothing is degraded").dblclick()
    await admin.apply([stock | {"enabled": False}])
    await expect(ann.locator("#states")).to_contain_text("1 unreachable")
    await expect(ann.locator("#pulse")).to_have_text("Paused while in use")
    await expect(ann.locator("#attention")).to_have_attribute("data-held", "")
    assert await ann.evaluate("getSelection().toString()")

    await ann.get_by_role("heading", name="Overview").click()
    await expect(ann.locator("#attention")).to_contain_text("1 in trouble")
    await expect(ann.locator("#pulse")).to_contain_text("Live")
    await ann.context.set_offline(True)
    await expect(ann.locator("#pulse")).to_contain_text("Out of date")


async def test_two_people_finish_a_run_whose_compensation_failed(admin, provider, replica, person):
    replica.default = reply(422, {})
    cards = [card(name, replica.url, effect="write") for name in ("pay", "release")]
    steps = (
        {"id": "a", "call": "hold", "compensate": {"call": "release"}},
        {"id": "b", "call": "pay"},
    )
    await admin.apply([*cards, card("hold", provider.url, effect="write"), workflow(*steps)])
    run = await admin.call("run")
    ann, bob = await person("ann", "/unresolved"), await person("bob", f"/calls/{run.call_id}")
    await expect(bob.locator("#steps td:first-child")).to_have_text(["a", "b", "a:undo"])

    await ann.route("**/unresolved", lambda route: route.abort())  # she learns nothing more
    await bob.get_by_role("button", name="Try it again").click()
    await expect(bob.locator("#inbox")).to_contain_text("a:undo:2")
    await ann.get_by_role("button", name="It is undone").click()
    await expect(ann.get_by_role("alert")).to_contain_text("Your click changed nothing.")
    await ann.get_by_role("link", name="See the call").click()
    await ann.get_by_role("button", name="It is undone").click()
    await expect(bob.locator("#state")).to_have_text("Failed")
    assert len(replica.received) == 3


async def test_a_form_outlasts_reload_and_back_and_writes_once(admin, provider, person):
    inputs = schema("to", to=schema(street="string"), count="integer", password="string")
    post = card(
        "post", provider.url, effect="write", input_schema=inputs, examples=["send a letter"]
    )
    await admin.apply([post, post | {"env": "dev"}])
    ann = await person("ann", "/playground", {"width": 390, "height": 600})
    await ann.get_by_label("Environment").select_option("prod")
    await ann.get_by_label("Intent").fill("send a letter")
    await ann.get_by_role("button", name="Find").click()
    await ann.get_by_label("street").press_sequentially("1\n2")
    await ann.get_by_label("count").press_sequentially("3\n")
    send, answer = ann.get_by_role("button", name="Send write"), ann.locator("#answer")
    await expect(answer).to_be_empty()
    await send.click()
    await expect(answer.get_by_role("heading", name="Result")).to_be_in_viewport()

    await answer.get_by_role("link", name="Trace").click()
    await ann.wait_for_url("**/calls/*")
    for come_back in (ann.go_back, ann.reload):
        await come_back()
        await expect(ann.get_by_label("street")).to_have_value("1\n2")
        await send.click()
        await expect(answer).to_contain_text("replayed")
    assert [each.json for each in provider.received] == [{"to": {"street": "1\n2"}, "count": 3}]

    await ann.get_by_role("link", name="Start a new write").click()
    await ann.wait_for_url(re.compile("after="))
    await ann.get_by_label("password").fill("open-sesame")
    await send.click()
    await expect(answer).to_contain_text("OK")
    assert "open-sesame" not in await ann.evaluate("JSON.stringify(history.state)")


async def test_badges_can_be_read_and_no_column_is_out_of_view(stack, admin, provider, person):
    name = "stripe." + "PostCustomersCustomerSubscriptionsSubscriptionExposedIdDiscount"
    await admin.apply([card(name, provider.url, owner="payments-platform-team@example.com")])
    read = await admin.call(name)
    ann = await person("ann", "/catalogue")
    for scheme in ("light", "dark"):
        await ann.emulate_media(color_scheme=scheme)
        assert await ann.evaluate(LEAST_CONTRAST) >= 4.5
    for path in ("/", "/catalogue", f"/capability?name={name}", "/calls", f"/calls/{read.call_id}"):
        await ann.goto(stack.http + path)
        for size in ({"width": 1280, "height": 900}, PHONE):
            await ann.set_viewport_size(size)
            assert await ann.evaluate(OUT_OF_VIEW) == [], (path, size)
