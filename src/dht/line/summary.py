"""What the review page shows about the line: recent results, yield and drift."""

import json
import math
import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dht.core.result import DECISIONS
from dht.runtime.model import Model
from dht.store.log import Log

WINDOW, BASELINE, LEAST = 200, 1000, 30  # results
UNFAMILIAR = 0.1  # a share that is an alert; training aims at 0.02
SHIFT, SIGMAS = 0.1, 4  # a class's share must move by both
AWAITING = "queued IS NOT NULL AND reviewed IS NULL"


def entry(row: sqlite3.Row) -> dict[str, Any]:
    fields = ("id", "time", "image", "part", "lot", "station", "queued", "correction")
    return json.loads(row["result"]) | {name: row[name] for name in fields}


def queue(log: Log, after: int, limit: int) -> list[dict[str, Any]]:
    query = f"SELECT * FROM inspections WHERE {AWAITING} AND id > ? ORDER BY id LIMIT ?"
    return [entry(row) for row in log.rows(query, after, limit)]


def _drift(recent: Sequence[sqlite3.Row], baseline: Sequence[sqlite3.Row]) -> list[str]:
    if len(recent) < LEAST:
        return []
    alerts = []
    unfamiliar = sum(row["unfamiliar"] for row in recent)
    if unfamiliar > max(UNFAMILIAR * len(recent), 5):
        alerts.append(
            f"{unfamiliar / len(recent):.0%} of the last {len(recent)} images are unlike those "
            "trained on. Check the camera, the light and the product."
        )
    if len(baseline) >= LEAST:
        now, then = (
            Counter(row["label"] or "unreadable" for row in rows) for rows in (recent, baseline)
        )
        for label in sorted(now | then):
            share, before = now[label] / len(recent), then[label] / len(baseline)
            both = (now[label] + then[label]) / (len(recent) + len(baseline))
            noise = math.sqrt(both * (1 - both) * (1 / len(recent) + 1 / len(baseline)))
            if abs(share - before) > max(SHIFT, SIGMAS * noise):
                alerts.append(f"'{label}' went from {before:.0%} to {share:.0%} of the images.")
    return alerts


def summary(log: Log, model: Model) -> dict[str, Any]:
    ours = "FROM inspections WHERE model = ?"
    recent = log.rows(f"SELECT * {ours} ORDER BY id DESC LIMIT ?", model.hash, WINDOW)
    start = recent[-1]["id"] if recent else 0
    baseline = log.rows(
        f"SELECT label {ours} AND id < ? ORDER BY id LIMIT ?", model.hash, start, BASELINE
    )
    reviewed = log.rows(
        "SELECT correction, decision, COUNT(*) AS count FROM inspections "
        "WHERE reviewed IS NOT NULL AND correction IS NOT NULL GROUP BY 1, 2"
    )
    sampled = [row for row in reviewed if row["decision"] == "pass"]
    decisions = Counter(row["decision"] for row in recent)
    return {
        "model": model.hash,
        "classes": list(dict.fromkeys([*model.classes, *(row["correction"] for row in reviewed)])),
        "decisions": {name: decisions[name] for name in DECISIONS},
        "yield": decisions["pass"] / len(recent) if recent else None,
        "awaiting": log.rows(f"SELECT COUNT(*) FROM inspections WHERE {AWAITING}")[0][0],
        "passes_checked": sum(row["count"] for row in sampled),
        "escapes_found": sum(row["count"] for row in sampled if row["correction"] != model.good),
        "alerts": _drift(recent, baseline),
        "recent": [entry(row) for row in recent[:12]],
    }
