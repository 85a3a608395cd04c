import random
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest
from station import GOOD, STAIN, UNKNOWN, column, inspect

from dht.core.result import DECISIONS
from dht.store import history, queue
from dht.store.history import Scope, Search, time_of
from dht.store.log import Log

START = 1_800_000_000
SEVERITY = ["pass", "review", "reject", "error"]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """600 random rows over three days, of which some were then corrected or deleted."""
    rng = random.Random(0)
    with closing(Log(tmp_path_factory.mktemp("busy") / "log.sqlite")) as log:
        for number in range(600):
            log.db.write(
                "INSERT INTO inspections (time, model, unfamiliar, result, decision, label, "
                "product, station, lot, part, cycle) VALUES (?, '', 0, '{}', ?, ?, ?, ?, ?, ?, ?)",
                *(time_of(START + rng.randrange(3 * 86_400)), rng.choice(DECISIONS)),
                *map(rng.choice, (["pit", "dent", None], ["a", "a/top", "ab"], ["1", None], "xy")),
                *(f"P_{number}", f"c{number // 3}" if number < 300 else None),
            )
        log.db.write("UPDATE inspections SET correction = 'burr', reviewed = time WHERE id % 7 = 0")
        log.db.write("DELETE FROM inspections WHERE id > 590")
        yield log


def seconds(row):
    return datetime.fromisoformat(row["time"]).timestamp()


@pytest.mark.parametrize("seed", range(12))
def test_searches_and_figures_agree_with_counting_by_hand(busy, seed, monkeypatch):
    rng, every = random.Random(seed), busy.db.rows("SELECT * FROM inspections ORDER BY time, id")
    monkeypatch.setattr(history, "BATCH", 1)
    start = int(seconds(rng.choice(every[:300])))
    end = start + [500, 7000, 40_000, 300_000][seed % 4]
    scope = Scope(start, end, *(rng.choice([None, None, each]) for each in "a1x"))
    label = rng.choice([None, "burr", "pit"])
    rows = [
        row
        for row in every
        if start <= seconds(row) < end
        and scope.product in (None, row["product"].partition("/")[0])
        and scope.station in (None, row["station"])
        and scope.lot in (None, row["lot"])
    ]
    classes = {row["id"]: row["correction"] or row["label"] for row in rows}
    wanted = [row["id"] for row in reversed(rows) if label in (None, classes[row["id"]])]
    found = busy.history.find(search := Search(scope, label=label), None, 3)
    assert (found.total, [each.id for each in found.inspections]) == (len(wanted), wanted[:3])
    assert [each.id for batch in busy.history.all(search) for each in batch] == wanted
    assert dict(busy.history.by_label(scope)) == Counter(filter(None, classes.values()))

    ranked = sorted(every, key=lambda row: (SEVERITY.index(row["decision"]), -row["id"]))
    worst = set({row["cycle"] or row["id"]: row["id"] for row in ranked}.values())
    parts = [row for row in rows if row["id"] in worst]
    assert +Counter(busy.history.decisions(scope)) == Counter(row["decision"] for row in parts)
    length, steps = busy.history.over_time(scope, offset := 19_800)
    assert Counter(
        {(s.start, d): n for s in steps for d, n in s.decisions.items() if n}
    ) == Counter(
        ((seconds(row) + offset) // length * length - offset, row["decision"]) for row in parts
    )


def test_text_finds_the_exact_part_or_else_any_piece_of_a_name(busy, monkeypatch):
    def found(text):
        return sorted(
            each.id for each in busy.history.find(Search(text=text), None, 99).inspections
        )

    assert (found("P_58"), found("#59"), found("p_58")) == ([59], [59], [59, *range(581, 591)])
    assert found("%") == found("P__") == found("' OR 1 --") == []
    monkeypatch.setattr(history, "MOST_COUNTED", 100)
    many = busy.history.find(Search(text="p"), None, 5)
    assert (many.total, many.is_at_least) == (100, True)
    assert busy.history.values() == history.Values(["a", "ab"], ["1"], ["burr", "dent", "pit"])


def test_pages_never_share_a_part_and_a_lapsed_claim_is_free(log, inspector, monkeypatch):
    inspect(inspector, UNKNOWN, times=2, cycle="two views")
    inspect(inspector, UNKNOWN, times=2)
    assert log.queue.take("one", "early shift", None) == [1, 2, 3]
    with closing(Log(log.path)) as restarted:
        assert [restarted.queue.take(page, None, None) for page in "abc"] == [[4], [3], []]
    assert log.queue.hold("c", None, 1) == "early shift"
    monkeypatch.setattr(queue, "LEASE", -1)
    assert log.queue.hold("one", "early shift", 1) is None
    assert log.queue.take("c", None, None, later=[1]) == [2, 1]
    assert log.queue.take("d", None, "another product") == []


def test_an_answer_undoes_none_that_was_not_seen(log, inspector):
    number = inspect(inspector, UNKNOWN).id
    for label, operator in (
        ("dent", "a"),
        ("dent", "b"),
        ("burr", "c"),
        ("burr", "c"),
        (None, "d"),
    ):
        log.answers.add(number, label, operator, seen=0)
    assert [each.counts for each in log.answers.of(number)] == [True, True, False, False]
    assert column(log, "correction") == ["dent"]
    log.answers.add(number, "burr", "c", seen=4)
    log.answers.add(number, "dent", "a", seen=0)  # the first one again, which was long on its way
    assert column(log, "correction") == ["burr"] and len(log.answers.of(number)) == 5


def test_a_passed_part_that_is_disputed_is_no_longer_the_good_one(log, inspector):
    inspector.sample = 1
    first, second, doubtful = (inspect(inspector, each) for each in (GOOD, GOOD, STAIN))
    assert log.good_parts.beside(doubtful, "good") == first.id
    log.answers.add(first.id, "stain")
    assert log.good_parts.beside(doubtful, "good") is None
    log.answers.add(second.id, "good")
    assert log.good_parts.beside(doubtful, "good") == second.id
    assert log.good_parts.beside(inspect(inspector, STAIN, view="side"), "good") is None


def test_a_restart_and_a_shadow_are_no_change_of_model(log, tmp_path):
    for product, model, role in zip(
        "aabaaa", "xxyzyx", [*["live"] * 3, "shadow", "live", "live"], strict=True
    ):
        log.releases.add(product, model, tmp_path, role)
    assert [each.model for each in log.releases.changes("", "9")] == ["y", "x"]
    assert log.releases.changes("", "9", "b") == []


def test_no_search_goes_by_an_index_that_leads_to_every_long_row(busy, monkeypatch):
    plans, scan = [], busy.db.scan

    def explained(query, *values):
        plans.extend(row["detail"] for row in scan(f"EXPLAIN QUERY PLAN {query}", *values))
        return scan(query, *values)

    monkeypatch.setattr(busy.db, "scan", explained)
    for scope in (Scope(), Scope(product="a"), Scope(station="1"), Scope(lot="x")):
        busy.history.find(Search(scope, decision="pass", label="dent"), None, 5)
        busy.history.over_time(scope, 0)
        busy.history.by_label(scope)
    reads = [plan for plan in plans if " inspections" in plan]
    assert reads and all("COVERING INDEX by_time" in plan for plan in reads)
