"""The benchmark's cases: CSV files of `image,label,split,group`, with fixed splits."""

import csv
import os
from pathlib import Path

from dht.core.sample import Sample

SUITE = Path(os.environ.get("DHT_SUITE", Path(__file__).parents[2] / "shared" / "suite"))
ROOTS = [SUITE.parent / "data", Path(os.environ.get("DHT_DATA", "."))]
CASES = (
    *("neu", "neu-5shot-0", "neu-5shot-1", "neu-5shot-2", "xsdd"),
    *("dagm1", "dagm8", "ksdd", "tile", "elpv", "bsdata", "wafer-5shot"),
)


def find(name: str, roots: list[Path]) -> Path:
    for root in roots:
        if (root / name).is_file():
            return root / name
    raise SystemExit(f"{name} is missing. docs/accuracy.md says where each set comes from.")


def load(case: str) -> list[Sample]:
    """A case of the suite, or one of your own whose CSV lies in $DHT_DATA."""
    with find(f"{case}.csv", [SUITE, *SUITE.glob("*/"), *ROOTS]).open(newline="") as file:
        return [
            Sample(find(row["image"], ROOTS), row["label"], row["split"], row["group"])
            for row in csv.DictReader(file)
        ]


def sides(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    return [s for s in samples if s.split != "test"], [s for s in samples if s.split == "test"]
