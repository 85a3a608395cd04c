"""What operators said of inspections. An answer is never changed; a later one takes its place."""

import json
from collections import Counter
from collections.abc import Sequence

from dht.store.database import Database, distinct
from dht.store.images import Images
from dht.store.records import Answer, Outline, timestamp


class Answers:
    def __init__(self, db: Database, images: Images) -> None:
        self.db, self.images = db, images

    def add(
        self,
        number: int,
        label: str | None,
        operator: str | None = None,
        outlines: Sequence[Outline] = (),
        seen: int | None = None,
    ) -> list[Answer]:
        """All of the inspection's answers, up to this one; or none, if its image is not stored.

        `seen` is how many answers the operator knew of. If another has come since, and this one
        would undo it, this one is kept but does not count. Sending one twice then adds it once.
        """
        with self.db.transaction(sync=True):
            answers, drawn = self.of(number), list(outlines)
            unseen = [] if seen is None else answers[seen:]
            for known, each in enumerate(unseen, len(answers) - len(unseen) + 1):
                if (each.operator, each.label, each.outlines) == (operator, label, drawn):
                    return answers[:known]
            rival = standing(unseen)
            counts = not rival or (rival.label == label and rival.outlines in ([], drawn))
            answers.append(answer := Answer(timestamp(), operator, label, counts, drawn))
            if not self.images.pin(number, pinned=any(each.label for each in answers)):
                return []
            self.db.write(
                "INSERT INTO answers (inspection, time, operator, label, counts, annotations) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                *(number, answer.time, operator, label, counts),
                json.dumps(drawn) if drawn else None,
            )
            if counts:
                self.db.write(
                    "UPDATE inspections SET correction = ?, reviewed = ? WHERE id = ?",
                    *(label, answer.time, number),
                )
        return answers

    def of(self, number: int) -> list[Answer]:
        query = (
            "SELECT time, operator, label, counts, annotations FROM answers WHERE inspection = ? "
            "ORDER BY id"
        )
        return [
            Answer(time, operator, label, bool(counts), json.loads(drawn or "[]"))
            for time, operator, label, counts, drawn in self.db.rows(query, number)
        ]

    def last_by(self, operator: str, limit: int) -> list[int]:
        """The inspections that the operator answered last, the latest first."""
        query = "SELECT inspection FROM answers WHERE operator = ? ORDER BY id DESC LIMIT ?"
        rows = self.db.rows(query, operator, 5 * limit)
        return list(dict.fromkeys(row[0] for row in rows))[:limit]

    def labels(self) -> list[str]:
        """Those that some inspection has now, in the order of their first use."""
        query = (
            "SELECT value FROM (" + distinct("correction") + ") "
            "ORDER BY (SELECT MIN(id) FROM answers WHERE label = value)"
        )
        return [row[0] for row in self.db.rows(query)]

    def on_passes(self) -> Counter[tuple[str, str]]:
        """The passed parts that were checked, by the model's label and the operator's."""
        query = (
            "SELECT label, correction, COUNT(*) FROM inspections INDEXED BY by_correction "
            "WHERE correction IS NOT NULL AND decision = 'pass' GROUP BY 2, 1"
        )
        return Counter({(label, answer): count for label, answer, count in self.db.rows(query)})


def standing(answers: Sequence[Answer]) -> Answer | None:
    """The last one that counts."""
    return next((each for each in reversed(answers) if each.counts), None)
