"""Opening label files, and naming those that are damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from dht.core.errors import DHTError

MAX_BYTES = 200_000_000
MALFORMED = (LookupError, ValueError, TypeError, ArithmeticError, SyntaxError, RecursionError)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DHTError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for labels.")
        return path.read_bytes()
    except OSError as error:
        raise DHTError(f"{path} could not be opened ({error.strerror}). Copy it again.") from error


def read_text(path: Path) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DHTError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8').") from error
    if "\0" in text:
        raise DHTError(f"{path} is damaged, or is not UTF-8 text. Copy it again, or save it so.")
    return text


def read_lines(path: Path) -> list[str]:
    """Stripped, and without the blank ones at the end."""
    return [line.strip().decode() for line in read_text(path).rstrip().encode().splitlines()]


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise DHTError(f"{path} is not valid {kind} ({cause:.150}). Export it again.") from error
