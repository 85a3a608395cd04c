"""The hot folder's account of its files, which gives each exactly one line of results.

A result is committed to the log together with the place in the results file where its line will
start. After a crash, that place shows whether the line was written, half written or not at all.
"""

import json
import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from dht.core.result import Prediction
from dht.runtime.model import Model
from dht.store.log import Log, Tags


@dataclass(frozen=True)
class Stamp:
    inode: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: str) -> "Stamp":
        stat = Path(path).stat()
        return cls(str(stat.st_ino), stat.st_size, stat.st_mtime_ns)


def _key(path: str | Path) -> bytes:
    return os.fsencode(Path(path).parent.resolve() / Path(path).name)


class Ledger:
    def __init__(self, log: Log, out: Path, sends: bool) -> None:
        self.log, self.out, self.sends, self.results = log, out, sends, _key(out)
        log.rows("PRAGMA synchronous = FULL")
        for row in self._select("unwritten_at IS NOT NULL"):
            self._write(row["id"], row["result"], row["unwritten_at"])
        out.touch()

    def _select(self, where: str, *values: object) -> list[sqlite3.Row]:
        query = "SELECT files.*, result, decision FROM files JOIN inspections USING (id)"
        return self.log.rows(f"{query} WHERE results = ? AND {where}", self.results, *values)

    def last_at(self, path: str) -> sqlite3.Row | None:
        return next(iter(self._select("path = ? ORDER BY id DESC LIMIT 1", _key(path))), None)

    def renamed(self, stamp: Stamp) -> sqlite3.Row | None:
        """The entry of a file with this very stamp that is no longer where it was."""
        rows = self._select("inode = ? AND size = ? AND modified = ?", *vars(stamp).values())
        return next((row for row in rows if not Path(os.fsdecode(row["path"])).exists()), None)

    def restamp(self, row: sqlite3.Row, path: str, stamp: Stamp, digest: str) -> None:
        self.log.rows(
            "UPDATE files SET path = ?, inode = ?, size = ?, modified = ?, digest = ? WHERE id = ?",
            *(_key(path), *vars(stamp).values(), digest, row["id"]),
        )

    def forget(self, path: str) -> None:
        """The file was sorted away, so whatever comes under its name is another."""
        self.log.rows(
            "UPDATE files SET path = x'', modified = 0 WHERE results = ? AND path = ?",
            self.results,
            _key(path),
        )

    def enter(
        self,
        model: Model,
        result: Prediction,
        content: bytes,
        tags: Tags,
        stamp: Stamp,
        digest: str,
    ) -> None:
        offset = self.out.stat().st_size if self.out.exists() else 0
        with self.log.transaction() as db:
            number = self.log.record(model, result, content, tags)
            db.execute(
                "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    number,
                    self.results,
                    _key(result.image or ""),
                    *vars(stamp).values(),
                    digest,
                    offset,
                    self.sends,
                ),
            )
        self._write(number, json.dumps(result.to_dict()), offset)

    def _write(self, number: int, result: str, offset: int) -> None:
        line = f"{result}\n".encode()
        with self.out.open("a+b") as file:  # opened anew each time, so that it may be rotated
            file.seek(offset)
            there = file.read(len(line))
            file.write(line[len(there) :] if line.startswith(there) else line)
            file.flush()
            os.fsync(file.fileno())
        self.log.rows("UPDATE files SET unwritten_at = NULL WHERE id = ?", number)

    def unsent(self) -> list[sqlite3.Row]:
        return self._select("unsent ORDER BY id LIMIT 100")

    def mark_sent(self, number: int) -> None:
        self.log.rows("UPDATE files SET unsent = 0 WHERE id = ?", number)
