import json
import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import cv2
import pytest
from helpers import command, until
from station import GOOD, MODEL, STAIN, bitmap, column

from dht import DHTError
from dht.line.sources import folder as source
from dht.line.summary import summary
from dht.store.files import FileAccount, Stamp
from dht.store.log import Log


def test_a_line_is_what_predict_prints(start, folder, product):
    (folder / "a.png").write_bytes(STAIN)
    (watcher := start()).step()
    expected = product.live.model.predict_one(folder / "a.png", mode="throughput")
    assert json.loads(watcher.out.read_text()) == expected.to_dict()


def test_slow_writes_renames_touches_and_restarts_give_one_result(start, folder, log):
    watcher, path = start(), folder / "a.png"
    for end in (0, 100, 3000):
        path.write_bytes(GOOD[:end])
        assert watcher.step() == []
    for end in (-8, None):  # the pixels are whole before the file is
        path.write_bytes(GOOD[:end])
        watcher.step()
    os.utime(path, (1.5, 1.5))
    watcher.step()
    path.rename(folder / "b.png")
    watcher.step()
    (folder / "b.png").rename(folder / "c.png")
    assert start().step() == [("a.png", "pass")] and log.events.count("missed") == 0


def test_a_name_used_again_and_a_copy_are_new_files(start, folder):
    watcher = start()
    for content in (GOOD, STAIN, None, STAIN):
        (folder / "a.png").unlink(missing_ok=True)
        if content:
            (folder / "a.png").write_bytes(content)
        time.sleep(0.01)  # a tick of the file system's clock
        watcher.step()
    (folder / "b.png").write_bytes(STAIN)
    assert watcher.step() == [("a.png", "pass"), *[("a.png", "reject")] * 2, ("b.png", "reject")]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("put", [os.replace, shutil.copy2])
def test_another_picture_of_the_same_size_and_time_is_judged(start, folder, put, restarts):
    path, other = folder / "a.bmp", folder.parent / "b.bmp"
    path.write_bytes(bitmap("good"))
    other.write_bytes(bitmap("stain"))
    shutil.copystat(path, other)
    (watcher := start()).step()
    time.sleep(0.01)
    put(other, path)
    assert (start() if restarts else watcher).step() == [("a.bmp", "pass"), ("a.bmp", "reject")]


def test_a_rewrite_that_a_coarse_clock_hides_is_judged(start, folder, monkeypatch):
    real = Stamp.of
    monkeypatch.setattr(Stamp, "of", lambda path: replace(real(path), modified=0, changed=0))
    monkeypatch.setattr(source, "COARSE_TIME", 0)
    watcher = start()
    for name in ("good", "stain", "stain"):
        (folder / "a.bmp").write_bytes(bitmap(name))
        lines = watcher.step()
    assert lines == [("a.bmp", "pass"), ("a.bmp", "reject")]


def test_a_renamed_file_is_known_though_its_old_name_is_taken_again(start, folder):
    (folder / "a.png").write_bytes(GOOD)
    (watcher := start()).step()
    (folder / "a.png").rename(folder / "b.png")
    (folder / "a.png").write_bytes(STAIN)
    assert watcher.step() == [("a.png", "pass"), ("a.png", "reject")]


@pytest.mark.parametrize("first", [0, 500])
def test_a_stalled_file_gets_one_error_and_a_result_once_it_is_whole(start, folder, first):
    watcher = start(wait=0)
    for end in (first, 900):
        (folder / "a.png").write_bytes(STAIN[:end])
        assert watcher.step() == [("a.png", "error")]
    (folder / "a.png").write_bytes(STAIN)
    assert watcher.step() == start().step() == [("a.png", "error"), ("a.png", "reject")]


def test_a_file_made_at_full_length_waits_until_it_is_filled(start, folder, log):
    watcher, whole = start(), bitmap("stain")
    watcher.step()
    for end in (1500, 3000):
        (folder / "a.bmp").write_bytes(whole[:end].ljust(len(whole), b"\0"))
        os.utime(folder / "a.bmp", (end, end))
        assert watcher.step() == []
    (folder / "a.bmp").write_bytes(whole)
    assert watcher.step() == [("a.bmp", "reject")] and log.events.count("missed") == 0


