"""Shares out the parts that await review, so that no two pages show the same one."""

from collections.abc import Sequence

from dht.store.database import Database
from dht.store.inspections import AWAITING, OF_PRODUCT
from dht.store.records import timestamp

LEASE = 30  # seconds that a claim lasts, unless its page renews it
AHEAD = 2  # parts that a page loads before their turn


class Queue:
    """A `page` is a name that one open browser tab gives itself. Claims lie in the log, so they
    hold across a restart and between processes."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def take(
        self, page: str, operator: str | None, product: str | None, later: Sequence[int] = ()
    ) -> list[int]:
        """The part for the page to show, then those that it will probably get next.

        The oldest comes first, and those left for `later` last, in that order. A part that another
        page has only loaded ahead is taken when there is no other.
        """
        with self.db.transaction():
            self.db.write("DELETE FROM claims WHERE page = ? OR until < ?", page, timestamp())
            claims = self.db.write(
                "SELECT id, cycle, shown FROM claims JOIN inspections ON id = inspection "
                f"WHERE {AWAITING}"
            ).fetchall()
            loaded = {row["id"] for row in claims}
            shown = {row["cycle"] or row["id"] for row in claims if row["shown"]}
            rows = self.db.write(
                f"SELECT id, cycle FROM inspections INDEXED BY awaiting WHERE {AWAITING} "
                f"AND (?1 IS NULL OR {OF_PRODUCT}) ORDER BY id LIMIT ?2",
                *(product, 32 * len(shown) + len(claims) + len(later) + AHEAD + 1),
            )
            free = [row["id"] for row in rows if (row["cycle"] or row["id"]) not in shown]
            turns = {number: turn for turn, number in enumerate(later, 1)}
            free.sort(key=lambda number: (turns.get(number, 0), number in loaded))
            ahead = [number for number in free[1:] if number not in loaded][:AHEAD]
            for number in (taken := free[:1] + ahead):
                self._claim(number, page, operator, shown=number == taken[0])
        return taken

    def hold(self, page: str, operator: str | None, number: int) -> str | None:
        """Renews a page's claim. If another page shows the part, gives its operator's name."""
        with self.db.transaction():
            other = self.db.write(
                "SELECT ifnull(operator, '') FROM claims "
                "WHERE inspection = ? AND page != ? AND shown AND until >= ?",
                *(number, page, timestamp()),
            ).fetchone()
            self.db.write(
                "UPDATE claims SET shown = 0, until = ? WHERE page = ?", timestamp(-LEASE), page
            )
            if not other:
                self._claim(number, page, operator, shown=True)
        return other[0] if other else None

    def release(self, page: str) -> None:
        self.db.write("DELETE FROM claims WHERE page = ?", page)

    def _claim(self, number: int, page: str, operator: str | None, *, shown: bool) -> None:
        self.db.write(
            "REPLACE INTO claims VALUES (?, ?, ?, ?, ?)",
            *(number, page, operator, shown, timestamp(-LEASE)),
        )
