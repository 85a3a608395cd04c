"""Follows the tutorial in Chromium, and takes its pictures.

python -m benchmarks.workbench_pictures
"""

import io
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.workbench import browser_page, running
from dht.cli.workbench import demo_parts

DOCS = Path(__file__).parents[1] / "docs"


def take(page, name):
    page.mouse.move(0, 0)
    page.wait_for_timeout(1500)
    Image.open(io.BytesIO(page.screenshot())).save(DOCS / f"app-{name}.webp", quality=80)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def label_all(page, app):
    truth, known = {name: kind for name, kind, _ in demo_parts()}, set()
    while app.get("labels")["unlabelled"]:
        group = page.locator(".group").first
        group.get_by_role("checkbox").check()
        names = group.locator(".face").evaluate_all("faces => faces.map(face => face.title)")
        kind = truth[names[0]]
        for other in (name for name in names if truth[name] != kind):
            button(page, other).click()
        if kind not in known and len(known) == 2:
            take(page, "label")
        known.add(kind)
        page.keyboard.type(f"n{kind}\n")
        button(page, names[0]).wait_for(state="detached")


def main():
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(Path(scratch, "parts"), "--demo") as app,
        browser_page(1280, 760) as page,
    ):
        app.wait_for_groups()
        page.goto(app.url)
        label_all(page, app)
        page.goto(f"{app.url}#/train")
        page.get_by_label("Millimetres per pixel").fill("0.1")
        button(page, "Train").click()
        page.wait_for_selector("#findings", timeout=900_000)
        take(page, "train")

        page.goto(f"{app.url}#/label?view=labelled")
        page.get_by_role("region", name="scratch").locator(".face").nth(1).dblclick()
        page.wait_for_selector(".finding")
        take(page, "draw")

        page.goto(f"{app.url}#/judge")
        page.get_by_label("Length of pit").fill("1.2")
        page.wait_for_selector(".unsaved .primary:enabled")
        page.locator("h1").scroll_into_view_if_needed()
        take(page, "judge")
        button(page, "Reset").click()

        page.goto(f"{app.url}#/release")
        button(page, "Release").click()
        page.locator("dialog [name=note]").fill("First model, from 240 parts")
        button(page.locator("dialog"), "Release").click()
        button(page, "Dismiss").click()
        page.set_viewport_size({"width": 1280, "height": 520})
        take(page, "release")
    print(f"The tutorial's steps took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
