import json
import os
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import command, encoded, picture, until

from dht.line import hot_folder
from dht.line.ledger import Ledger
from dht.line.slot import Slot
from dht.line.webhook import deliver
from dht.store.log import Tags

GOOD, PIT = encoded(picture("good", 700)), encoded(picture("pit", 700))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def start(model_path, log, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(hot_folder, "SETTLE", 0)
    slot = Slot(model_path, log)

    def start(wait=60, sort=None):
        ledger = Ledger(log, tmp_path / "results.jsonl", sends=True)
        return hot_folder.HotFolder(slot, folder, ledger, wait, Tags(), sort)

    return start


def results(watcher):
    watcher.step()
    lines = map(json.loads, watcher.ledger.out.read_text().splitlines())
    return [(line["image"].rsplit("/")[-1], line["decision"]) for line in lines]


def test_a_line_is_what_predict_prints(start, folder, model):
    (folder / "a.png").write_bytes(PIT)
    (watcher := start()).step()
    assert (
        json.loads(watcher.ledger.out.read_text())
        == model.predict_one(folder / "a.png", mode="throughput").to_dict()
    )


def test_slow_writes_renames_touches_and_restarts_give_one_result(start, folder):
    watcher, path = start(), folder / "a.png"
    for end in (0, 100, 3000):
        path.write_bytes(GOOD[:end])
        assert results(watcher) == []
    for end in (-8, None):  # the pixels are whole before the file is
        path.write_bytes(GOOD[:end])
        watcher.step()
    os.utime(path, (1, 1))
    watcher.step()
    path.rename(folder / "b.png")
    watcher.step()
    (folder / "b.png").rename(folder / "c.png")
    assert results(start()) == [("a.png", "pass")]


def test_a_name_used_again_and_a_copy_are_new_files(start, folder):
    watcher = start()
    for content in (GOOD, PIT, None, PIT):
        (folder / "a.png").unlink(missing_ok=True)
        if content:
            (folder / "a.png").write_bytes(content)
        watcher.step()
    (folder / "b.png").write_bytes(PIT)
    assert results(watcher) == [("a.png", "pass"), *[("a.png", "reject")] * 2, ("b.png", "reject")]


def test_a_stalled_file_gets_one_error(start, folder):
    watcher = start(wait=0.3)
    (folder / "a.png").write_bytes(GOOD[:500])
    assert results(watcher) == []
    assert until(lambda: results(watcher)) == [("a.png", "error")]
    (folder / "a.png").write_bytes(GOOD)
    assert results(watcher) == [("a.png", "error")]


def test_a_file_made_at_full_length_waits_until_it_is_filled(start, folder):
    watcher, whole = start(), encoded(picture("pit", 700), "BMP")
    (folder / "a.bmp").write_bytes(whole[:4000].ljust(len(whole), b"\0"))
    assert results(watcher) == []
    (folder / "a.bmp").write_bytes(whole)
    os.utime(folder / "a.bmp", (1, 1))
    assert results(watcher) == [("a.bmp", "reject")]


def test_a_share_that_drops_out_repeats_nothing(start, folder, tmp_path):
    watcher = start()
    (folder / "a.png").write_bytes(GOOD)
    watcher.step()
    folder.rename(tmp_path / "away")
    watcher.step()
    (tmp_path / "away").rename(folder)
    assert results(watcher) == [("a.png", "pass")]


@pytest.mark.parametrize("written", [0, 40, None])
def test_a_crash_around_the_write_leaves_one_whole_line(start, folder, log, written):
    (folder / "a.png").write_bytes(GOOD)
    (watcher := start()).step()
    whole = watcher.ledger.out.read_bytes()
    watcher.ledger.out.write_bytes(whole[:written])
    log.rows("UPDATE files SET unwritten_at = 0")
    start().step()
    assert watcher.ledger.out.read_bytes() == whole


def test_sorting_overwrites_nothing(start, folder):
    watcher = start(sort=folder / "sorted")
    for content in (PIT, PIT, GOOD):
        (folder / "a.png").write_bytes(content)
        watcher.step()
    assert len(results(watcher)) == 3
    found = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.png")}
    assert found == {
        "sorted/reject/a.png": PIT,
        "sorted/reject/a-2.png": PIT,
        "sorted/pass/a.png": GOOD,
    }


def test_the_webhook_is_called_until_it_takes_the_result(start, folder):
    calls, stop = [], threading.Event()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["label"])
            self.send_response(500 if len(calls) == 1 else 204)
            self.end_headers()

    (folder / "a.png").write_bytes(PIT)
    (watcher := start()).step()
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        sender = threading.Thread(
            target=deliver, args=[watcher.ledger, f"http://127.0.0.1:{server.server_port}", stop]
        )
        sender.start()
        server.timeout = 30
        server.handle_request()
        server.handle_request()
        until(lambda: not watcher.ledger.unsent())
        stop.set()
        sender.join()
    assert calls == ["pit", "pit"]


def test_2000_files_with_slow_writes_and_three_kills(model_path, folder, tmp_path):
    out, names = tmp_path / "results.jsonl", [f"{n}.png" for n in range(2000)]

    def camera():
        for batch in range(0, 2000, 100):
            for name in names[batch : batch + 100]:
                (folder / name).write_bytes(PIT[:2000])
            time.sleep(0.4)
            for name in names[batch : batch + 100]:
                with (folder / name).open("ab") as file:
                    file.write(PIT[2000:])

    (writing := threading.Thread(target=camera)).start()
    for enough in (150, 700, 1300, 2000):
        watcher = subprocess.Popen(command("watch", model_path, folder, "--out", out))
        try:
            until(lambda: out.exists() and out.read_bytes().count(b"\n") >= enough, 180)  # noqa: B023
            time.sleep(1 if enough == 2000 else 0)
        finally:
            watcher.kill()
            watcher.wait()
    writing.join()
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert Counter(line["image"] for line in lines) == {str(folder / name): 1 for name in names}
    assert {line["label"] for line in lines} == {"pit"}
