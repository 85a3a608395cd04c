"""How soon each screen answers with a million rows in the log, measured in Chromium.

python -m benchmarks.review [--rows N] [--folder DIR]

The log is built once, and kept in the folder. It exits with 1 if a limit is missed.
"""

import argparse
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.review_log import CHROMIUM, Service, cached_log, queue_parts
from dht.data.synthetic import surface

SCREEN_LIMIT, NEXT_LIMIT = 1000, 150  # ms
LOADS = 3

LISTED = "has('#found:not([aria-busy=true]) :is(#rows, .empty)')"
CHARTED = f"{LISTED} && has('#figures:not([aria-busy=true]) canvas') && has('#defects .bars')"
SCREENS = {  # the address, and what is on the screen once it has answered
    "Review": ("review", "has('[data-shown]') && has('#models')"),
    "History, all time": ("history", CHARTED),
    "History, one station's last 30 days": ("history?period=month&station=Press 2", CHARTED),
    "History, one lot's rejects": ("history?lot=L0003&decision=reject", CHARTED),
    "History, filters that match nothing": ("history?label=dent&decision=pass", CHARTED),
    "History, corrected labels": ("history?review=changed", CHARTED),
    "Search for an old part": ("history?text=P0000007", LISTED),
    "Search for a piece of a name": ("history?text=0000007", LISTED),
    "A reject with its image": ("history?part={key}", "has('[data-shown]')"),
    "Try": ("try", "has('.drop')"),
}
# Images, parts, and the milliseconds that the operator looks at each.
QUEUES = {"512 x 512": ((512, 512), 60, 300), "4000 x 3000": ((3000, 4000), 15, 1000)}

# Both end when the frame that shows it has been drawn.
UNTIL = """
const has = (selector) => document.querySelector(selector);
const drawn = (done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())));
window.until = (condition) => new Promise((done, fail) => {
  setTimeout(fail, 60_000, new Error(`never true: ${condition}`));
  const changes = new MutationObserver(() => condition(has) && (changes.disconnect(), drawn(done)));
  changes.observe(document, { subtree: true, childList: true, attributes: true });
});
addEventListener("keydown", (event) => (window.pressed = event.timeStamp), true);
localStorage.setItem("operator", "early shift");
"""
NEXT = """() => {
  const before = document.querySelector("[data-shown]").dataset.shown;
  const next = `[data-shown]:not([data-shown="${before}"]) img.preview`;
  window.taken = until((has) => has(next)?.complete).then((time) => time - pressed);
}"""


def new_page(browser, script=""):
    page = browser.new_page(viewport={"width": 1920, "height": 1080})
    page.add_init_script(UNTIL + script)
    return page


def load_time(browser, url, condition):
    """From asking for the address, with nothing cached."""
    with closing(new_page(browser, f"window.loaded = until((has) => {condition});")) as page:
        page.goto(url, wait_until="commit")
        return page.evaluate("loaded")


def next_times(browser, url, count, look):
    """From the key that answers one part to the next one's picture. The answer is synced first."""
    times = []
    with closing(new_page(browser)) as page:
        page.goto(url)
        for _ in range(count):
            page.wait_for_selector("[data-ready]")
            page.wait_for_timeout(look - 250)  # a part can be answered after 250 ms
            page.evaluate(NEXT)
            page.keyboard.press("2")
            times.append(page.evaluate("taken"))
        page.goto("about:blank")  # which gives up its claims
    return times


def forget_queue(path, rows):
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        for table in ("claims", "answers"):
            db.execute(f"DELETE FROM {table} WHERE inspection > ?", [rows])
        for table in ("images", "inspections"):
            db.execute(f"DELETE FROM {table} WHERE id > ?", [rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=Path(__file__).with_name("runs"))
    options = parser.parse_args()
    path, rng, met = cached_log(options.folder, options.rows), np.random.default_rng(0), []
    forget_queue(path, options.rows)
    with closing(sqlite3.connect(path)) as db:
        (key,) = db.execute("SELECT key FROM images JOIN inspections USING (id)").fetchone()

    def report(name, times, limit):
        met.append(max(times) <= limit)
        print(f"| {name} | {np.median(times):.0f} | {max(times):.0f} | {limit:,} |", flush=True)

    print("| | Median, ms | Slowest, ms | Limit, ms |\n| --- | --- | --- | --- |")
    with Service(path) as service, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        queue_parts(path, surface("stain", rng, (512, 512)), 300)
        for name, (address, condition) in SCREENS.items():
            url = f"{service.url}/#/{address.format(key=key)}"
            report(name, [load_time(browser, url, condition) for _ in range(LOADS)], SCREEN_LIMIT)
        for name, (shape, count, look) in QUEUES.items():
            forget_queue(path, options.rows)
            queue_parts(path, surface("stain", rng, shape), count + 3)
            times = next_times(browser, service.url, count, look)
            report(f"Next part, {name}, {look / 1000:g} s on each", times, NEXT_LIMIT)
    forget_queue(path, options.rows)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
