"""The inspection log: one SQLite file that the service and the hot folder share."""

import json
import random
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from dht.core.errors import DHTError
from dht.core.result import Prediction
from dht.runtime.model import Model

APPLICATION = 0x44485431  # "DHT1"
SCHEMA = 1
TABLES = """
CREATE TABLE inspections (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, image TEXT, part TEXT, lot TEXT, station TEXT,
    model TEXT NOT NULL, decision TEXT NOT NULL, label TEXT, unfamiliar INTEGER NOT NULL,
    result TEXT NOT NULL, queued TEXT, correction TEXT, reviewed TEXT
);
CREATE INDEX awaiting ON inspections (id) WHERE queued IS NOT NULL AND reviewed IS NULL;
CREATE INDEX corrected ON inspections (id) WHERE reviewed IS NOT NULL;
CREATE INDEX by_model ON inspections (model, id);
CREATE TABLE images (
    id INTEGER PRIMARY KEY REFERENCES inspections, kept INTEGER NOT NULL, size INTEGER NOT NULL,
    heat_rows INTEGER NOT NULL, region TEXT, heat BLOB NOT NULL, content BLOB NOT NULL
);
CREATE INDEX droppable ON images (id, size) WHERE NOT kept;
CREATE TABLE models (hash TEXT PRIMARY KEY, path TEXT NOT NULL, since TEXT NOT NULL);
CREATE TABLE files (
    id INTEGER PRIMARY KEY REFERENCES inspections, results BLOB NOT NULL, path BLOB NOT NULL,
    inode TEXT NOT NULL, size INTEGER NOT NULL, modified INTEGER NOT NULL, digest TEXT NOT NULL,
    unwritten_at INTEGER, unsent INTEGER NOT NULL
);
CREATE INDEX by_path ON files (path);
CREATE INDEX by_stamp ON files (modified);
CREATE INDEX unsent ON files (id) WHERE unsent
"""
TRIM_EVERY = 20_000_000  # bytes of images stored


@dataclass(frozen=True)
class Tags:
    """The caller's own names for what was inspected."""

    part: str | None = None
    lot: str | None = None
    station: str | None = None


def _time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _text(value: str | None) -> str | None:
    """A file name may hold bytes that are not UTF-8, which SQLite would refuse."""
    return value and value.encode(errors="backslashreplace").decode()


class Log:
    """Safe to share between threads, and between processes on one machine."""

    def __init__(self, path: Path, keep_bytes: float = 1e9, sample: float = 0.01) -> None:
        self.path, self.keep_bytes, self.sample = path, keep_bytes, sample
        self.lock, self.untrimmed = threading.RLock(), TRIM_EVERY
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        self.db.row_factory = sqlite3.Row
        with self.transaction() as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in TABLES.split(";"):
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION}")
                db.execute(f"PRAGMA user_version = {SCHEMA}")
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION:
                raise DHTError(f"{path} is another program's database. Name another file.")
            if db.execute("PRAGMA user_version").fetchone()[0] > SCHEMA:
                raise DHTError(f"{path} was written by a newer release. Upgrade dht-vision.")
        self.rows("PRAGMA journal_mode = WAL")
        self.rows("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        with self.lock:
            self.db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise DHTError(f"the log {self.path} cannot be used ({error}).") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.lock, self._explained():
            if self.db.in_transaction:
                yield self.db
                return
            self.db.execute("BEGIN IMMEDIATE")
            with self.db:
                yield self.db

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self.lock, self._explained():
            return self.db.execute(query, values).fetchall()

    def put_in_service(self, model: Model, path: Path) -> None:
        self.rows(
            "REPLACE INTO models VALUES (?, ?, ?)", model.hash, _text(str(path.resolve())), _time()
        )

    def record(self, model: Model, result: Prediction, content: bytes, tags: Tags) -> int:
        """Keeps the image of a part that was rejected or is to be looked at."""
        is_sampled = result.decision == "pass" and random.random() < self.sample
        queued = "review" if result.decision == "review" else "sample" if is_sampled else None
        is_unfamiliar = (result.novelty or 0) > model.manifest.thresholds[-1].limits.max_novelty
        names = map(_text, (result.image, tags.part, tags.lot, tags.station))
        row = (_time(), *names, model.hash, result.decision, result.label, is_unfamiliar)
        with self.transaction() as db:
            number = db.execute(
                f"INSERT INTO inspections VALUES (NULL, {'?, ' * 11}NULL, NULL)",
                (*row, json.dumps(result.to_dict()), queued),
            ).lastrowid
            if result.heatmap is not None and (
                queued or (result.decision == "reject" and self.keep_bytes)
            ):
                region = model.manifest.preprocessing.region
                heat = (
                    len(result.heatmap),
                    region and region.model_dump_json(),
                    result.heatmap.astype("<f4").tobytes(),
                )
                db.execute(
                    "INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (number, bool(queued), len(content), *heat, content),
                )
                self.untrimmed += len(content)
                if self.untrimmed >= min(TRIM_EVERY, self.keep_bytes / 10):
                    self._trim()
        assert number is not None
        return number

    def _trim(self) -> None:
        self.untrimmed = 0
        self.db.execute(
            "DELETE FROM images WHERE id IN (SELECT id FROM (SELECT id, SUM(size) OVER "
            "(ORDER BY id DESC) AS newer FROM images INDEXED BY droppable WHERE NOT kept) "
            "WHERE newer > ?)",
            (self.keep_bytes,),
        )

    def image(self, number: int) -> tuple[bytes, np.ndarray, str | None] | None:
        """The file as it came, its heatmap, and the region that the heatmap covers."""
        for row in self.rows("SELECT * FROM images WHERE id = ?", number):
            heat = np.frombuffer(row["heat"], "<f4").reshape(row["heat_rows"], -1)
            return row["content"], heat, row["region"]
        return None

    def correct(self, number: int, label: str | None) -> bool:
        """None takes it off the queue without a label. False if the image is not stored."""
        with self.transaction() as db:
            if not db.execute(
                "UPDATE images SET kept = ? WHERE id = ?", (label is not None, number)
            ).rowcount:
                return False
            db.execute(
                "UPDATE inspections SET correction = ?, reviewed = ? WHERE id = ?",
                (label, _time(), number),
            )
        return True
