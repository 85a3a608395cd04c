"""The log's SQLite file. Safe to share between threads, and between processes on one machine."""

import logging
import os
import queue
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from dht.core.errors import DHTError
from dht.store.migrations import upgrade
from dht.store.records import legible

logger = logging.getLogger("dht")
PATIENCE, CHECK_PATIENCE = 10.0, 1.0  # seconds to wait for another writer
BACKSTOP = 8000  # pages, past which a write does the work of `checkpoint`, and waits for the disk
LEAST_FREE = 10_000_000  # bytes on the log's disk
SCANNERS = 2  # connections for long reads
ROW_BYTES = 100_000  # an inspection writes a page of each index


class LogError(DHTError):
    """The log cannot be read or written now."""


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise LogError(
            f"the log {path} cannot be used ({error}). Check that it is a log, that its disk has "
            "room, and that no other program holds it."
        ) from error


class Database:
    """Reads have a connection of their own, so they see only what is committed, and never keep a
    result waiting."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writing, self._reading = threading.RLock(), threading.Lock()
        self._refused_bytes = 0  # of the largest write that failed, until a check writes as many
        self.trouble: str | None = None  # why the last write or check failed
        path.parent.mkdir(parents=True, exist_ok=True)
        with explained(path), ExitStack() as stack:
            self._writer = stack.enter_context(closing(self._connect()))
            upgrade(self._writer, path.resolve())
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute(f"PRAGMA wal_autocheckpoint = {BACKSTOP}")
            self._reader, self._stat = self._connect(), path.stat()
            self._scanners = queue.LifoQueue[sqlite3.Connection]()
            for _ in range(SCANNERS):
                self._scanners.put(self._connect())
            stack.pop_all()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self.path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )
        db.row_factory = sqlite3.Row
        db.text_factory = lambda text: text.decode(errors="backslashreplace")
        return db

    def close(self) -> None:
        with suppress(LogError):  # SQLite does it by itself only for the last process to leave
            self.checkpoint()
        for scanner in [self._scanners.get() for _ in range(SCANNERS)]:
            scanner.close()
            self._scanners.put(scanner)  # so that a later scan fails, and does not wait
        with self._writing, self._reading:
            self._reader.close()
            self._writer.close()

    def checkpoint(self) -> None:
        """Moves what is committed from the write-ahead file into the log's own, and syncs it."""
        self.rows("PRAGMA wal_checkpoint(PASSIVE)")

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._reading, explained(self.path):
            return self._reader.execute(query, _bindable(values)).fetchall()

    def scan(self, query: str, *values: object) -> list[sqlite3.Row]:
        """Like `rows`, for a read that may take a while. It keeps no short one waiting."""
        scanner = self._scanners.get()
        try:
            with explained(self.path):
                return scanner.execute(query, _bindable(values)).fetchall()
        finally:
            self._scanners.put(scanner)

    def write(self, statement: str, *values: object) -> sqlite3.Cursor:
        with self.transaction():
            return self._writer.execute(statement, _bindable(values))

    @contextmanager
    def transaction(
        self, *, sync: bool = False, size: int = 0, patience: float | None = None
    ) -> Iterator[None]:
        """With `sync`, it survives a power cut as well as a kill. `size` is that of its blobs."""
        patience = patience or PATIENCE
        if not self._writing.acquire(timeout=patience):
            self._fail(f"the log {self.path} is busy. Close any other program that holds it.")
        db = self._writer
        try:
            with explained(self.path):
                if db.in_transaction:
                    yield
                    return
                self._check_place()
                db.execute(f"PRAGMA busy_timeout = {1000 * patience:.0f}")
                db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                db.execute("BEGIN IMMEDIATE")
                with db:
                    yield
                if size >= self._refused_bytes - ROW_BYTES:
                    self.trouble = None
        except LogError as error:
            self._refused_bytes = max(self._refused_bytes, size + ROW_BYTES)
            self._fail(str(error))
        finally:
            self._writing.release()

    def _fail(self, trouble: str) -> NoReturn:
        if trouble != self.trouble:
            logger.warning("%s", trouble)
        self.trouble = trouble
        raise LogError(trouble)

    def _check_place(self) -> None:
        """SQLite would go on writing to a deleted file."""
        with suppress(OSError):
            if os.path.samestat(self._stat, self.path.stat()):
                return
        raise LogError(f"the log {self.path} was moved or deleted. Put it back, or restart.")

    def check(self) -> None:
        """Raises LogError unless an inspection could be logged now."""
        with suppress(OSError):  # the write below names a folder that is gone
            if shutil.disk_usage(self.path.resolve().parent).free < LEAST_FREE:
                self._fail(f"the disk of the log {self.path} is full. Make room on it.")
        size = self._refused_bytes
        with self.transaction(patience=CHECK_PATIENCE):
            self.write("UPDATE log SET probe = randomblob(?)", size + 8)
        if size:
            with self.transaction(patience=CHECK_PATIENCE):
                self.write("UPDATE log SET probe = NULL")
                self._refused_bytes = 0


def distinct(column: str, most: int = 1000) -> str:
    """A query for each `value` of an indexed column of `inspections`, at one look-up for each."""
    least = f"SELECT MIN({column}) FROM inspections WHERE {column} IS NOT NULL"
    return (
        f"WITH RECURSIVE found (value) AS ({least} UNION ALL SELECT ({least} AND {column} > value) "
        f"FROM found WHERE value IS NOT NULL LIMIT {most}) "
        "SELECT value FROM found WHERE value IS NOT NULL"
    )


def _bindable(values: tuple[object, ...]) -> list[object]:
    return [legible(value) if isinstance(value, str) else value for value in values]
