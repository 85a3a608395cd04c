"""Writing files so that a crash never leaves half of one, and the cache folder."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from dht.core.errors import DHTError

CACHE_BYTES = 20 * 10**9


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yields a hidden file that takes the place of `path` once it is complete."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def check_writable(path: Path) -> None:
    """Fails now, and not after the work whose result `path` is to hold."""
    if path.is_dir():
        raise DHTError(f"{path} is a folder. Name a file to write.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> DHTError:
    return DHTError(
        f"{path} could not be written ({error.strerror or error}). "
        "Make room or choose another folder, then run again."
    )


@cache
def _throwaway() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dht-")


def cache_folder() -> Path:
    """$DHT_CACHE or the user's cache; on a read-only system, a folder for this run only."""
    folder = Path(os.environ.get("DHT_CACHE") or user_cache_path("dht-vision")) / "dht-1"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return Path(_throwaway().name)
    return folder


def trim_cache(limit: int = CACHE_BYTES) -> None:
    """Removes the oldest files until the rest fit in `limit` bytes."""
    with suppress(OSError):  # another run may be trimming too
        files = [(path.stat(), path) for path in cache_folder().rglob("*") if path.is_file()]
        total = 0
        for stat, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += stat.st_size
            if total > limit:
                path.unlink()
