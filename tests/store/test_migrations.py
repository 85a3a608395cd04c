"""The stored logs are what users have. They are never made again."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import FIXTURES
from station import GOOD, UNKNOWN, column

from dht import DHTError
from dht.store import migrations
from dht.store.corrections import corrections
from dht.store.history import Scope, Search
from dht.store.log import Log

DOCUMENTED = (
    "SELECT id, time, image, part, lot, station, model, decision, label, unfamiliar, result, "
    "queued, correction, reviewed FROM inspections"
)


def read(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


def contents(path):
    return read(path, DOCUMENTED), read(path, "SELECT * FROM images")


@pytest.fixture
def old(tmp_path):
    shutil.copy(FIXTURES / "log-1.sqlite", path := tmp_path / "old.sqlite")
    return path


def test_a_log_of_schema_1_opens_whole(old, log):
    before = contents(old)
    with closing(Log(old)) as upgraded:
        (awaiting,) = (each.to_dict() for each in upgraded.inspections.awaiting(0, 9))
        assert (awaiting["id"], awaiting["lot"], awaiting["anomaly_score"]) == (4, "lot 7", None)
        (answer,) = upgraded.answers.of(3)
        assert (answer.label, answer.time) == ("imprint", "2027-01-02T13:13:27.453+00:00")
        assert len(set(column(upgraded, "key"))) == 4 and upgraded.identity != log.identity
        assert upgraded.history.find(Search(Scope(lot="lot 7")), None, 9).total == sum(
            row[4] == "lot 7" for row in before[0]
        )
    assert contents(old) == before and len(before[0]) == 4 and len(before[1]) == 3
    schema = "SELECT sql FROM sqlite_master ORDER BY name"
    assert ["".join(sql.split()) for (sql,) in read(old, schema) if sql] == [
        "".join(sql.split()) for (sql,) in read(log.path, schema) if sql
    ]
    assert not list(old.parent.glob("*upgrade*"))


def test_a_log_of_schema_2_opens_whole(tmp_path):
    shutil.copy(FIXTURES / "log-2.sqlite", path := tmp_path / "stored.sqlite")
    before = contents(path)
    with closing(Log(path)) as log:
        assert [(each.id, each.product) for each in log.inspections.awaiting(0, 9)] == [
            (4, "plate")
        ]
        assert [(each.operator, each.label) for each in log.answers.of(3)] == [
            ("early shift", "dent"),
            ("late shift", "imprint"),
        ]
        assert [(each.sink, each.count) for each in log.deliveries.backlogs()] == [("webhook", 1)]
        assert (log.images.get(3).content, log.events.count("missed")) == (UNKNOWN, 1)
        assert all(each.counts for each in log.answers.of(3))
        assert sum(log.history.decisions(Scope()).values()) == len(before[0])
        assert log.history.find(Search(label="imprint"), None, 9).inspections[0].id == 3
    assert contents(path) == before


def test_a_log_of_schema_3_opens_whole(tmp_path):
    shutil.copy(FIXTURES / "log-3.sqlite", path := tmp_path / "stored.sqlite")
    before = contents(path)
    with closing(Log(path)) as log:
        assert [each.tags.part for each in log.inspections.awaiting(0, 9)] == ["A3"]
        assert [each.tags.view for each in log.inspections.of_cycle("c1")] == ["top", "side"]
        box = {"kind": "box", "points": [[18, 18], [78, 78]]}
        assert [(a.operator, a.label, a.counts, a.outlines) for a in log.answers.of(3)] == [
            ("early shift", "imprint", True, [box]),
            ("late shift", "dent", False, []),
        ]
        assert log.classes.of("plate") == ["good", "stain", "imprint", "dent"]
        assert (log.good_parts.content(1), log.images.get(3).content) == (GOOD, UNKNOWN)
        assert [(each.sink, each.count) for each in log.deliveries.backlogs()] == [("webhook", 1)]
        assert log.history.decisions(Scope()) == {"pass": 0, "reject": 1, "review": 2, "error": 0}
        assert log.history.find(Search(label="imprint"), None, 9).inspections[0].id == 3
        assert (log.releases.last().product, log.events.count("missed")) == ("plate", 1)
    assert contents(path) == before


def test_what_an_older_release_still_writes_is_counted(tmp_path):
    shutil.copy(FIXTURES / "log-2.sqlite", path := tmp_path / "stored.sqlite")
    with closing(sqlite3.connect(path)) as older, closing(Log(path)) as log:
        with older:
            older.execute("INSERT INTO answers (inspection, time, label) VALUES (4, '2027', 'pit')")
            older.execute("UPDATE inspections SET correction = 'pit' WHERE id = 4")
        assert ("pit", 1) in log.history.by_label(Scope()) and log.answers.of(4)[0].counts


def test_retraining_leaves_an_older_log_as_it_is(old):
    before = old.read_bytes()
    (sample,) = corrections(old)
    assert (sample.label, sample.path.read_bytes()) == ("imprint", UNKNOWN)
    assert old.read_bytes() == before


def test_a_kill_during_the_upgrade_leaves_the_log_and_a_copy(old):
    before, copy = contents(old), old.with_name("old.sqlite.before-upgrade")
    script = """
import os, pathlib, sys
from dht.store import database, migrations
apply = migrations.apply
def die(db, schema):
    db.execute("PRAGMA cache_size = 1")  # so that the half-done work reaches the disk
    apply(db, schema)
    os._exit(9)
migrations.apply = die
database.Database(pathlib.Path(sys.argv[1]))
"""
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == 9
    for path in (old, copy):
        assert (contents(path), read(path, "PRAGMA user_version")) == (before, [(1,)])
    Log(old).close()
    assert (contents(old), read(old, "PRAGMA user_version")) == (before, [(migrations.SCHEMA,)])
    assert not copy.exists()


def test_without_room_for_the_copy_nothing_is_upgraded(old, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(migrations, "copy_log", full)
    with pytest.raises(DHTError, match="disk is full"):
        Log(old)
    assert read(old, "PRAGMA user_version") == [(1,)]


@pytest.mark.parametrize("name", ["old.sqlite", "new.sqlite"])
def test_several_may_open_a_log_at_once(old, name):
    def identity(_):
        with closing(Log(old.with_name(name))) as log:
            return log.identity, len(column(log, "id", "answers"))

    with ThreadPoolExecutor(6) as pool:
        ((_, answers),) = set(pool.map(identity, range(6)))
    assert answers == (name == "old.sqlite")


def test_an_older_release_that_still_runs_can_write_nothing_that_would_be_lost(old):
    with closing(sqlite3.connect(old)) as older:
        older.execute("SELECT * FROM inspections").fetchall()
        Log(old).close()
        for statement in (
            f"INSERT INTO inspections VALUES (NULL{', 0' * 13})",
            "UPDATE images SET kept = 1",  # its first step in saving a label
        ):
            with pytest.raises(sqlite3.OperationalError, match="column"):
                older.execute(statement)
