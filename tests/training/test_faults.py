import errno
import os
import signal
import subprocess

import pytest
from helpers import command, run, until, write_set

import dht
from dht.core import storage


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_the_old_model_and_resumes(model_path, tmp_path, sign):
    data, out = write_set(tmp_path / "data", {"good": 150, "pit": 150}), tmp_path / "model.dht"
    out.write_bytes(old := model_path.read_bytes())
    environment = os.environ | {"DHT_CACHE": str(tmp_path / "cache")}

    def stored():
        return {path: path.stat().st_ino for path in tmp_path.glob("cache/*/features/*/[!.]*")}

    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background shell switches it off

    words = "train", data, "--out", out, "--size", 96
    training = subprocess.Popen(
        command(*words),
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=hear_ctrl_c,
    )
    until(lambda: len(stored()) > 10)
    training.send_signal(sign)
    assert b"Traceback" not in training.communicate(timeout=60)[1]
    assert training.returncode != 0 and out.read_bytes() == old
    before = stored()
    assert run(*words, env=environment).returncode == 0
    assert before.items() <= stored().items()  # kept, and not computed again
    assert dht.load(out).classes == ["good", "pit"]


def test_a_full_disk_leaves_the_old_model(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (out := tmp_path / "model.dht").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dht.DHTError, match=r"model\.dht could not be written \(No space left"):
        model.save(out)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_folder_that_cannot_be_written_is_named_before_the_work(data, tmp_path, cli):
    (tmp_path / "file").touch()
    result = cli("train", data, "--out", "file/model.dht")
    assert result.code == 1 and result.err.startswith("error: file/model.dht could not be written")


def test_a_cache_that_cannot_be_written_is_done_without(model_path, data, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DHT_CACHE", str(tmp_path / "file"))
    assert dht.load(model_path).predict_one(data / "test/pit/500.png").label == "pit"


def test_the_cache_drops_its_oldest_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DHT_CACHE", str(tmp_path))
    (tmp_path / "not ours").write_bytes(bytes(1000))
    for age in range(5):
        (path := storage.cache_folder() / str(age)).write_bytes(bytes(100))
        os.utime(path, (0, 1000 - age))
    storage.trim_cache(250)
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == [
        "0",
        "1",
        "not ours",
    ]
