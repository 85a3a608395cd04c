"""One row for each image that was judged."""

import json
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields

from dht.core.result import Decision
from dht.store.database import Database
from dht.store.good_parts import GoodParts
from dht.store.images import Images
from dht.store.records import Inspection, Judgement, Queued, Tags, timestamp

AWAITING = "queued IS NOT NULL AND reviewed IS NULL"
# The product ?1, with those of its views that have a model of their own, as PRODUCT/VIEW.
OF_PRODUCT = "(product = ?1 OR product >= ?1 || '/' AND product < ?1 || '0')"


@dataclass(frozen=True)
class Tally:
    """Counts over a run of one model's inspections."""

    total: int
    unfamiliar: int
    decisions: Counter[Decision]
    labels: Counter[str | None]


class Inspections:
    def __init__(self, db: Database, images: Images, good_parts: GoodParts) -> None:
        self.db, self.images, self.good_parts = db, images, good_parts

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
            self.good_parts.offer(number, judgement)
        return Inspection(number, tags=judgement.tags, correction=None, **row)  # type: ignore[arg-type]

    def _select(self, where: str, *values: object) -> list[Inspection]:
        return [
            Inspection(
                *(row[name] for name in ("id", "key", "time", "product", "model")),
                provisional=None if row["provisional"] is None else bool(row["provisional"]),
                tags=Tags(*(row[field.name] for field in fields(Tags))),
                **{name: row[name] for name in ("decision", "result", "queued", "correction")},
                reviewed=row["reviewed"],
            )  # type: ignore[misc]
            for row in self.db.rows(f"SELECT * FROM inspections WHERE {where}", *values)
        ]

    def get(self, number: int) -> Inspection | None:
        return next(iter(self._select("id = ?", number)), None)

    def with_key(self, key: str) -> Inspection | None:
        return next(iter(self._select("key = ?", key)), None)

    def several(self, numbers: Sequence[int]) -> list[Inspection]:
        """In the order given."""
        where = f"id IN ({', '.join('?' * len(numbers))})"
        found = {each.id: each for each in self._select(where, *numbers)}
        return [found[number] for number in numbers if number in found]

    def of_cycle(self, cycle: str) -> list[Inspection]:
        """The views of one part."""
        return self._select("cycle = ? ORDER BY id LIMIT 100", cycle)

    def latest(self, model: str, limit: int) -> list[Inspection]:
        return self._select("model = ? ORDER BY id DESC LIMIT ?", model, limit)

    def awaiting(self, after: int, limit: int) -> list[Inspection]:
        return self._select(f"{AWAITING} AND id > ? ORDER BY id LIMIT ?", after, limit)

    def count_awaiting(self, product: str | None = None) -> int:
        query = (
            f"SELECT COUNT(*) FROM inspections INDEXED BY awaiting WHERE {AWAITING} "
            f"AND (?1 IS NULL OR {OF_PRODUCT})"
        )
        return int(self.db.rows(query, product)[0][0])

    def count_corrected(self) -> int:
        return int(self.db.rows("SELECT COUNT(*) FROM inspections WHERE correction NOT NULL")[0][0])

    def corrected(self) -> list[Inspection]:
        """Those whose last answer is a label, in the order of those answers."""
        last = "(SELECT MAX(id) FROM answers WHERE inspection = inspections.id AND counts)"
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
