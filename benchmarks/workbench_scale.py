"""How long each screen takes with 50,000 images in the folder, in Chromium.

python -m benchmarks.workbench_scale [--images 50000] [--keep FOLDER]

The first run generates the images, groups them and trains a model, and keeps all that in FOLDER.
A screen's time runs from a fresh load of the page until its content, with the first pictures, is
shown. An action's time runs from the click until the screen shows its effect. Each is the longest
of three, in three states: while the images are being compared, once they are grouped, and with
nine in ten of them labelled.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.workbench import browser_page, running
from dht.data.readers import app_labels
from dht.data.synthetic import KINDS, surface

SIDE, TRAINED = 48, 400  # pixels; and the images that the model is trained on
PICTURE = ".tile img"
SCREENS = {
    "Label: groups": ("label?view=likeness", PICTURE),
    "Label: unusual": ("label?view=unusual", PICTURE),
    "Label: suggested": ("label?view=suggested", PICTURE),
    "Label: labelled": ("label?view=labelled", PICTURE),
    "Label: find by name": ("label?view=unusual&search=99", PICTURE),
    "Train": ("train", "#findings"),
    "Judge": ("judge", ".by-class"),
    "Release": ("release", ".models li"),
}


def name_of(number):
    return f"{number // 1000:02}/{number:05}.png"


def kind_of(number):
    return KINDS[number % 40] if number % 40 < len(KINDS) else "good"


def write_labels(folder, count):
    cells, size = {"by": "benchmark", "time": "2025-01-01T00:00:00+00:00"}, (SIDE, SIDE)
    entries = {name_of(n): app_labels.Entry(kind_of(n), (), size, cells) for n in range(count)}
    (folder / app_labels.TABLE).write_bytes(app_labels.as_table(entries))
    (folder / app_labels.SHAPES).write_bytes(app_labels.as_coco(entries))


def build(folder, cache, count):
    rng = np.random.default_rng(0)
    for number in range(count):
        (path := folder / name_of(number)).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(path, surface(kind_of(number), rng, (SIDE, SIDE)))
    write_labels(folder, TRAINED)
    with running(folder, cache=cache) as app:
        print(f"Grouping took {app.wait_for_groups()['seconds']} s.")
        app.train()


def timed(page, act, sign):
    start = time.perf_counter()
    act()
    page.wait_for_function("sign => document.querySelector(sign)", arg=sign)
    return time.perf_counter() - start


def one_round(page, app):
    times = {}
    for name, (address, sign) in SCREENS.items():
        page.goto("about:blank")
        times[name] = timed(page, lambda to=address: page.goto(f"{app.url}#/{to}"), sign)
    page.goto(f"{app.url}#/judge")
    slider = page.get_by_label("Escape limit", exact=True)
    page.wait_for_selector(".effect:not(.stale) .by-class")
    times["Move a limit"] = timed(page, lambda: slider.fill("0"), ".unsaved .primary:enabled")
    page.goto(f"{app.url}#/label?view=unusual")
    page.locator(".whole input").first.check()
    first = page.locator(".tile.selected").first.get_attribute("data-id")
    tile, press = f'[data-id="{first}"]', page.keyboard.press
    times["Label 96 images"] = timed(page, lambda: press("1"), f".groups:not(:has({tile}))")
    times["Undo"] = timed(page, lambda: press("Control+z"), tile)
    opener = page.locator(f"{tile} .open")
    times["Open an image"] = timed(page, lambda: opener.dispatch_event("click"), "[data-shown]")
    return times


def longest(page, app, rounds=3):
    taken = [one_round(page, app) for _ in range(rounds)]
    return {name: max(each[name] for each in taken) for name in taken[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir(), "dht-workbench"))
    asked = parser.parse_args()
    home = asked.keep / str(asked.images)
    folder, cache, columns = home / "images", home / "cache", {}
    if not (home / "built").exists():
        shutil.rmtree(home, ignore_errors=True)
        build(folder, cache, asked.images)
        (home / "built").touch()
    write_labels(folder, TRAINED)
    with browser_page(1920, 1080) as page, tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        with running(folder, cache=empty) as app:
            app.get("labels")
            print(f"The app started in {time.perf_counter() - start:.1f} s.")
            columns["Being compared"] = longest(page, app)
            if app.get("labels")["grouping"]["state"] != "running":
                print("The comparing ended before the first column was complete.")
        with running(folder, cache=cache) as app:
            app.wait_for_groups()
            columns["Grouped"] = longest(page, app)
            write_labels(folder, labelled := asked.images * 9 // 10)
            app.get("labels")
            columns[f"{labelled:,} labelled"] = longest(page, app)

    print(f"\n| Seconds | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for name in columns["Grouped"]:
        print(f"| {name} | {' | '.join(f'{each[name]:.2f}' for each in columns.values())} |")


if __name__ == "__main__":
    main()
