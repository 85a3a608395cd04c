"""Reads the manifest of any released format as today's."""

import json
from typing import Any

from dht.runtime.manifest import Manifest


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """It kept each part's worst defect score and no other, and every escape limit was strict."""
    good, parts = old["good"], old.pop("parts")
    defect = next(name for name in old["classes"] if name != good)
    for thresholds in old["thresholds"]:
        thresholds["limits"]["strict"] = True
    for branch in old["settings"]["head"].values():
        if "penalty" in branch:
            branch["setting"] = f"penalty {branch.pop('penalty'):g}"
    held_out = [
        {
            "label": part["label"],
            "part": number,
            "scores": {"label": good if part["score"] < 0 else defect, "confidence": 1}
            | {"defect_score": part["score"], "novelty": 0},
        }
        for number, part in enumerate(parts)
    ]
    return old | {
        "format": 2,
        "labels": old["classes"],
        "has_anomaly_model": False,
        "takes_grey": old["preprocessing"]["channels"] == 1,
        "held_out": held_out,
    }


def _from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"format": 3, "has_class_maps": False}


MIGRATIONS = {1: _from_format_1, 2: _from_format_2}


def read_manifest(text: bytes) -> Manifest:
    stored = json.loads(text)
    while stored["format"] in MIGRATIONS:
        stored = MIGRATIONS[stored["format"]](stored)
    return Manifest.model_validate(stored)
