import json
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import FIXTURES
from station import GOOD, STAIN, UNKNOWN, column

from dht.core import storage
from dht.data.decode import decode
from dht.data.survey import digest_of
from dht.line import summary
from dht.line.sinks import sort
from dht.store.log import Log


def die(*_, **__):
    raise SystemExit


def files_in(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def hook():
    """A receiver on loopback, which answers with each of `statuses` and then with 204."""
    calls, statuses, logins = [], [], []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append((self.headers["Idempotency-Key"], body))
            logins.append(self.headers["Authorization"])
            self.send_response_only(statuses.pop(0) if statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        yield SimpleNamespace(url=url, calls=calls, statuses=statuses, logins=logins)
        server.shutdown()


@pytest.mark.parametrize("renamed", [None, "monday.jsonl", "archive/monday.jsonl"])
@pytest.mark.parametrize("written", [0, 40, None])
def test_a_crash_around_the_write_leaves_one_whole_line(
    start, folder, tmp_path, monkeypatch, written, renamed
):
    (folder / "a.png").write_bytes(GOOD)
    watcher = start()
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(storage, "sync", die)
        watcher.step()
    whole = watcher.out.read_bytes()
    watcher.out.write_bytes(whole[:written])
    if renamed:
        os.renames(watcher.out, tmp_path / renamed)
    start().step()
    assert [text for path in tmp_path.rglob("*.jsonl") if (text := path.read_bytes())] == [whole]


def test_a_line_never_joins_a_broken_one(start, folder):
    (folder / "a.png").write_bytes(GOOD)
    (watcher := start()).out.write_text('{"image": "cut sh')
    watcher.folder.step()
    watcher.deliver()
    assert json.loads(watcher.out.read_text().splitlines()[1])["decision"] == "pass"


def test_sorting_overwrites_nothing_and_leaves_errors(start, folder, tmp_path):
    (tmp_path / "camera").mkdir()
    (folder / "linked").symlink_to(tmp_path / "camera")
    (folder / "linked" / "early.png").write_bytes(UNKNOWN)
    start().step()
    watcher = start(sort=folder / "sorted", wait=0)
    for content in (STAIN, STAIN, GOOD, b"broken"):
        (folder / "a.png").write_bytes(content)
        watcher.step()
    assert len(watcher.step()) == 5
    assert files_in(folder) == {
        "sorted/review/linked/early.png": UNKNOWN,
        "sorted/reject/a.png": STAIN,
        "sorted/reject/a-2.png": STAIN,
        "sorted/pass/a.png": GOOD,
        "a.png": b"broken",
    }


@pytest.mark.parametrize(
    ("owner", "step"),
    [(shutil, "copystat"), (sort, "_rename_to_new"), (sort, "_remove"), (Path, "unlink")],
)
def test_a_crash_while_sorting_leaves_one_whole_copy(start, folder, monkeypatch, owner, step):
    (folder / "a.png").write_bytes(GOOD)
    watcher = start(sort=folder / "sorted")
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(owner, step, die)
        watcher.step()
    assert start(sort=folder / "sorted").step() == [("a.png", "pass")]
    assert files_in(folder) == {"sorted/pass/a.png": GOOD}


def test_a_defect_written_over_a_passed_file_is_not_sorted_as_passed(start, folder, log):
    watcher = start(sort=folder / "sorted")
    (folder / "a.png").write_bytes(GOOD)
    watcher.folder.step()
    (folder / "a.png").write_bytes(STAIN)
    watcher.deliver()
    assert watcher.step() == [("a.png", "pass"), ("a.png", "reject")]
    assert files_in(folder) == {"sorted/reject/a.png": STAIN} and log.events.count("unsorted") == 1


def test_a_picture_that_comes_at_the_last_moment_is_not_removed(start, folder, monkeypatch):
    watcher, rename = start(sort=folder / "sorted"), Path.rename
    (folder / "a.png").write_bytes(GOOD)
    with monkeypatch.context() as patched:
        patched.setattr(Path, "rename", lambda old, new: (old.write_bytes(STAIN), rename(old, new)))
        watcher.step()
    watcher.step()
    assert files_in(folder) == {"sorted/pass/a.png": GOOD, "sorted/reject/a.png": STAIN}


def test_a_file_that_cannot_be_sorted_holds_up_no_other_and_is_tried_again(start, folder, tmp_path):
    storage.write(obstacle := tmp_path / "sorted" / "pass", b"")
    (folder / "a.png").write_bytes(GOOD)
    (folder / "b.png").write_bytes(STAIN)
    (watcher := start(sort=obstacle.parent)).step()
    assert files_in(folder) == {"a.png": GOOD}
    obstacle.unlink()
    watcher.step()
    assert files_in(obstacle.parent) == {"pass/a.png": GOOD, "reject/b.png": STAIN}


def test_the_webhook_gets_each_result_in_order_until_it_takes_it(
    start, folder, hook, product, log, monkeypatch
):
    hook.statuses += [500, 302]
    (folder / "a.png").write_bytes(STAIN)
    (folder / "b.png").write_bytes(GOOD)
    watcher = start(webhook=hook.url)
    assert len(watcher.step()) == 2
    monkeypatch.setattr(summary, "LATE", -1)
    (alert,) = summary.summary(watcher.inspector, product.live)["alerts"]
    assert alert.endswith("yet to reach 'webhook': 2.")
    log.answers.add(1, "dent")
    watcher.step()
    start("other.jsonl", webhook=hook.url).step()
    first, second = column(log, "key")
    assert [key for key, _ in hook.calls] == [first, first, first, second]
    assert hook.calls[0] == hook.calls[2] and not log.deliveries.backlogs()
    body = hook.calls[0][1]
    assert (body["label"], body["lot"], body["model"]) == ("stain", "L7", product.live.model.hash)


def test_a_login_in_the_webhooks_address_is_sent_as_basic_authentication(start, folder, hook):
    (folder / "a.png").write_bytes(GOOD)
    start(webhook=hook.url.replace("//", "//mes:p%40ss@")).step()
    assert hook.logins == ["Basic bWVzOnBAc3M="]  # mes:p@ss


@pytest.mark.parametrize("out", ["results.jsonl", "renamed.jsonl"])
def test_a_hot_folder_of_schema_1_carries_on(start, folder, tmp_path, product, hook, out):
    """Its first file is done, the second is unsent, and the third has half a line too."""
    shutil.copy(FIXTURES / "log-1.sqlite", path := tmp_path / "old.sqlite")
    results = tmp_path / "results.jsonl"
    with closing(sqlite3.connect(path)) as db, db:
        lines = [f"{line}\n" for (line,) in db.execute("SELECT result FROM inspections LIMIT 3")]
        results.write_text("".join(lines)[:-50])
        for number, content in enumerate((GOOD, STAIN, UNKNOWN), 1):
            (file := folder / f"{number}.png").write_bytes(content)
            stat, offset = file.stat(), len("".join(lines[:2])) if number == 3 else None
            inode = stat.st_ino + (number == 2)  # as after a share is mounted again
            stamp = str(inode), stat.st_size, stat.st_mtime_ns, digest_of(decode(content))
            row = number, bytes(results), bytes(file), *stamp, offset, number > 1
            db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    with closing(Log(path)) as product.log:
        start(out, webhook=hook.url, sort=tmp_path / "sorted").step()
        assert column(product.log, "id") == [1, 2, 3, 4]
    assert results.read_text() == "".join(lines)
    assert [body["id"] for _, body in hook.calls] == [2, 3]
    assert set(files_in(tmp_path / "sorted")) == {"pass/1.png", "reject/2.png", "review/3.png"}
