"""Results that a sink has yet to take. Each is queued in the transaction that logs it."""

from collections.abc import Iterator
from dataclasses import dataclass

from dht.core.result import Decision
from dht.store.database import Database

ONE = "source = ? AND sink = ? AND inspection = ?"
STATION = "station "  # and its name make a station's source. A hot folder's is its path


@dataclass(frozen=True)
class Backlog:
    source: str
    sink: str
    count: int
    since: str  # the time of the oldest inspection


class Deliveries:
    def __init__(self, db: Database) -> None:
        self.db = db

    def add(self, source: str, sink: str, number: int) -> None:
        self.db.write(
            "INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, NULL)", source, sink, number
        )

    def hand_over(self, source: str, sink: str, heir: str) -> None:
        statement = "UPDATE OR REPLACE deliveries SET source = ? WHERE source = ? AND sink = ?"
        self.db.write(statement, heir, source, sink)

    def pending(self, source: str, sink: str) -> Iterator[tuple[int, str | None]]:
        """Each inspection's id, oldest first, with the progress that was saved for it."""
        query = (
            "SELECT inspection, progress FROM deliveries WHERE source = ? AND sink = ? "
            "AND inspection > ? ORDER BY inspection LIMIT 100"
        )
        after = 0
        while rows := self.db.rows(query, source, sink, after):
            yield from ((number, progress) for number, progress in rows)
            after = rows[-1][0]

    def decisions_in(self, cycle: str | None) -> list[Decision]:
        """Of a part's views, which are logged together."""
        query = "SELECT decision FROM inspections WHERE cycle = ?"
        return [row[0] for row in self.db.rows(query, cycle)] if cycle else []

    def save_progress(self, source: str, sink: str, number: int, progress: str) -> None:
        with self.db.transaction(sync=True):
            statement = f"UPDATE deliveries SET progress = ? WHERE {ONE}"
            self.db.write(statement, progress, source, sink, number)

    def finish(self, source: str, sink: str, number: int) -> None:
        self.db.write(f"DELETE FROM deliveries WHERE {ONE}", source, sink, number)

    def backlogs(self) -> list[Backlog]:
        query = (
            "SELECT source, sink, count, time FROM (SELECT source, sink, COUNT(*) AS count, "
            "MIN(inspection) AS id FROM deliveries GROUP BY 1, 2) JOIN inspections USING (id)"
        )
        return [Backlog(*row) for row in self.db.rows(query)]
