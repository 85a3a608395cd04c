"""What operators said of inspections. An answer is never changed; a later one takes its place."""

from collections import Counter

from dht.store.database import Database
from dht.store.images import Images
from dht.store.records import Answer, timestamp


class Answers:
    def __init__(self, db: Database, images: Images) -> None:
        self.db, self.images = db, images

    def add(self, number: int, label: str | None, operator: str | None = None) -> list[Answer]:
        """All of the inspection's answers, this one last; or none, if its image is not stored."""
        with self.db.transaction(sync=True):
            answers = [*self.of(number), answer := Answer(timestamp(), operator, label)]
            if not self.images.pin(number, pinned=any(each.label for each in answers)):
                return []
            self.db.write(
                "INSERT INTO answers (inspection, time, operator, label) VALUES (?, ?, ?, ?)",
                *(number, answer.time, operator, label),
            )
            self.db.write(
                "UPDATE inspections SET correction = ?, reviewed = ? WHERE id = ?",
                *(label, answer.time, number),
            )
        return answers

    def of(self, number: int) -> list[Answer]:
        query = "SELECT time, operator, label FROM answers WHERE inspection = ? ORDER BY id"
        return [Answer(*row) for row in self.db.rows(query, number)]

    def labels(self) -> list[str]:
        """Those that some inspection has now, in the order of their first use."""
        query = (
            "SELECT label FROM answers GROUP BY label HAVING EXISTS "
            "(SELECT 1 FROM inspections WHERE correction = answers.label) ORDER BY MIN(id)"
        )
        return [row[0] for row in self.db.rows(query)]

    def on_passes(self) -> Counter[tuple[str, str]]:
        """The passed parts that were checked, by the model's label and the operator's."""
        query = (
            "SELECT label, correction, COUNT(*) FROM inspections INDEXED BY by_correction "
            "WHERE correction IS NOT NULL AND decision = 'pass' GROUP BY 2, 1"
        )
        return Counter({(label, answer): count for label, answer, count in self.db.rows(query)})
