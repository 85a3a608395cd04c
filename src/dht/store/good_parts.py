"""An image of a good part for each product and view, to show beside a doubtful one."""

import time

from dht.store.database import Database
from dht.store.images import Images
from dht.store.records import Inspection, Judgement

RENEW = 3600  # seconds, so that it shows today's light and material


class GoodParts:
    def __init__(self, db: Database, images: Images) -> None:
        self.db, self.images = db, images
        self._due: dict[tuple[str, str], float] = {}

    def offer(self, number: int, judgement: Judgement) -> None:
        """Keeps the image of a passed part now and then, in place of the last."""
        if judgement.result.decision != "pass" or not (judgement.image and self.images.keep_bytes):
            return
        place, now = (judgement.product, judgement.tags.view or ""), time.monotonic()
        if now >= self._due.get(place, now):
            content = judgement.image.content
            self.db.write("REPLACE INTO good_parts VALUES (?, ?, ?, ?)", *place, number, content)
            self._due[place] = now + RENEW
            self._trim()

    def _trim(self) -> None:
        """A caller may make up any number of views, so these share a tenth of the images' room."""
        self.db.write(
            "DELETE FROM good_parts WHERE rowid IN (SELECT place FROM (SELECT rowid AS place, "
            "SUM(length(content)) OVER (ORDER BY inspection DESC) AS newer FROM good_parts) "
            "WHERE newer > ?)",
            self.images.keep_bytes / 10,
        )
        if len(self._due) > 1000:
            self._due.clear()

    def content(self, number: int) -> bytes | None:
        rows = self.db.rows("SELECT content FROM good_parts WHERE inspection = ?", number)
        return rows[0][0] if rows else None

    def beside(self, inspection: Inspection, good: str | None) -> int | None:
        """A part that passed and was not disputed, or else one that an operator called good."""
        place = inspection.product or "", inspection.tags.view or "", inspection.id, good
        rows = self.db.rows(
            "SELECT id FROM good_parts AS kept JOIN inspections ON id = inspection "
            "WHERE kept.product = ?1 AND kept.view = ?2 AND id != ?3 "
            "AND (reviewed IS NULL OR correction = ?4)",
            *place,
        ) or self.db.rows(
            "SELECT id FROM (SELECT id FROM inspections INDEXED BY by_correction "
            "WHERE correction = ?4 ORDER BY id DESC LIMIT 200) JOIN inspections USING (id) "
            "WHERE ifnull(product, '') = ?1 AND ifnull(view, '') = ?2 AND id != ?3 LIMIT 1",
            *place,
        )
        return rows[0][0] if rows else None
