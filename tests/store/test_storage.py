import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from dht.core import storage

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")


def test_rewriting_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "models" / "v3.dht", tmp_path / "current.dht"
    storage.write(target, b"old")
    target.chmod(0o660)
    link.symlink_to("models/v3.dht")
    with storage.atomic(link) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o660  # before it holds anything
        file.write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o660 and list(target.parent.iterdir()) == [target]


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        storage.write(pipe, b"report")
    assert received.result() == b"report" and pipe.is_fifo()
