"""Results on stdout: text for people, JSON lines and CSV for programs."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from dht.core.spreadsheets import as_text

if TYPE_CHECKING:
    from dht.core.result import Prediction
    from dht.evaluation.comparison import Comparison
    from dht.evaluation.evaluation import Evaluation

SIZES = "regions", "longest", "total_area", "longest_mm", "total_area_mm2", "region_list"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A name cannot break a line or steer the terminal."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def table(rows: Iterable[Sequence[object]]) -> None:
    """The first column to the left, the others to the right."""
    from rich.cells import cell_len

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print(
            row[0] + pads[0],
            *(pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True)),
            sep="  ",
        )


def show_verdict(evaluation: Evaluation) -> None:
    from dht.evaluation.wording import headline, other_causes

    say(headline(evaluation.verdict), *other_causes(evaluation.verdict))


def show_results(evaluation: Evaluation) -> None:
    from dht.evaluation.wording import results

    scope, *lines = results(evaluation.metrics, evaluation.model.manifest)
    say("", scope, *(f"  {line}" for line in lines))


def show_tables(*tables: Sequence[Sequence[object]]) -> None:
    for rows in filter(None, tables):
        say("")
        table(rows)


def show_evaluation(evaluation: Evaluation) -> None:
    from dht.evaluation import tables, wording

    figures, manifest = evaluation.metrics, evaluation.model.manifest
    show_verdict(evaluation)
    show_results(evaluation)
    say(*wording.blind_spot(figures))
    limits = manifest.thresholds[-1].limits
    show_tables(tables.escapes_by_class(figures, limits), tables.unknown_classes(figures))
    show_tables(tables.misses_by_size(figures, manifest.mm_per_px))
    if not wording.names_defects(manifest):
        return
    show_tables(tables.labels_by_class(figures))
    say(
        "", "Confusion matrix, in images: a row for each true class, a column for each label given."
    )
    numbered = [f"{number} {name}" for number, name in enumerate(figures["classes"], 1)]
    rows = [[name, *row] for name, row in zip(numbered, figures["confusion_matrix"], strict=True)]
    table([["", *range(1, len(rows) + 1), *figures["labels"][len(rows) :]], *rows])


def show_comparison(comparison: Comparison) -> None:
    say(comparison.headline, *(f"  {cause}" for cause in comparison.causes()), comparison.basis)
    show_tables(comparison.totals(), comparison.by_class())
    say(comparison.legend)


def text_row(result: Prediction) -> None:
    if result.error:
        say(f"{result.image}  error  {result.error}")
    else:
        is_measured = result.regions and ", limit " in result.reason
        why = f"  ({result.reason})" if result.decision == "review" or is_measured else ""
        say(f"{result.image}  {result.decision}  {result.label}  {result.confidence:.1%}{why}")


def json_row(result: Prediction) -> None:
    print(json.dumps(result.to_dict()))


def _sizes(result: Prediction) -> list[object]:
    from dht.core.regions import in_words

    regions = result.regions
    lengths, areas = [r["length"] for r in regions], [r["area"] for r in regions]
    in_mm = [each for each in regions if "length_mm" in each]
    return [
        None if result.error else len(regions),
        *((max(lengths), round(sum(areas), 1)) if regions else (None, None)),
        max((each["length_mm"] for each in in_mm), default=None),
        round(sum(each["area_mm2"] for each in in_mm), 9) if in_mm else None,
        "; ".join(map(in_words, regions)),
    ]


def csv_rows(classes: Sequence[str]) -> Callable[[Prediction], None]:
    if sys.platform == "win32" and not sys.stdout.isatty():  # Excel reads UTF-8 only with its mark
        sys.stdout.reconfigure(encoding="utf-8-sig")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    fields = ["image", "label", "confidence", "decision", "reason", "novelty", "error"]
    scores = ["defect_score", "anomaly_score"]

    def write(cells: Iterable[object]) -> None:
        writer.writerow(map(as_text, cells))

    def row(result: Prediction) -> None:
        peak = (result.peak["x"], result.peak["y"]) if result.peak else (None, None)
        probabilities = result.probabilities or {}
        first, last = ([getattr(result, name) for name in names] for names in (fields, scores))
        write([*first, *peak, *map(probabilities.get, classes), *last, *_sizes(result)])

    write([*fields, "peak_x", "peak_y", *(f"p_{name}" for name in classes), *scores, *SIZES])
    return row
