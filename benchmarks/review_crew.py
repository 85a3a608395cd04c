"""Three operators, each in a browser, answer 300 parts while the service is killed twice.

python -m benchmarks.review_crew [PARTS]

The queue keeps operators apart, so to make conflicts another program answers every tenth part
while it is on a screen. What the pages said is then held against the log.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

import httpx
import numpy as np
from playwright.async_api import async_playwright

from benchmarks.review_log import CHROMIUM, Service, queue_parts
from dht.data.synthetic import surface

OPERATORS = ("first", "second", "third")
RIVAL = "another program"
NEXT_STEP = """() => document.querySelector("#conflict") ? "conflict"
  : document.querySelector("#answers")?.dataset.ready
  ?? document.querySelector("main").innerText.includes("Nothing awaits review")"""
WATCH_STATUS = """
const told = new Set();
new MutationObserver(() => {
  const status = document.querySelector("#status span");
  const found = status?.textContent.match(/^#(\\d+) is saved as (.+)/);
  if (found && !told.has(found[0])) told.add(found[0]), confirmed(Number(found[1]), found[2]);
}).observe(document, { subtree: true, childList: true, characterData: true });
"""


class Shift:
    def __init__(self, service, parts):
        self.service, self.kills = service, [parts // 3, 2 * parts // 3]
        self.confirmed, self.conflicts, self.shown = set(), set(), defaultdict(set)
        self.answering, self.restart, self.killed = 0, None, 0

    async def operate(self, browser, name):
        page, rng, number = await browser.new_page(), random.Random(name), None
        await page.expose_function(
            "confirmed", lambda n, label: self.confirmed.add((n, name, label))
        )
        await page.add_init_script(f"localStorage.setItem('operator', '{name}');{WATCH_STATUS}")
        await page.goto(self.service.url)
        while True:
            step = await (await page.wait_for_function(NEXT_STEP, timeout=90_000)).json_value()
            if step is True:
                return
            if step == "conflict":
                self.conflicts.add((number, name))
                await page.get_by_role(
                    "button", name=rng.choice(["Use mine", "Keep theirs"])
                ).click()
                continue
            self.shown[number := int(step)].add(name)
            if number % 10 == 0:
                await self.contradict(number)
            await page.keyboard.press(rng.choice("12"))
            await self.kill_if_due(rng)

    async def contradict(self, number):
        route = f"{self.service.url}/v1/inspections/{number}/label"
        async with httpx.AsyncClient(trust_env=False) as client:
            with suppress(httpx.TransportError):  # the service has been killed
                await client.put(route, json={"label": "dent", "operator": RIVAL})

    async def kill_if_due(self, rng):
        """While the answer that was just given is on its way."""
        self.answering += 1
        if self.kills and self.answering >= self.kills[0]:
            del self.kills[0]
            await asyncio.sleep(rng.uniform(0, 0.01))
            self.service.__exit__()
            self.killed += 1
            self.restart = asyncio.create_task(asyncio.to_thread(self.service.__enter__))

    async def work(self):
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=CHROMIUM)
            await asyncio.gather(*(self.operate(browser, name) for name in OPERATORS))


def faults(shift, path, parts):
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT inspection, operator, label, counts FROM answers ORDER BY id"
        answers = db.execute(query).fetchall()
        corrections = dict(db.execute("SELECT id, correction FROM inspections"))
    counted = Counter(answer[:3] for answer in answers if answer[3])
    last, unseen = {}, 0
    for number, name, label, counts in answers:
        if counts:
            unseen += last.get(number, label) != label and (number, name) not in shift.conflicts
            last[number] = label
    return {
        "Confirmed answers that the log lacks": len(shift.confirmed - set(counted)),
        "Answers overwritten unseen": unseen,
        "Answers logged twice": sum(counted.values()) - len(counted),
        "Parts shown to two operators": sum(len(names) > 1 for names in shift.shown.values()),
        "Parts without their last answer": parts - len(last.items() & corrections.items()),
    }


def main():
    parts = int(sys.argv[1]) if sys.argv[1:] else 300
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.sqlite")
        queue_parts(path, surface("stain", np.random.default_rng(0), (512, 512)), parts)
        with Service(path) as service:
            shift, start = Shift(service, parts), time.perf_counter()
            asyncio.run(shift.work())
            seconds = time.perf_counter() - start
        found = faults(shift, path, parts)
    figures = {
        "Parts": parts,
        "Kills": shift.killed,
        "Answers that a page confirmed": len(shift.confirmed),
        "Conflicts shown": len(shift.conflicts),
        "Conflicts in which the operator gave way": len(
            shift.conflicts - {answer[:2] for answer in shift.confirmed}
        ),
    }
    for name, count in (figures | found).items():
        print(f"| {name} | {count} |")
    print(f"It took {seconds:.0f} s.")
    sys.exit(any(found.values()))


if __name__ == "__main__":
    main()
