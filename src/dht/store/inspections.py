"""One row for each image that was judged."""

import json
import secrets
from collections import Counter
from dataclasses import asdict, dataclass, fields

from dht.core.result import Decision
from dht.store.database import Database
from dht.store.images import Images
from dht.store.records import Inspection, Judgement, Queued, Tags, timestamp

AWAITING = "queued IS NOT NULL AND reviewed IS NULL"


@dataclass(frozen=True)
class Tally:
    """Counts over a run of one model's inspections."""

    total: int
    unfamiliar: int
    decisions: Counter[Decision]
    labels: Counter[str | None]


class Inspections:
    def __init__(self, db: Database, images: Images) -> None:
        self.db, self.images = db, images

    def add(self, judgement: Judgement, queued: Queued | None) -> Inspection:
        """Keeps the image of a part that was rejected or is to be looked at."""
        result, image = judgement.result, judgement.image
        row = {
            "key": secrets.token_hex(16),
            "time": timestamp(),
            "product": judgement.product,
            "model": judgement.model,
            "provisional": judgement.provisional,
            "decision": result.decision,
            "result": json.dumps(result.to_dict()),
            "queued": queued,
        }
        to_search = {"image": result.image, "label": result.label} | asdict(judgement.tags)
        columns = row | to_search | {"unfamiliar": judgement.unfamiliar}
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        with self.db.transaction():
            statement = f"INSERT INTO inspections ({names}) VALUES ({marks})"
            number = self.db.write(statement, *columns.values()).lastrowid
            assert number is not None
            if image and (queued or result.decision == "reject"):
                self.images.add(number, image, pinned=bool(queued))
        return Inspection(number, tags=judgement.tags, correction=None, **row)  # type: ignore[arg-type]

    def _select(self, where: str, *values: object) -> list[Inspection]:
        return [
            Inspection(
                *(row[name] for name in ("id", "key", "time", "product", "model")),
                provisional=None if row["provisional"] is None else bool(row["provisional"]),
                tags=Tags(*(row[field.name] for field in fields(Tags))),
                **{name: row[name] for name in ("decision", "result", "queued", "correction")},
            )  # type: ignore[misc]
            for row in self.db.rows(f"SELECT * FROM inspections WHERE {where}", *values)
        ]

    def get(self, number: int) -> Inspection | None:
        return next(iter(self._select("id = ?", number)), None)

    def latest(self, model: str, limit: int) -> list[Inspection]:
        return self._select("model = ? ORDER BY id DESC LIMIT ?", model, limit)

    def awaiting(self, after: int, limit: int) -> list[Inspection]:
        return self._select(f"{AWAITING} AND id > ? ORDER BY id LIMIT ?", after, limit)

    def count_awaiting(self) -> int:
        return int(self.db.rows(f"SELECT COUNT(*) FROM inspections WHERE {AWAITING}")[0][0])

    def count_corrected(self) -> int:
        return int(self.db.rows("SELECT COUNT(*) FROM inspections WHERE correction NOT NULL")[0][0])

    def corrected(self) -> list[Inspection]:
        """Those whose last answer is a label, in the order of those answers."""
        last = "(SELECT MAX(id) FROM answers WHERE inspection = inspections.id)"
        return self._select(f"correction IS NOT NULL ORDER BY {last}")

    def tallies(self, model: str, last: int, first: int) -> tuple[Tally, Tally]:
        """Of a model's last inspections, and of its first ones that came before those."""
        ours = "SELECT id, decision, label, unfamiliar FROM inspections WHERE model = ?"
        recent = self.db.rows(f"{ours} ORDER BY id DESC LIMIT ?", model, last)
        start = recent[-1]["id"] if recent else 0
        earlier = self.db.rows(f"{ours} AND id < ? ORDER BY id LIMIT ?", model, start, first)
        now, then = (
            Tally(
                len(rows),
                sum(row["unfamiliar"] for row in rows),
                Counter(row["decision"] for row in rows),
                Counter(row["label"] for row in rows),
            )
            for rows in (recent, earlier)
        )
        return now, then
