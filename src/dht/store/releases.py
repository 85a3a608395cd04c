"""Which model went into service, and when."""

from collections.abc import Collection
from pathlib import Path

from dht.store.database import Database
from dht.store.inspections import OF_PRODUCT
from dht.store.records import ModelChange, Release, timestamp


class Releases:
    def __init__(self, db: Database) -> None:
        self.db = db

    def add(
        self,
        product: str,
        model: str,
        path: Path,
        role: str = "live",
        operator: str | None = None,
        note: str | None = None,
    ) -> None:
        self.db.write(
            "INSERT INTO releases (time, product, model, path, role, operator, note) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(timestamp(), product, model, str(path.resolve()), role, operator, note),
        )

    def of(self, product: str) -> list[Release]:
        """The oldest first. Each start of a service counts as one."""
        query = (
            "SELECT time, product, model, path, operator, note FROM releases "
            "WHERE role = 'live' AND product = ? ORDER BY id"
        )
        return [Release(*row) for row in self.db.rows(query, product)]

    def products(self) -> list[str]:
        """All that were ever in service."""
        query = "SELECT DISTINCT product FROM releases WHERE role = 'live' ORDER BY product"
        return [product for (product,) in self.db.rows(query) if product]

    def last(self, products: Collection[str] = ()) -> Release | None:
        """Of these products, or else of any."""
        rows = self.db.rows(
            "SELECT time, product, model, path FROM releases WHERE role = 'live' ORDER BY id DESC"
        )
        return next((Release(*row) for row in rows if not products or row[1] in products), None)

    def changes(self, start: str, end: str, product: str | None = None) -> list[ModelChange]:
        """When one model took another's place, oldest first. A restart is no change."""
        query = (
            "SELECT time, product, model, operator, note FROM (SELECT *, LAG(model) OVER "
            "(PARTITION BY product ORDER BY id) AS before FROM releases WHERE role = 'live') "
            f"WHERE model != before AND (?1 IS NULL OR {OF_PRODUCT}) AND time >= ?2 AND time < ?3 "
            "ORDER BY id"
        )
        return [ModelChange(*row) for row in self.db.rows(query, product, start, end)]
