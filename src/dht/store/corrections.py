"""What retraining takes from an inspection log."""

import hashlib
import os
from contextlib import closing
from pathlib import Path

from dht.core import storage
from dht.core.errors import DHTError
from dht.core.sample import Sample
from dht.store.log import Log


def _existing(path: Path) -> closing[Log]:
    if not path.is_file():
        raise DHTError(f"{path} is not a file. Name the log that `dht serve` or `dht watch` wrote.")
    return closing(Log(path))


def corrections(path: Path) -> list[Sample]:
    """The images labelled in review, as files in the cache. A picture's last label counts."""
    samples = {}
    with _existing(path) as log:
        labelled = "SELECT * FROM inspections WHERE reviewed IS NOT NULL AND correction IS NOT NULL"
        for row in log.rows(f"{labelled} ORDER BY reviewed"):
            if stored := log.image(row["id"]):
                digest = hashlib.sha256(stored[0]).hexdigest()[:20]
                file = storage.cache_folder() / "corrections" / digest / f"inspection-{row['id']}"
                storage.write(file, stored[0])
                part = row["part"] and f"reviewed {row['lot']} {row['part']}"
                samples[digest] = Sample(file, row["correction"], "train", part or None)
    return list(samples.values())


def model_in_service(path: Path) -> Path | None:
    """The file of the model that last wrote to this log, if it is still there."""
    with _existing(path) as log:
        paths = [
            row["path"] for row in log.rows("SELECT path FROM models ORDER BY since DESC LIMIT 1")
        ]
    return next((Path(each) for each in paths if os.access(each, os.R_OK)), None)
