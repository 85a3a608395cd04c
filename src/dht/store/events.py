"""The trace of pictures that got no result, or were not sorted."""

from dht.store.database import Database
from dht.store.records import Event, EventKind, timestamp


class Events:
    def __init__(self, db: Database) -> None:
        self.db = db

    def add(self, source: str, kind: EventKind, message: str) -> None:
        self.db.write(
            "INSERT INTO events (time, source, kind, message) VALUES (?, ?, ?, ?)",
            *(timestamp(), source, kind, message),
        )

    def count(self, kind: EventKind, since: str = "") -> int:
        query = "SELECT COUNT(*) FROM events WHERE kind = ? AND time >= ?"
        return int(self.db.rows(query, kind, since)[0][0])

    def last(self, kind: EventKind) -> Event | None:
        query = "SELECT time, source, message FROM events WHERE kind = ? ORDER BY time DESC LIMIT 1"
        return next((Event(*row) for row in self.db.rows(query, kind)), None)
