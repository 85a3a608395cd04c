"""The order of each product's classes. A class keeps its place, and so its digit key, for good."""

from collections.abc import Iterable

from dht.store.database import Database


class Classes:
    def __init__(self, db: Database) -> None:
        self.db = db

    def of(self, product: str) -> list[str]:
        query = "SELECT label FROM classes WHERE product = ? ORDER BY id"
        return [row[0] for row in self.db.rows(query, product)]

    def add(self, product: str, labels: Iterable[str]) -> None:
        """Those that have no place yet get the next ones."""
        with self.db.transaction():
            for label in labels:
                statement = "INSERT OR IGNORE INTO classes (product, label) VALUES (?, ?)"
                self.db.write(statement, product, label)

    def answered(self, product: str) -> list[str]:
        """The labels that operators gave the product's parts, in the order of their first use."""
        query = (
            "SELECT correction FROM inspections INDEXED BY by_correction "
            "WHERE correction IS NOT NULL AND ifnull(product, ?1) = ?1 "
            "GROUP BY 1 ORDER BY MIN(reviewed)"
        )
        return [row[0] for row in self.db.scan(query, product)]
