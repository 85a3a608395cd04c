"""The log, the service and the browser that the review benchmarks use."""

import io
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from importlib import resources
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import dht
from dht.data.synthetic import surface
from dht.store import migrations
from dht.store.log import Log
from dht.store.records import Judgement, StoredImage, Tags

MODEL = Path(__file__).parents[1] / "tests/fixtures/format-1.dht"  # it knows `good` and `stain`
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
DAYS = 90

# Three stations and two products, a lot every 2,000 parts, and an answer for one part in 50.
ROWS = """
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows),
drawn AS (SELECT n, (n * 2654435761 / 128) % 1000 AS luck, n * 90 / :rows AS day FROM numbers),
judged AS (SELECT *,
    strftime('%Y-%m-%dT%H:%M:%f+00:00', :now - :seconds * (1 - 1.0 * n / :rows), 'unixepoch') AS at,
    CASE WHEN luck < 1 THEN 'error' WHEN luck < 21 THEN 'review'
        WHEN luck < 45 + 30 * (day BETWEEN 40 AND 59) + day * 7 % 11 THEN 'reject' ELSE 'pass'
    END AS decision FROM drawn),
named AS (SELECT *, printf('/line/camera/%08d.png', n) AS file,
    CASE decision WHEN 'error' THEN NULL WHEN 'pass' THEN 'good' ELSE
        :classes ->> CAST(sqrt(n % 37) AS INTEGER) END AS label FROM judged)
INSERT INTO inspections (time, image, part, lot, station, model, decision, label, unfamiliar,
    result, queued, correction, reviewed, key, product, provisional)
SELECT at, file, printf('P%07d', n), printf('L%04d', n / 2000), printf('Press %d', 1 + n % 3),
    :model, decision, label, 0,
    json_set(:result, '$.image', file, '$.label', label, '$.decision', decision),
    iif(decision = 'review', 'review', NULL),
    iif(decision = 'review', iif(n % 4, label, 'good'), NULL), iif(decision = 'review', at, NULL),
    lower(hex(randomblob(16))), iif(n / 2000 % 5, 'plate', 'bracket'), 0
FROM named
"""


def encoded(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def write_old_log(path, rows):
    """Of schema 2, so that opening it also shows how long an upgrade takes."""
    model, now = dht.load(MODEL), time.time()
    result = model.predict_one(surface("stain", np.random.default_rng(0), (96, 96)))
    classes = ["weld spatter", "burr", "dent", "pit", "scratch", "stain", "anomaly"]
    with closing(sqlite3.connect(path)) as db, db:
        for schema in (1, 2):
            db.executescript(resources.files(migrations).joinpath(f"{schema}.sql").read_text())
        db.execute(f"PRAGMA application_id = {migrations.APPLICATION}")
        db.executescript("PRAGMA user_version = 2; PRAGMA cache_size = -300000")
        values = {"rows": rows, "now": now, "seconds": DAYS * 86_400, "model": model.hash}
        texts = {"result": json.dumps(result.to_dict()), "classes": json.dumps(classes)}
        db.execute(ROWS, values | texts)
        db.execute(
            "INSERT INTO answers (inspection, time, operator, label) "
            "SELECT id, reviewed, 'late shift', correction FROM inspections WHERE reviewed NOTNULL"
        )
        for row, name in ((1, "5d0c41e7aa02"), (rows * 2 // 3, model.hash)):
            db.execute(
                "INSERT INTO releases (time, product, model, path) "
                "SELECT time, 'plate', ?, '' FROM inspections WHERE id = ?",
                (name, row),
            )
        db.execute(
            "INSERT INTO images SELECT id, 0, length(?1), 1, NULL, zeroblob(4), ?1 "
            "FROM inspections WHERE decision = 'reject' ORDER BY id DESC LIMIT 500",
            [encoded(surface("stain", np.random.default_rng(1), (512, 512)))],
        )


def cached_log(folder, rows):
    if not (path := folder / f"review-{rows}.sqlite").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(".partial")).unlink(missing_ok=True)
        write_old_log(partial, rows)
        size, start = partial.stat().st_size, time.perf_counter()
        Log(partial).close()
        print(
            f"Upgrading {rows:,} rows took {time.perf_counter() - start:.0f} s, and the log grew "
            f"from {size / 1e6:,.0f} MB to {partial.stat().st_size / 1e6:,.0f} MB."
        )
        partial.rename(path)
    return path


def queue_parts(path, pixels, count):
    """Logs `count` parts that await review. They show one picture, but each under its own key."""
    model, content = dht.load(MODEL), encoded(pixels)
    result = model.predict_one(surface("stain", np.random.default_rng(0), (96, 96)))
    image = StoredImage(content, result.heatmap, None)
    with closing(Log(path)) as log:
        for index in range(count):
            tags = Tags(f"Q{index}", "L9999", "Press 1")
            judgement = Judgement(result, tags, "plate", model.hash, False, False, image)
            log.inspections.add(judgement, "review")


class Service:
    """`dht serve`, in a process of its own."""

    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.log, self.url = log, f"http://127.0.0.1:{self.port}"
        shutil.copy(MODEL, log.with_name("plate.dht"))

    def __enter__(self):
        words = "serve", self.log.with_name("plate.dht"), "--log", self.log, "--port", self.port
        command = [sys.executable, "-m", "dht", *map(str, words)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            try:
                httpx.get(f"{self.url}/healthz", trust_env=False)
                return self
            except httpx.TransportError:
                time.sleep(0.1)
        raise RuntimeError(f"{' '.join(command)} ended. Run it to see why.")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
