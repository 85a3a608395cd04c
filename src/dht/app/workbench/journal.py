"""Every change of labels, so that any number can be undone, and each class's key."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter

from dht.core.errors import DHTError
from dht.data.readers.app_labels import Entry

type Entries = dict[str, Entry | None]  # by image; None where the table has no row for it
ENTRIES = TypeAdapter(Entries)
TABLES = """
CREATE TABLE IF NOT EXISTS steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, what TEXT, undone INTEGER, before BLOB, after BLOB
);
CREATE INDEX IF NOT EXISTS by_state ON steps (undone, id);
CREATE TABLE IF NOT EXISTS classes (place INTEGER PRIMARY KEY, name TEXT UNIQUE);
"""


@dataclass(frozen=True)
class Step:
    id: int
    what: str


class Journal:
    """Not for several threads at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(TABLES)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise DHTError(
                f"{self.path} cannot be used ({error}). Make room, or delete it: it holds only "
                "the steps to undo."
            ) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained(), self._db:
            yield

    def add(self, what: str, before: Entries, after: Entries) -> None:
        self._db.execute("DELETE FROM steps WHERE undone = 1")
        self._db.execute(
            "INSERT INTO steps (what, undone, before, after) VALUES (?, 0, ?, ?)",
            (what, ENTRIES.dump_json(before), ENTRIES.dump_json(after)),
        )

    def next(self, *, undone: bool) -> Step | None:
        """The step that undo would take back; with `undone`, the one that redo would repeat."""
        query = (
            f"SELECT id, what FROM steps WHERE undone = ? ORDER BY id {'' if undone else 'DESC'}"
        )
        row = self._db.execute(f"{query} LIMIT 1", (undone,)).fetchone()
        return Step(*row) if row else None

    def turn(self, step: Step) -> tuple[Entries, Entries]:
        """Marks it undone, or done again. Returns the entries before and after it."""
        self._db.execute("UPDATE steps SET undone = 1 - undone WHERE id = ?", (step.id,))
        query = "SELECT before, after FROM steps WHERE id = ?"
        before, after = self._db.execute(query, (step.id,)).fetchone()
        return ENTRIES.validate_json(before), ENTRIES.validate_json(after)

    def places(self, in_use: Iterable[str]) -> dict[str, int]:
        """Every class's place, from 1. A new one takes the lowest that is free; none moves."""
        places = dict(self._db.execute("SELECT name, place FROM classes"))
        free = (place for place in count(1) if place not in places.values())
        with self.transaction():
            for name in in_use:
                if name not in places:
                    places[name] = next(free)
                    self._db.execute("INSERT INTO classes VALUES (?, ?)", (places[name], name))
        return dict(sorted(places.items(), key=lambda item: item[1]))

    def forget(self, name: str) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM classes WHERE name = ?", (name,))
