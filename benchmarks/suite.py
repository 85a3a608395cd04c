"""The benchmark's cases: CSV files of `image,label,split,group`, with fixed splits."""

import csv
import os
from dataclasses import replace
from pathlib import Path

from dht.core.geometry import MaskFile
from dht.core.sample import Annotation, Sample
from dht.data.layouts import find_samples

SUITE = Path(os.environ.get("DHT_SUITE", Path(__file__).parents[2] / "shared" / "suite"))
ROOTS = [SUITE.parent / "data", Path(os.environ.get("DHT_DATA", "."))]
LABEL_FILES = {"ksdd": "ksdd/Datasets", "neudet-boxes": "neudet"}  # where the CSV has no masks
CASES = (
    *("neu", "neu-5shot-0", "neu-5shot-1", "neu-5shot-2", "xsdd"),
    *("dagm1", "dagm8", "ksdd", "tile", "elpv", "bsdata", "wafer-5shot"),
)


def find(name: str, roots: list[Path]) -> Path:
    for root in roots:
        if (root / name).is_file():
            return root / name
    raise SystemExit(f"{name} is missing. docs/accuracy.md says where each set comes from.")


def _rows(case: str) -> list[dict[str, str]]:
    with find(f"{case}.csv", [SUITE, *SUITE.glob("*/"), *ROOTS]).open(newline="") as file:
        return list(csv.DictReader(file))


def load(case: str) -> list[Sample]:
    """A case of the suite, or one of your own whose CSV lies in $DHT_DATA."""
    return [
        Sample(find(r["image"], ROOTS), r["label"], r["split"], r["group"]) for r in _rows(case)
    ]


def with_geometry(case: str) -> list[Sample]:
    samples = load(case)
    if case in LABEL_FILES:
        drawn = {s.path: s.annotations for s in find_samples(ROOTS[1] / LABEL_FILES[case]).samples}
        return [replace(sample, annotations=drawn[sample.path]) for sample in samples]
    return [
        replace(sample, annotations=(Annotation(sample.label, MaskFile(find(row["mask"], ROOTS))),))
        if row.get("mask") and sample.label != "good"
        else sample
        for sample, row in zip(samples, _rows(case), strict=True)
    ]


def sides(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    return [s for s in samples if s.split != "test"], [s for s in samples if s.split == "test"]
