"""Brings a log to today's schema. N.sql leads from schema N - 1 to N, and never changes once it
is released. A new log takes the same steps as an old one."""

import logging
import sqlite3
from contextlib import closing, suppress
from importlib import resources
from pathlib import Path

from filelock import FileLock

from dht.core.errors import DHTError

logger = logging.getLogger("dht")
APPLICATION = 0x44485431  # "DHT1"
SCHEMA = 3


def schema_of(db: sqlite3.Connection, path: Path) -> int:
    """0 for an empty database."""
    application, schema, tables = db.execute(
        "SELECT application_id, user_version, (SELECT COUNT(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not tables:
        return 0
    if application != APPLICATION:
        raise DHTError(f"{path} is another program's database. Name another file.")
    if schema > SCHEMA:
        raise DHTError(f"{path} was written by a newer release. Upgrade dht-vision.")
    return int(schema)


def upgrade(db: sqlite3.Connection, path: Path) -> None:
    """One transaction, so a kill leaves the old schema or the new. Other processes wait for it."""
    copy = Path(f"{path}.before-upgrade")
    if schema_of(db, path) < SCHEMA:
        with FileLock(f"{path}.lock"):
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("BEGIN IMMEDIATE")
            with db:
                if 0 < (schema := schema_of(db, path)) < SCHEMA:
                    logger.info("Upgrading %s. Until that is done, %s is a copy.", path, copy)
                    copy_log(path, copy)
                apply(db, schema)
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with suppress(OSError):  # another process may be removing it too
        copy.unlink()


def apply(db: sqlite3.Connection, schema: int) -> None:
    for number in range(schema + 1, SCHEMA + 1):
        script = resources.files(__name__).joinpath(f"{number}.sql").read_text("utf-8")
        statement = ""
        for line in script.splitlines(keepends=True):  # `executescript` would commit first
            if sqlite3.complete_statement(statement := statement + line):
                db.execute(statement)
                statement = ""
        db.execute(f"PRAGMA application_id = {APPLICATION}")
        db.execute(f"PRAGMA user_version = {number}")


def copy_log(path: Path, copy: Path) -> None:
    """`copy` appears once it is whole. The log may be in use."""
    partial = Path(f"{copy}.partial")
    try:
        partial.write_bytes(b"")
        partial.chmod(path.stat().st_mode | 0o600)
        with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(partial)) as new:
            new.execute("PRAGMA journal_mode = OFF")
            db.backup(new)
        partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)
