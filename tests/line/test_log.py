import shutil
import sqlite3
from contextlib import closing

import pytest
from helpers import FIXTURES, encoded, picture, stranger

from dht import DHTError
from dht.line import summary
from dht.store.log import Log, Tags, corrections


@pytest.fixture
def record(model, log):
    def record(image, times=1):
        result = model.predict_one(image)
        return [log.record(model, result, encoded(image), Tags()) for _ in range(times)]

    return record


def test_retention_never_drops_what_awaits_review_or_was_corrected(log, record):
    log.keep_bytes = 3.5 * len(encoded(picture("pit", 700)))
    awaiting, corrected = *record(stranger()), *record(picture("pit", 700))
    log.correct(corrected, "scratch")
    rejects = record(picture("pit", 700), 20)
    assert [row["id"] for row in log.rows("SELECT id FROM images")] == [
        awaiting,
        corrected,
        *rejects[-3:],
    ]
    assert log.rows("SELECT COUNT(*) FROM inspections")[0][0] == 22


def test_a_share_of_passed_parts_is_queued_and_escapes_are_counted(model, log, record):
    log.sample = 0.2
    record(picture("good", 700), 1000)
    queued = summary.queue(log, 0, 1000)
    assert 130 < len(queued) < 270 and {entry["queued"] for entry in queued} == {"sample"}
    log.correct(queued[0]["id"], "pit")
    log.correct(queued[1]["id"], "good")
    figures = summary.summary(log, model)
    assert (figures["yield"], figures["passes_checked"], figures["escapes_found"]) == (1, 2, 1)
    assert [sample.label for sample in corrections(log.path)] == [
        "good"
    ]  # one picture; its last label


def test_drift_raises_an_alert(model, log, record):
    for _ in range(40):
        record(picture("good", 700), 9)
        record(picture("pit", 700))
    assert summary.summary(log, model)["alerts"] == []
    record(picture("pit", 700), 80)
    assert "'pit' went from 10% to 46% of the images." in summary.summary(log, model)["alerts"]
    record(stranger(), 30)
    assert summary.summary(log, model)["alerts"][0].startswith(
        "15% of the last 200 images are unlike"
    )


def test_a_log_of_schema_1_opens_whole(tmp_path):
    """The fixture is what users have stored. It is never made again."""
    path = shutil.copy(FIXTURES / "log-1.sqlite", tmp_path)
    with closing(Log(tmp_path / "log-1.sqlite")) as log:
        assert [(entry["id"], entry["lot"]) for entry in summary.queue(log, 0, 9)] == [(4, "lot 7")]
    (sample,) = corrections(type(tmp_path)(path))
    assert (sample.label, sample.path.read_bytes()) == (
        "imprint",
        (FIXTURES / "unknown.png").read_bytes(),
    )


def test_foreign_and_newer_logs_are_left_alone(log, tmp_path):
    log.rows("PRAGMA user_version = 2")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    for name, cause in (
        ("log.sqlite", "newer"),
        ("other.db", "another program"),
        ("notes.txt", "not a database"),
    ):
        with pytest.raises(DHTError, match=cause):
            Log(tmp_path / name)
