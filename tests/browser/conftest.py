"""Real Chromium, found on PATH."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 1400}

expect.set_options(timeout=20_000)


@pytest.fixture
async def make_page():
    """Each page has a context of its own, and so its own login.

    It fails the test on a script's error, a dialog, or anything that the policy had to block.
    """
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH; on Debian, install the package chromium")
    faults = []

    async def make(**options):
        page = await browser.new_page(**options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield make
        await browser.close()
    assert not faults


@pytest.fixture
async def page(make_page):
    return await make_page()


@pytest.fixture
async def person(stack, client_for, make_page):
    """Follows a link to `path`, and logs in on the way."""

    async def make(name, path, viewport=DESKTOP):
        client = await client_for(name, "*", roles=["approver", "operator"])
        page = await make_page(viewport=viewport)
        await page.goto(stack.http + path)
        await page.get_by_label("API key").fill(client.key)
        await page.get_by_role("button", name="Log in").click()
        await expect(page.locator("#principal")).to_have_text(name)
        return page

    return make
