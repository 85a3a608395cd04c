"""Which model went into service, and when."""

from pathlib import Path

from dht.store.database import Database
from dht.store.records import Release, timestamp


class Releases:
    def __init__(self, db: Database) -> None:
        self.db = db

    def add(self, product: str, model: str, path: Path) -> None:
        self.db.write(
            "INSERT INTO releases (time, product, model, path) VALUES (?, ?, ?, ?)",
            *(timestamp(), product, model, str(path.resolve())),
        )

    def last(self) -> Release | None:
        rows = self.db.rows(
            "SELECT time, product, model, path FROM releases WHERE role = 'live' "
            "ORDER BY id DESC LIMIT 1"
        )
        return Release(*rows[0]) if rows else None
