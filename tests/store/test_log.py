import shutil
import sqlite3
from contextlib import closing

import pytest
from station import GOOD, STAIN, UNKNOWN, column, inspect

from dht import DHTError
from dht.store import database
from dht.store.corrections import corrections, model_in_service
from dht.store.log import Log


def test_retention_never_drops_what_awaits_review_or_was_ever_labelled(log, inspector):
    log.images.keep_bytes = 3.5 * len(STAIN)
    awaiting, labelled, set_aside = (
        inspect(inspector, each).id for each in (UNKNOWN, STAIN, STAIN)
    )
    log.answers.add(labelled, "scratch")
    log.answers.add(labelled, None)
    log.answers.add(set_aside, None)
    inspect(inspector, STAIN, times=20)
    assert column(log, "id", "images") == [awaiting, labelled, 21, 22, 23]
    assert len(column(log, "id")) == 23


def test_every_answer_is_kept_and_the_last_one_counts(log, inspector):
    number = inspect(inspector, UNKNOWN).id
    for label, operator in (("burr", "early shift"), (None, None), ("dent", "late shift")):
        answers = log.answers.add(number, label, operator)
        assert column(log, "correction") == [label]
        assert [sample.label for sample in corrections(log.path)] == [label] * bool(label)
    assert [(each.label, each.operator) for each in answers] == [
        ("burr", "early shift"),
        (None, None),
        ("dent", "late shift"),
    ]
    assert answers == log.answers.of(number) and column(log, "reviewed") == [answers[-1].time]
    assert log.answers.labels() == ["dent"]


def test_a_picture_seen_twice_is_one_sample_with_the_later_answer(log, inspector, product):
    first, second = (inspect(inspector, UNKNOWN, part="A", lot="7").id for _ in range(2))
    log.answers.add(second, "dent")
    log.answers.add(first, "anomaly")
    (sample,) = corrections(log.path)
    assert (sample.label, sample.path.read_bytes(), sample.split) == ("anomaly", UNKNOWN, "train")
    assert model_in_service(log.path) == product.path


def test_one_products_answers_do_not_train_anothers_model(log, inspector, product, cli, tmp_path):
    plate, lid = inspect(inspector, UNKNOWN).id, inspect(inspector, STAIN).id
    log.db.write("UPDATE inspections SET product = 'lid' WHERE id = ?", lid)
    log.releases.add("lid", "0", tmp_path / "lid.dht")
    log.answers.add(lid, "good")
    assert corrections(log.path, [product.name]) == []
    with pytest.raises(DHTError, match="several products"):
        corrections(log.path)
    log.answers.add(plate, "dent")
    assert [each.label for each in corrections(log.path, [product.name])] == ["dent"]
    assert len(corrections(log.path, [product.name, "lid"])) == 2
    assert model_in_service(log.path, [product.name]) == product.path
    words = "train", tmp_path, "--corrections", log.path
    assert "several products: 'lid', " in cli(*words).err
    assert "no product 'lit'" in cli(*words, "--product", "lit").err


def test_a_log_restored_from_a_backup_repeats_no_key(log, inspector, tmp_path):
    inspect(inspector, GOOD)
    with closing(Log(log.path)):  # closing it fills the one file, though another has it open
        pass
    shutil.copy(log.path, tmp_path / "backup.sqlite")
    ours = inspect(inspector, GOOD)
    with closing(Log(tmp_path / "backup.sqlite")) as inspector.log:
        theirs = inspect(inspector, GOOD)
    assert theirs.id == ours.id == 2 and theirs.key != ours.key


def test_a_full_disk_fails_the_check_until_there_is_room(log, inspector, monkeypatch):
    log.db.check()
    pages = log.db.rows("PRAGMA page_count")[0][0]
    log.db.write(f"PRAGMA max_page_count = {pages}")
    with pytest.raises(DHTError, match="full"):
        inspect(inspector, UNKNOWN + bytes(500_000))
    with pytest.raises(DHTError, match="full"):
        log.db.check()
    assert "full" in inspector.troubles()[0] and not column(log, "id")
    log.db.write(f"PRAGMA max_page_count = {pages + 1000}")
    log.db.check()
    assert inspector.troubles() == []
    monkeypatch.setattr(database, "LEAST_FREE", 10**18)
    with pytest.raises(DHTError, match="disk of the log"):
        log.db.check()


def test_nothing_is_written_to_a_log_that_was_moved_away(log, inspector, tmp_path):
    log.path.rename(tmp_path / "away")
    with pytest.raises(DHTError, match="moved or deleted"):
        inspect(inspector, GOOD)
    (tmp_path / "away").rename(log.path)
    assert inspect(inspector, GOOD).id == 1


def test_foreign_and_newer_logs_are_left_alone(log, tmp_path):
    log.db.write("PRAGMA user_version = 99")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    causes = {"log.sqlite": "newer", "other.db": "another program", "notes.txt": "not a database"}
    for name, cause in causes.items():
        for use in (Log, corrections):
            with pytest.raises(DHTError, match=cause):
                use(tmp_path / name)
    assert (tmp_path / "notes.txt").read_text() == "not a database " * 20


@pytest.mark.parametrize(
    "name", ["key", "time", "product", "part", "lot", "station", "cycle", "decision", "label"]
)
def test_a_search_reads_no_more_than_it_finds(log, name):
    query = f"EXPLAIN QUERY PLAN SELECT * FROM inspections WHERE {name} = ? ORDER BY id DESC"
    (step,) = log.db.rows(query, "x")
    assert f"USING INDEX by_{name}" in step["detail"]