@pytest.mark.parametrize("how", ["in place", "by rename", "under new names"])
def test_pictures_that_are_gone_too_soon_are_counted(start, folder, monkeypatch, how):
    (watcher := start()).step()
    monkeypatch.setattr(source, "SETTLE", 60)
    for number in range(1, 21):
        if how == "under new names":
            (folder / f"{number - 1}.bmp").unlink(missing_ok=True)
        path = folder / (f"{number}.bmp" if how == "under new names" else "a.bmp")
        written = folder / "a.tmp" if how == "by rename" else path
        written.write_bytes(bitmap("stain", number))
        os.utime(written, (number + 0.5,) * 2)
        written.replace(path)
        watcher.step()
    monkeypatch.setattr(source, "SETTLE", 0)
    assert len(watcher.step()) == 1
    figures = summary(watcher.inspector, watcher.inspector.model())
    assert figures["missed"] == 19 and "no result in the last 24 hours: 19" in figures["alerts"][0]


def test_a_busy_watcher_still_looks_at_the_folder(start, folder, monkeypatch):
    monkeypatch.setattr(source, "cores", lambda: 1)
    for number in range(40):
        (folder / f"{number}.png").write_bytes(GOOD)
    watcher, decode = start(), source.decode
    monkeypatch.setattr(source, "BUSY", 0)
    monkeypatch.setattr(source, "decode", lambda *given: time.sleep(0.05) or decode(*given))
    watcher.step()
    assert 8 <= len(watcher.step()) < 40


def test_a_file_that_is_renamed_as_it_is_finished_is_not_missed(start, folder, log):
    (watcher := start()).step()
    (folder / "partial.png").write_bytes(GOOD[:2000])
    watcher.step()
    (folder / "partial.png").rename(folder / "a.png").write_bytes(GOOD)
    watcher.step()
    assert watcher.step() == [("a.png", "pass")] and log.events.count("missed") == 0


@pytest.mark.parametrize("error", [MemoryError(), cv2.error("Insufficient memory"), KeyError(1)])
@pytest.mark.parametrize("where", ["dht.line.sources.folder.decode", "dht.Model.score"])
def test_whatever_an_image_raises_it_gets_an_error(start, folder, monkeypatch, where, error):
    def fail(*_):
        raise error

    (folder / "a.png").write_bytes(GOOD)
    with monkeypatch.context() as patched:
        patched.setattr(where, fail)
        assert start(wait=0).step() == [("a.png", "error")]
    os.utime(folder / "a.png", (1.5, 1.5))
    (folder / "b.png").write_bytes(GOOD)
    assert start().step() == [("a.png", "error"), ("b.png", "pass")]


def test_a_file_that_kills_the_program_is_given_up(start, folder, log, monkeypatch):
    decode, account, at_death = source.decode, FileAccount(log.db, folder), []

    def deadly(content, name):
        if name.endswith("huge.png"):
            at_death.append(account.attempts())
            raise SystemExit
        return decode(content, name)

    monkeypatch.setattr(source, "decode", deadly)
    for name in ("huge.png", "next.png"):
        (folder / name).write_bytes(GOOD)
    for _ in range(3):
        with pytest.raises(SystemExit):
            start(wait=0).step()
        account.save_attempts(at_death[-1])  # a real death tidies nothing up
    assert start(wait=0).step() == [("huge.png", "error"), ("next.png", "pass")]
    assert account.attempts() == {}


def test_a_share_that_drops_out_repeats_nothing(start, folder, tmp_path, log):
    watcher = start()
    (folder / "a.png").write_bytes(GOOD)
    (folder / "b.png").write_bytes(STAIN[:500])
    watcher.step()
    folder.rename(tmp_path / "away")
    for _ in range(3):
        watcher.step()
    (tmp_path / "away").rename(folder)
    assert watcher.step() == [("a.png", "pass")] and log.events.count("missed") == 0


