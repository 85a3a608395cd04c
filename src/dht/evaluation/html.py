"""One self-contained HTML report, with no script and nothing fetched."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from dht import __version__
from dht.core import storage
from dht.core.errors import ImageError
from dht.core.parallel import ordered_map
from dht.data.audit import Finding
from dht.data.decode import decode
from dht.evaluation import charts, wording
from dht.evaluation.evaluation import Evaluation
from dht.runtime import heatmaps
from dht.runtime.manifest import now
from dht.runtime.model import Model

WORST, PER_CELL, PER_FINDING = 12, 12, 6  # pictures shown
MAX_PICTURES, MAX_DECODED = 300, 400e6  # in the matrix's cells: a count, and pixels


def _embedded(job: tuple[str, Model | None]) -> str:
    """A data URL for the image; with a model, under its heatmap."""
    path, model = job
    try:
        pixels = decode(path)
        heat = model.score(pixels, path, "throughput").heatmap if model else None
    except ImageError:
        return "data:,"
    if model and heat is not None:
        picture = heatmaps.overlay(pixels, heat, model.manifest.preprocessing.region, 320)
    else:
        picture = heatmaps.viewable(pixels, 144)
    return "data:image/jpeg;base64," + base64.b64encode(heatmaps.encode(picture)).decode()


def _cards(
    evaluation: Evaluation, rows: Sequence[int], model: Model | None
) -> list[dict[str, Any]]:
    jobs = [(str(evaluation.samples[row].path), model) for row in rows]
    return [
        {"src": src, "path": evaluation.samples[row].path, "truth": evaluation.truth[row]}
        | {"result": evaluation.predictions[row]}
        for row, src in zip(rows, ordered_map(_embedded, jobs), strict=True)
    ]


def _cells(evaluation: Evaluation) -> dict[tuple[int, int], list[dict[str, Any]]]:
    """For each cell of the confusion matrix, the images that were believed least."""
    classes, sizes = evaluation.model.classes, evaluation.model.manifest.sizes
    cells = defaultdict(list)
    for row in sorted(evaluation.scored, key=evaluation.belief):
        label = evaluation.predictions[row].label or ""
        cells[classes.index(evaluation.truth[row]), classes.index(label)].append(row)
    budget = min(MAX_PICTURES, MAX_DECODED / (sizes.height[1] * sizes.width[1]))
    each = max(1, min(PER_CELL, int(budget / max(1, len(cells)))))
    return {cell: _cards(evaluation, rows[:each], None) for cell, rows in sorted(cells.items())}


def _versions() -> str:
    found = [f"dht-vision {__version__}"]
    for package in ("openvino", "onnxruntime", "numpy"):
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return ", ".join(found)


def write_report(
    path: Path,
    title: str,
    evaluation: Evaluation | None,
    findings: Sequence[Finding] = (),
    model: Model | None = None,
    *,
    is_audit: bool = False,
) -> None:
    """`model` is the evaluation's, as it was saved."""
    page: dict[str, Any] = {
        "title": title,
        "time": now(),
        "versions": _versions(),
        "is_audit": is_audit,
    }
    page["findings"] = [
        (
            finding,
            [
                [_embedded((file, None)) for file in files[:4]]
                for files in finding.files[:PER_FINDING]
            ],
        )
        for finding in findings
    ]
    if evaluation:
        model, figures = model or evaluation.model, evaluation.metrics
        page |= {
            "figures": figures,
            "model": model,
            "headline": wording.headline(figures, model.manifest),
            "verdict": wording.verdict(figures, model.manifest),
            "promise": wording.promise(model.manifest),
            "class_rows": wording.class_rows(figures),
            "facts": wording.facts_of(model),
            "trade_off": charts.trade_off(evaluation),
            "reliability": charts.reliability(figures),
            "cells": _cells(evaluation),
            "worst": _cards(evaluation, evaluation.worst()[:WORST], model),
            "suspects": evaluation.suspects(),
        }
    templates = Environment(
        loader=PackageLoader("dht.evaluation", "."), autoescape=True, trim_blocks=True
    )
    templates.filters["percent"] = wording.percent
    storage.write(
        path, templates.get_template("report.html").render(page).encode(errors="backslashreplace")
    )
