"""Using the web app as an operator does."""

from helpers import until
from playwright.sync_api import expect

expect.set_options(timeout=20_000)


def visit(page, url, name="early shift"):
    page.add_init_script(f"if (location.host) localStorage.operator ??= '{name}'")
    page.goto(url)
    return page


def ready(page, number):
    """Waits until the inspection's picture is on the screen, and can be answered."""
    expect(page.locator("#answers")).to_have_attribute("data-ready", str(number))


def answer(page, number, key):
    ready(page, number)
    page.keyboard.press(key)


def hold(page, pattern):
    """The requests that match, which wait until they are told to go on."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def wait(page, condition):
    """Playwright hears of requests only while it is being called."""
    return until(lambda: page.wait_for_timeout(1) or condition())
