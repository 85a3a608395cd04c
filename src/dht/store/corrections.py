"""What retraining takes from an inspection log."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from dht.core import storage
from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon
from dht.core.sample import Annotation, Sample
from dht.store.answers import standing
from dht.store.database import explained
from dht.store.log import Log
from dht.store.migrations import SCHEMA, apply, copy_log, schema_of
from dht.store.records import Answer, Outline


@contextmanager
def _reading(path: Path) -> Iterator[Log]:
    """An older log is read through an upgraded copy, since an older release may be using it."""
    if not path.is_file():
        raise DHTError(f"{path} is not a file. Name the log that `dht serve` or `dht watch` wrote.")
    with ExitStack() as stack:
        with explained(path):
            with closing(sqlite3.connect(path)) as db:
                schema = schema_of(db, path)
            if schema < SCHEMA:
                folder = stack.enter_context(
                    tempfile.TemporaryDirectory(dir=storage.cache_folder())
                )
                copy_log(path, path := Path(folder, "log.sqlite"))
                with closing(sqlite3.connect(path, isolation_level=None)) as db:
                    apply(db, schema)
        yield stack.enter_context(closing(Log(path)))


def _check_products(log: Log, path: Path, products: Sequence[str]) -> None:
    """One product's answers would teach another's model that a wrong part is good."""
    known = log.releases.products()
    listed = ", ".join(f"'{name}'" for name in known) or "none"
    if unknown := [name for name in products if name not in known]:
        raise DHTError(f"{path} has no product '{unknown[0]}'. It has {listed}.")
    if not products and len(known) > 1:
        raise DHTError(
            f"{path} holds several products: {listed}. "
            "Name each that this model is for with --product."
        )


def corrections(path: Path, products: Sequence[str] = ()) -> list[Sample]:
    """The images labelled in review, as files in the cache. A picture's last label counts,
    and the latest answers come last.

    A label may be ANOMALY: a defect that the operator confirmed, but did not name.
    """
    samples: dict[str, Sample] = {}
    with _reading(path) as log:
        _check_products(log, path, products)
        for inspection in log.inspections.corrected():
            if products and inspection.product not in (*products, None):  # schema 1 named none
                continue
            answer, label = standing(log.answers.of(inspection.id)), inspection.correction
            if label and (image := log.images.get(inspection.id)):
                digest, tags = hashlib.sha256(image.content).hexdigest()[:20], inspection.tags
                file = (
                    storage.cache_folder() / "corrections" / digest / f"inspection-{inspection.id}"
                )
                storage.write(file, image.content)
                part = f"reviewed {tags.lot} {tags.part}" if tags.part else None
                samples.pop(digest, None)
                samples[digest] = Sample(file, label, "train", part, _drawn(answer, label))
    return list(samples.values())


def _drawn(answer: Answer | None, label: str) -> tuple[Annotation, ...]:
    def annotation(outline: Outline) -> Annotation:
        numbers = [number for point in outline["points"] for number in point]
        is_box = outline["kind"] == "box"
        return Annotation(label, Box.between(*numbers) if is_box else Polygon.of(numbers))

    return tuple(map(annotation, answer.outlines)) if answer else ()


def model_in_service(path: Path, products: Sequence[str] = ()) -> Path | None:
    """The file of the model that last went into service for them, if it is still there."""
    with _reading(path) as log:
        _check_products(log, path, products)
        release = log.releases.last(products)
    return Path(release.path) if release and os.access(release.path, os.R_OK) else None
