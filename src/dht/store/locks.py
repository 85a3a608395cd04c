"""Keeps two programs from doing the same job. The system frees a lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from dht.core.errors import DHTError


@contextmanager
def held(path: str, refusal: str) -> Iterator[None]:
    try:
        lock = FileLock(path).acquire(timeout=1)
    except Timeout as error:
        raise DHTError(refusal) from error
    with lock:
        yield
