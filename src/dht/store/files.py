"""A hot folder's account of which file each inspection came from."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from dht.core.result import Decision
from dht.store.database import Database
from dht.store.deliveries import STATION
from dht.store.locks import held
from dht.store.records import legible


@dataclass(frozen=True)
class Stamp:
    """What a file system says of a file. While it stays the same, so does the file."""

    inode: str
    size: int
    modified: int
    changed: int | None  # shows a rewrite that kept the time; schema 1 did not note it

    @classmethod
    def of(cls, path: str | Path) -> Stamp | None:
        try:
            stat = os.stat(path)  # noqa: PTH116 (hot; no Path)
        except OSError:
            return None
        return cls(str(stat.st_ino), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def matches(self, now: Stamp | None) -> bool:
        return now is not None and self == Stamp(
            now.inode, now.size, now.modified, self.changed and now.changed
        )


@dataclass(frozen=True)
class FileEntry:
    inspection: int
    decision: Decision
    source: str
    path: Path | None  # None once another file has taken the name
    stamp: Stamp
    digest: str  # of the pixels; or, where they could not be decoded, the checksum
    checksum: str | None  # schema 1 did not note it


def checksum_of(content: bytes) -> str:
    return "bytes " + hashlib.sha256(content).hexdigest()


def _key(path: str | Path) -> bytes:
    return os.fsencode(Path(path).parent.resolve() / Path(path).name)


class FileAccount:
    def __init__(self, db: Database, folder: Path) -> None:
        self.db, self.named, self.folder = db, folder, folder.resolve()
        self.source = legible(str(self.folder))

    @contextmanager
    def claimed(self, results: Path | None = None) -> Iterator[None]:
        """Keeps other watchers on this log away from the folder, and takes over the files and
        undelivered results that earlier ones left under another name for it."""
        with self._lock(self.source):
            self.db.write("INSERT OR IGNORE INTO sources (name) VALUES (?)", self.source)
            for (name,) in self.db.rows("SELECT name FROM sources WHERE name != ?", self.source):
                if Path(name).is_relative_to(self.source) or Path(self.source).is_relative_to(name):
                    with self._lock(name):  # raises if that one is running
                        pass
            self._take_over(results)
            yield

    def _lock(self, source: str) -> AbstractContextManager[None]:
        name = hashlib.sha256(source.encode()).hexdigest()[:12]
        return held(
            f"{self.db.path.resolve()}.{name}.lock",
            f"another `dht watch` on the log {self.db.path} is watching {source}. "
            "Stop it, or give this one a --log of its own.",
        )

    def _take_over(self, results: Path | None) -> None:
        under = os.fsencode(os.path.join(self.folder, ""))  # noqa: PTH118 (for the last slash)
        with self.db.transaction():
            self.db.write(
                "UPDATE files SET source = ? WHERE path BETWEEN ? AND ? AND source != ?",
                *(self.source, under, under + b"\xff\xff", self.source),
            )
            self.db.write(
                "UPDATE OR REPLACE deliveries SET source = ? WHERE source = CAST(? AS TEXT) "
                "OR (SELECT source FROM files WHERE id = inspection) = ? AND source NOT GLOB ?",
                *(self.source, results and _key(results), self.source, f"{STATION}*"),
            )

    def _select(self, where: str, *values: object) -> list[FileEntry]:
        query = f"SELECT files.*, decision FROM files JOIN inspections USING (id) WHERE {where}"
        return [
            FileEntry(
                *(row["id"], row["decision"], row["source"]),
                Path(os.fsdecode(row["path"])) if row["path"] else None,
                Stamp(row["inode"], row["size"], row["modified"], row["changed"]),
                *(row["digest"], row["checksum"]),
            )
            for row in self.db.rows(query, *values)
        ]

    def get(self, number: int) -> FileEntry | None:
        return next(iter(self._select("id = ?", number)), None)

    def at(self, path: str) -> FileEntry | None:
        return next(iter(self._select("path = ? ORDER BY id DESC LIMIT 1", _key(path))), None)

    def moved(self, stamp: Stamp) -> Iterator[FileEntry]:
        """Entries that may be this file's under a name that it no longer has. A file from another
        hot folder is new here, unless that whole folder was moved."""
        for entry in self._select("inode = ? AND size = ? AND modified = ?", *astuple(stamp)[:3]):
            there = Stamp.of(entry.path) if entry.path else None
            is_ours = entry.source == self.source or not Path(entry.source).is_dir()
            if is_ours and not (there and there.inode == stamp.inode):
                yield entry

    def put(self, number: int, path: str, stamp: Stamp, digest: str, checksum: str) -> None:
        key = _key(path)
        with self.db.transaction():
            self.db.write("UPDATE files SET path = NULL WHERE path = ?", key)
            self.db.write(
                "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(number, self.source, key, *astuple(stamp), digest, checksum),
            )

    def take_deliveries(self, entry: FileEntry) -> None:
        """The folder of `entry` was moved here, and its undelivered results come with it."""
        statement = "UPDATE OR REPLACE deliveries SET source = ? WHERE source = ?"
        self.db.write(statement, self.source, entry.source)

    def forget(self, number: int) -> None:
        """The file was sorted away, so whatever comes under its name is another."""
        self.db.write("DELETE FROM files WHERE id = ?", number)

    def attempts(self) -> dict[str, int]:
        """How often each file was being read when a watcher died."""
        rows = self.db.rows("SELECT attempts FROM sources WHERE name = ?", self.source)
        return json.loads(rows[0][0]) if rows else {}

    def save_attempts(self, attempts: Mapping[str, int]) -> None:
        self.db.write("REPLACE INTO sources VALUES (?, ?)", self.source, json.dumps(attempts))
