"""Writing files so that a crash never leaves half of one, and the cache folder."""

import hashlib
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, BinaryIO

from platformdirs import user_cache_path

from dht.core.errors import DHTError

CACHE_BYTES = 20 * 10**9
REPLACE_PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5, 1)  # seconds


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yields a hidden file that takes the place of `path` once it is complete.

    A link stays, and its target is replaced. The old file's permissions and owner are kept.
    """
    try:
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                _copy_access(target, partial)
                yield file
                if durable:
                    sync(file)
            _replace(partial, target)
        finally:
            with suppress(OSError):
                partial.unlink()
        if durable:
            sync_folder(target.parent)
    except OSError as error:
        raise _unwritable(path, error) from error


def _replace(partial: Path, target: Path) -> None:
    """Windows refuses while any program reads the target, as one that follows a model does."""
    for pause in REPLACE_PAUSES:
        with suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(pause)
    partial.replace(target)


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written to, never replaced."""
    return path.is_fifo() or path.is_char_device()


def _copy_access(old: Path, new: Path) -> None:
    """As far as this user and this file system allow."""
    with suppress(OSError):
        stat = old.stat()
        if hasattr(os, "chown"):
            for owner in (-1, stat.st_uid):  # the group alone needs no privilege
                with suppress(OSError):
                    os.chown(new, owner, stat.st_gid)
        new.chmod(stat.st_mode)


def sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Makes a new name survive a power cut, on systems where a folder can be opened."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def check_writable(path: Path) -> None:
    """Fails now, and not after the work whose result `path` is to hold."""
    if path.is_dir():
        raise DHTError(f"{path} is a folder. Name a file to write.")
    if _is_stream(path):
        return
    folder = Path(os.path.realpath(path)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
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


def _entry(kind: str, key: object) -> Path:
    return cache_folder() / kind / hashlib.sha256(repr(key).encode()).hexdigest()


def cached(kind: str, key: object) -> bytes | None:
    """What `keep` was given, unless it is gone or damaged."""
    with suppress(OSError):
        stored = _entry(kind, key).read_bytes()
        if hashlib.sha256(content := stored[32:]).digest() == stored[:32]:
            return content
    return None


def keep(kind: str, key: object, content: bytes) -> None:
    """In the cache, if there is room."""
    with suppress(DHTError), atomic(_entry(kind, key), durable=False) as file:
        file.writelines((hashlib.sha256(content).digest(), content))


def trim_cache(limit: int = CACHE_BYTES) -> None:
    """Removes the oldest files until the rest fit in `limit` bytes."""
    with suppress(OSError):  # another run may be trimming too
        files = [(path.stat(), path) for path in cache_folder().rglob("*") if path.is_file()]
        total = 0
        for stat, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += stat.st_size
            if total > limit:
                path.unlink()
