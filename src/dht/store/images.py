"""Stored images. A pinned one stays for good; the rest share a fixed room."""

from collections.abc import Sequence

import numpy as np

from dht.core.geometry import Roi
from dht.store.database import Database
from dht.store.records import StoredImage

TRIM_EVERY = 20_000_000  # bytes of images stored


class Images:
    def __init__(self, db: Database, keep_bytes: float) -> None:
        self.db, self.keep_bytes, self._untrimmed = db, keep_bytes, TRIM_EVERY

    def add(self, number: int, image: StoredImage, *, pinned: bool) -> None:
        if not (pinned or self.keep_bytes):
            return
        self.db.write(
            "INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(number, pinned, len(image.content), len(image.heatmap)),
            image.roi and image.roi.model_dump_json(),
            *(image.heatmap.astype("<f4").tobytes(), image.content),
        )
        self._untrimmed += len(image.content)
        if self._untrimmed >= min(TRIM_EVERY, self.keep_bytes / 10):
            self._trim()

    def _trim(self) -> None:
        self._untrimmed = 0
        self.db.write(
            "DELETE FROM images WHERE id IN (SELECT id FROM (SELECT id, SUM(size) OVER "
            "(ORDER BY id DESC) AS newer FROM images INDEXED BY droppable WHERE NOT pinned) "
            "WHERE newer > ?)",
            self.keep_bytes,
        )

    def pin(self, number: int, *, pinned: bool) -> bool:
        """False if the image is not stored."""
        with self.db.transaction():
            # An update reads the whole image, so none is made that would change nothing.
            self.db.write(
                "UPDATE images SET pinned = ?1 WHERE id = ?2 AND pinned != ?1", pinned, number
            )
            return bool(self.db.write("SELECT 1 FROM images WHERE id = ?", number).fetchall())

    def stored(self, numbers: Sequence[int]) -> set[int]:
        """Those of these inspections whose image is there."""
        query = f"SELECT id FROM images WHERE id IN ({', '.join('?' * len(numbers))})"
        return {row[0] for row in self.db.rows(query, *numbers)}

    def heat(self, number: int) -> tuple[np.ndarray, Roi | None] | None:
        """The heatmap and what it covers, without reading the image."""
        for row in self.db.rows("SELECT heat, heat_rows, region FROM images WHERE id = ?", number):
            heatmap = np.frombuffer(row["heat"], "<f4").reshape(row["heat_rows"], -1)
            return heatmap, Roi.model_validate_json(row["region"]) if row["region"] else None
        return None

    def get(self, number: int) -> StoredImage | None:
        rows = self.db.rows("SELECT content FROM images WHERE id = ?", number)
        return StoredImage(rows[0][0], *heat) if rows and (heat := self.heat(number)) else None
