"""One self-contained HTML report, with no script and nothing fetched."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from dht import __version__
from dht.core import storage
from dht.core.metrics import Metrics
from dht.core.parallel import ordered_map
from dht.core.result import Prediction
from dht.data.audit import Finding
from dht.evaluation import charts, checks, pictures, tables, wording
from dht.evaluation.comparison import Comparison
from dht.evaluation.evaluation import Evaluation
from dht.evaluation.pictures import Shot
from dht.runtime.manifest import now
from dht.runtime.model import Model

# Every file is named; these only limit the pictures.
EXPLAINED, PER_CELL, PER_FINDING, PER_SET = 12, 12, 6, 12
MAX_PICTURES, MAX_DECODED = 300, 400e6  # in one section: a count, and pixels
COLUMNS = 7  # of the confusion matrix side by side, which a phone and a sheet of paper can hold
COMMAND = re.compile(r"`((?:dht |--)[^`]*)`")


@dataclass(frozen=True)
class Card:
    path: Path
    shot: Shot
    truth: str | None = None
    result: Prediction | None = None
    note: str = ""


def _budget(model: Model) -> int:
    sizes = model.manifest.sizes
    return int(min(MAX_PICTURES, MAX_DECODED / (sizes.height[1] * sizes.width[1])))


def _pictured(cards: Sequence[Card], model: Model, explained: int) -> list[Card]:
    """The first few under their heatmaps, then as many small pictures as the budget allows."""

    def with_picture(rank: int) -> Card:
        card = cards[rank]
        if rank < explained:
            return replace(card, shot=pictures.explained(card.path, model, card.result))
        return replace(card, shot=pictures.thumbnail(card.path))

    count = min(len(cards), max(1, explained, _budget(model)))
    return [*ordered_map(with_picture, range(count)), *cards[count:]]


def _cards(evaluation: Evaluation, rows: Sequence[int], explained: int = 0) -> list[Card]:
    cards = [
        Card(
            evaluation.samples[row].path, Shot(), evaluation.truth[row], evaluation.predictions[row]
        )
        for row in rows
    ]
    return _pictured(cards, evaluation.model, explained)


def _suspects(model: Model) -> list[Card]:
    cards = [
        Card(Path(each.image), Shot(), note=f"anomaly score {each.anomaly_score:.2f}")
        for each in model.manifest.checks.suspects
    ]
    return _pictured(cards, model, EXPLAINED)


def _cells(evaluation: Evaluation) -> dict[tuple[int, int], list[Card]]:
    """For each cell of the confusion matrix, the images that were believed least."""
    index = {label: place for place, label in enumerate(evaluation.metrics["labels"])}
    cells = defaultdict(list)
    for row in sorted(evaluation.scored, key=evaluation.belief):
        label = evaluation.predictions[row].label or ""
        cells[index[evaluation.truth[row]], index[label]].append(row)
    each = max(1, min(PER_CELL, _budget(evaluation.model) // max(1, len(cells))))
    return {cell: _cards(evaluation, rows[:each]) for cell, rows in sorted(cells.items())}


def _blocks(figures: Metrics) -> list[tuple[list[int], range]]:
    """The confusion matrix, a few columns at a time: each block's rows, and its columns."""
    matrix, count = figures["confusion_matrix"], len(figures["labels"])
    blocks = [range(start, min(start + COLUMNS, count)) for start in range(0, count, COLUMNS)]
    return [
        ([r for r, row in enumerate(matrix) if r in block or any(row[c] for c in block)], block)
        for block in blocks
    ]


def _sets(finding: Finding) -> list[list[Shot]]:
    return [
        list(ordered_map(pictures.thumbnail, map(Path, files[:PER_SET])))
        for files in finding.files[:PER_FINDING]
    ]


def _prose(sentence: str) -> Markup:
    """Commands, which a terminal shows between backticks, are set as code."""
    return Markup(COMMAND.sub(r"<code>\1</code>", str(escape(sentence))))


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
    comparison: Comparison | None = None,
    beside: Evaluation | None = None,
) -> None:
    """`model` is the evaluation's, as it was saved. `beside` gets only its main figures."""
    page: dict[str, object] = {
        "title": title,
        "time": now(),
        "versions": _versions(),
        "is_audit": is_audit,
        "comparison": comparison,
        "beside": beside,
        "findings": [(finding, _sets(finding)) for finding in findings],
    }
    if evaluation:
        model = model or evaluation.model
        evaluation = replace(evaluation.given(findings) if findings else evaluation, model=model)
        names_defects = wording.names_defects(model.manifest)
        page |= {
            "evaluation": evaluation,
            "figures": evaluation.metrics,
            "manifest": model.manifest,
            "model": model,
            "names_defects": names_defects,
            "blocks": _blocks(evaluation.metrics),
            "cells": _cells(evaluation) if names_defects else {},
            "worst": _cards(evaluation, evaluation.worst(), EXPLAINED),
            "explained": EXPLAINED,
            "wrong_labels": evaluation.suspects(),
            "suspects": _suspects(model),
        }
    templates = Environment(
        loader=PackageLoader("dht.evaluation"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": wording.percent, "prose": _prose}
    templates.globals |= {"charts": charts, "checks": checks, "tables": tables, "wording": wording}
    storage.write(
        path, templates.get_template("report.html").render(page).encode(errors="backslashreplace")
    )
