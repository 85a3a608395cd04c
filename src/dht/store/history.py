"""Searches of the log, and its figures over time. None reads a long row that it does not return."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from dht.core.result import DECISIONS, Decision
from dht.store.database import Database, distinct
from dht.store.inspections import AWAITING, OF_PRODUCT, Inspections
from dht.store.records import Inspection

QUARTER, DAY = 900, 86_400  # seconds
STEPS = (60, 300, QUARTER, 3600, 4 * 3600, DAY, 7 * DAY)
MOST_STEPS = 120
FEW = 20_000  # images; up to here they are counted one by one, and steps can be under a quarter
MOST_COUNTED = 10_000  # matches of a search that the tallies cannot count
BATCH = 200  # rows
MONDAY = 4 * DAY  # the first one, since 1970 began on a Thursday
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
END = 2**37  # seconds since 1970; later than any row

Review = Literal["awaiting", "answered", "changed"]
REVIEWS: dict[Review, str] = {
    "awaiting": AWAITING,
    "answered": "reviewed IS NOT NULL",
    "changed": "correction != label",
}


@dataclass(frozen=True)
class Scope:
    """A stretch of production. Times are seconds since 1970, and `end` is left out."""

    start: int = 0
    end: int = END
    product: str | None = None
    station: str | None = None
    lot: str | None = None


@dataclass(frozen=True)
class Search:
    scope: Scope = Scope()
    text: str | None = None
    decision: Decision | None = None
    label: str | None = None  # the last answer's, or else the model's
    review: Review | None = None


@dataclass(frozen=True)
class Found:
    inspections: list[Inspection]  # the newest first
    total: int
    is_at_least: bool  # there are more, which were not counted


@dataclass(frozen=True)
class Step:
    start: int
    decisions: dict[Decision, int]  # of parts


@dataclass(frozen=True)
class Values:
    """What there is to search by."""

    products: list[str]
    stations: list[str]
    labels: list[str]


def time_of(seconds: int) -> str:
    return (EPOCH + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


class _Conditions:
    """Builds a WHERE clause. `?1` in a condition is the value that comes with it."""

    def __init__(self, scope: Scope) -> None:
        self.parts, self.values = ["1"], list[object]()
        self.add_given(OF_PRODUCT, scope.product)
        self.add_given("station = ?1", scope.station)
        self.add_given("lot = ?1", scope.lot)

    def mark(self, value: object) -> str:
        self.values.append(value)
        return f"?{len(self.values)}"

    def add_given(self, condition: str, value: object) -> None:
        if value is not None:
            self.parts.append(condition.replace("?1", self.mark(value)))

    def __str__(self) -> str:
        return " AND ".join(f"({part})" for part in self.parts)


class History:
    def __init__(self, db: Database, inspections: Inspections) -> None:
        self.db, self.inspections = db, inspections

    def warm(self) -> None:
        """Reads the searches' index into the system's cache, so that the first need not."""
        self.db.scan("SELECT COUNT(time) FROM inspections INDEXED BY by_time WHERE time >= ''")

    def find(self, search: Search, before: int | None, limit: int) -> Found:
        """The matches that come after the inspection `before`, and the count of all."""
        if search.text or search.review:
            numbers = self._numbers(search, None, MOST_COUNTED + 1)
            total, is_at_least = min(len(numbers), MOST_COUNTED), len(numbers) > MOST_COUNTED
            if before is not None:
                numbers = self._numbers(search, before, limit)
        else:
            (total, scope), is_at_least = self._extent(search), False
            numbers = self._numbers(replace(search, scope=scope), before, limit) if total else []
        return Found(self.inspections.several(numbers[:limit]), total, is_at_least)

    def all(self, search: Search, *, with_image: bool = False) -> Iterator[list[Inspection]]:
        """Every match, the newest first, in small batches."""
        before = None
        while numbers := self._numbers(search, before, 100 * BATCH):
            for first in range(0, len(numbers), BATCH):
                batch = numbers[first : first + BATCH]
                if with_image:
                    batch = list(filter(self.inspections.images.stored(batch).__contains__, batch))
                yield self.inspections.several(batch)
            before = numbers[-1]

    def _numbers(self, search: Search, before: int | None, limit: int) -> list[int]:
        where, index = _Conditions(search.scope), "INDEXED BY by_time"
        where.add_given("time >= ?1", time_of(search.scope.start))
        where.add_given("time < ?1", time_of(search.scope.end))
        where.add_given("decision = ?1", search.decision)
        where.add_given("coalesce(correction, label) = ?1", search.label)
        where.add_given("(time, id) < ((SELECT time FROM inspections WHERE id = ?1), ?1)", before)
        if search.review:
            where.parts.append(REVIEWS[search.review])
        if text := search.text:
            if re.fullmatch(r"#[0-9]{1,18}", text):
                where.add_given("id = ?1 OR part = '#' || ?1", int(text[1:]))
                index = ""
            elif self.db.rows("SELECT 1 FROM inspections WHERE key = ?", text):
                where.add_given("key = ?1", text)
                index = ""
            elif self.db.rows("SELECT 1 FROM inspections WHERE part = ? LIMIT 1", text):
                where.add_given("part = ?1", text)
            else:
                like = (f"{name} LIKE ?1 ESCAPE '!'" for name in ("part", "lot", "image"))
                where.add_given(" OR ".join(like), "%" + re.sub("([%_!])", r"!\1", text) + "%")
        query = f"SELECT id FROM inspections {index} WHERE {where} ORDER BY time DESC, id DESC"
        return [row[0] for row in self.db.scan(f"{query} LIMIT {limit:d}", *where.values)]

    def _tallies(self, scope: Scope, where: _Conditions, *, by_row: bool = False) -> str:
        """A table of `seconds` and the tallies' columns. The tallies serve for the scope's whole
        quarters, and the rows themselves for its ends."""
        columns = "decision, class, product, station, lot, outranked, images"
        first = min(math.ceil(scope.start / QUARTER) * QUARTER, scope.end)
        last = max(scope.end // QUARTER * QUARTER, first)
        spans = [(scope.start, scope.end)] if by_row else [(scope.start, first), (last, scope.end)]
        # The plus keeps SQLite from going by that column's index, when the time's is far better.
        unindexed = re.sub(r"(\w+)", r"+\1 AS \1", columns)
        tables = [
            f"SELECT strftime('%s', time) + 0 AS seconds, {unindexed} FROM tallied "
            f"WHERE time >= {where.mark(time_of(start))} AND time < {where.mark(time_of(end))}"
            for start, end in spans
        ]
        if not by_row:
            tables.append(
                f"SELECT quarter * {QUARTER}, {columns} FROM tallies WHERE images "
                f"AND quarter >= {first // QUARTER:d} AND quarter < {last // QUARTER:d}"
            )
        return f"({' UNION ALL '.join(tables)}) WHERE {where}"

    def _extent(self, search: Search) -> tuple[int, Scope]:
        """How many images match, and the scope cut down to the quarters that hold them."""
        where = _Conditions(scope := search.scope)
        where.add_given("decision = ?1", search.decision)
        where.add_given("class = ?1", search.label)
        query = f"SELECT SUM(images), MIN(seconds), MAX(seconds) FROM {self._tallies(scope, where)}"
        images, first, last = self.db.scan(query, *where.values)[0]
        if not images:
            return 0, scope
        return images, replace(scope, start=first, end=min(last + QUARTER, scope.end))

    def decisions(self, scope: Scope) -> dict[Decision, int]:
        """Of parts: one that was seen in several views has the worst of them."""
        where = _Conditions(scope)
        query = f"SELECT {_BY_DECISION} FROM {self._tallies(scope, where)} AND NOT outranked"
        return dict(zip(DECISIONS, map(int, self.db.scan(query, *where.values)[0]), strict=True))

    def over_time(self, scope: Scope, offset: int) -> tuple[int, list[Step]]:
        """The length of a step, and those that have parts. Days begin `offset` seconds before
        they do in UTC."""
        images, scope = self._extent(Search(scope))
        if not images:
            return QUARTER, []
        steps = [step for step in STEPS if step >= QUARTER or images <= FEW]
        span = scope.end - scope.start
        step = next((step for step in steps if span <= step * MOST_STEPS), steps[-1])
        where, shift = _Conditions(scope), offset + 7 * DAY - MONDAY
        query = (
            f"SELECT (seconds + {shift:d}) / {step} * {step} - {shift:d}, {_BY_DECISION} "
            f"FROM {self._tallies(scope, where, by_row=step < QUARTER)} AND NOT outranked "
            "GROUP BY 1 ORDER BY 1"
        )
        return step, [
            Step(start, dict(zip(DECISIONS, map(int, counts), strict=True)))
            for start, *counts in self.db.scan(query, *where.values)
        ]

    def by_label(self, scope: Scope) -> list[tuple[str, int]]:
        """Images by their last answer's label or else the model's, the most common first."""
        where = _Conditions(scope)
        query = (
            f"SELECT class, SUM(images) FROM {self._tallies(scope, where)} AND class != '' "
            "GROUP BY 1 ORDER BY 2 DESC, 1"
        )
        return [(label, images) for label, images in self.db.scan(query, *where.values)]

    def products(self) -> list[str]:
        """A view with a model of its own, logged as PRODUCT/VIEW, is part of its product."""
        return sorted({name.partition("/")[0] for name in self._distinct("product")})

    def values(self) -> Values:
        labels = {*self._distinct("label"), *self._distinct("correction")}
        return Values(self.products(), self._distinct("station"), sorted(labels))

    def _distinct(self, column: str) -> list[str]:
        return [row[0] for row in self.db.rows(distinct(column)) if row[0]]


_BY_DECISION = ", ".join(f"TOTAL(images * (decision = '{name}'))" for name in DECISIONS)