def test_another_results_file_or_name_for_the_folder_repeats_nothing(start, folder, tmp_path, log):
    (folder / "a.png").write_bytes(GOOD)
    start("monday.jsonl").folder.step()  # and stops before the line is written
    (tmp_path / "link").symlink_to(folder)
    assert start("tuesday.jsonl", tmp_path / "link").step() == [("a.png", "pass")]
    assert start("wednesday.jsonl", tmp_path).step() == []
    assert start("thursday.jsonl").step() == []
    assert start("friday.jsonl", folder.rename(tmp_path / "moved")).step() == []
    assert column(log, "decision") == ["pass"]


def test_a_file_that_is_sorted_during_the_first_look_is_not_missed(start, folder, tmp_path, log):
    (folder / "a.png").write_bytes(GOOD)
    start(sort=tmp_path / "sorted").folder.step()  # and stops before it is sorted
    watcher = start(sort=tmp_path / "sorted")
    is_known = watcher.folder.arrivals.is_known
    watcher.folder.arrivals.is_known = lambda *file: watcher.deliver() or is_known(*file)
    for _ in range(3):
        watcher.folder.arrivals.look()
    assert not watcher.folder.arrivals.missed


def test_hot_folders_share_a_log_unless_they_overlap(start, folder, tmp_path, log):
    (other := tmp_path / "other").mkdir()
    (folder / "a.png").write_bytes(GOOD)
    first, second = start(), start("other.jsonl", other)
    first.folder.step()
    (folder / "a.png").rename(other / "b.png")
    assert (second.step(), first.step()) == ([("b.png", "pass")], [("a.png", "pass")])
    with FileAccount(log.db, folder).claimed(first.out):
        for overlapping in (folder, tmp_path):
            with pytest.raises(DHTError, match="a --log of its own"):
                start("third.jsonl", overlapping)


def test_files_wait_while_the_log_cannot_be_written(start, folder, log):
    (folder / "a.png").write_bytes(GOOD)
    watcher = start()
    log.path.rename(away := log.path.with_name("away"))
    with pytest.raises(DHTError):
        watcher.step()
    away.rename(log.path)
    assert watcher.step() == [("a.png", "pass")]


def test_600_files_with_slow_writes_and_three_kills(folder, tmp_path):
    out, names = tmp_path / "results.jsonl", [f"{n}.png" for n in range(600)]
    options = "--out", out, "--sort", tmp_path / "sorted", "--engine", "onnxruntime"

    def camera():
        for batch in range(0, 600, 100):
            for name in names[batch : batch + 100]:
                (folder / name).write_bytes(STAIN[:2000])
            time.sleep(0.4)
            for name in names[batch : batch + 100]:
                with (folder / name).open("ab") as file:
                    file.write(STAIN[2000:])

    def lines():
        files = tmp_path.glob("*.jsonl")
        return [line for file in files for line in file.read_text().splitlines()]

    (writing := threading.Thread(target=camera)).start()
    for enough in (50, 200, 400, 600):
        watcher = subprocess.Popen(command("watch", MODEL, folder, *options))
        try:
            until(lambda: len(lines()) >= enough, 180)  # noqa: B023
            if enough == 600:
                until(lambda: not any(folder.iterdir()))
                watcher.terminate()
                assert watcher.wait(60) == 0 or os.name != "posix"
        finally:
            watcher.kill()
            watcher.wait()
        if out.exists():
            out.rename(tmp_path / f"{enough}.jsonl")
    writing.join()
    results = [json.loads(line) for line in lines()]
    assert Counter(each["image"] for each in results) == {str(folder / name): 1 for name in names}
    copies = {path.name: path.read_bytes() for path in (tmp_path / "sorted/reject").iterdir()}
    assert copies == dict.fromkeys(names, STAIN)
    with closing(Log(tmp_path / "inspections.sqlite")) as log:
        assert column(log, "label") == ["stain"] * 600 and not log.events.count("missed")
