"""What candidate models made of the images that the live ones judged."""

import json
from dataclasses import dataclass

from dht.core.result import Decision, Prediction
from dht.store.database import Database


@dataclass(frozen=True)
class ShadowResult:
    model: str
    decision: Decision
    label: str | None
    result: str  # the JSON that `dht predict --json` prints


@dataclass(frozen=True)
class Agreement:
    images: int
    other_decision: int
    would_pass: int  # images that the live model did not pass


class Shadows:
    def __init__(self, db: Database) -> None:
        self.db = db

    def add(self, number: int, model: str, result: Prediction) -> None:
        self.db.write(
            "REPLACE INTO shadow_results VALUES (?, ?, ?, ?, ?)",
            *(number, model, result.decision, result.label, json.dumps(result.to_dict())),
        )

    def queue(self, number: int) -> bool:
        """Sends an inspection to review. False if it was there already."""
        statement = "UPDATE inspections SET queued = 'shadow' WHERE id = ? AND queued IS NULL"
        return self.db.write(statement, number).rowcount > 0

    def of(self, number: int) -> list[ShadowResult]:
        query = (
            "SELECT model, decision, label, result FROM shadow_results WHERE inspection = ? "
            "AND model IN (SELECT model FROM releases WHERE role = 'shadow')"
        )
        return [ShadowResult(*row) for row in self.db.rows(query, number)]

    def agreement(self, model: str, last: int = 10_000) -> Agreement:
        query = (
            "SELECT COUNT(*), TOTAL(ours != decision), TOTAL(ours = 'pass' AND decision != ours) "
            "FROM (SELECT inspection AS id, decision AS ours FROM shadow_results WHERE model = ? "
            "ORDER BY inspection DESC LIMIT ?) JOIN inspections USING (id)"
        )
        return Agreement(*map(int, self.db.rows(query, model, last)[0]))
