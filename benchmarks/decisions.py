"""Escapes, calibration, unknown defects, heatmaps and the audit, on the suite.

python -m benchmarks.decisions      # it resumes, and shares its models with benchmarks.accuracy
python -m benchmarks.decisions --quick      # only what needs no further training
"""

import csv
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import dht
from benchmarks import accuracy, jobs, suite
from dht.core.options import Options
from dht.core.sample import Dataset
from dht.data.decode import decode
from dht.data.survey import survey
from dht.evaluation.evaluation import evaluate_pictures
from dht.runtime.outlook import outlook

CASES = ("neu", "xsdd", "dagm1", "dagm8", "ksdd", "tile", "elpv", "bsdata", "wafer-5shot")


def trained(samples, **options):
    from dht.training import pipeline

    return pipeline.run(Dataset(samples, "the suite"), Options(**options))


def dead_frames_reviewed(model, shape):
    noise = [np.random.default_rng(seed).integers(0, 256, shape, np.uint8) for seed in (1, 2)]
    frames = [np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8), *noise]
    return all(result.decision == "review" for result in model.predict(frames))


def peak_is_on_mask(sample, peak):
    folders = sample.path.parent / "Label", sample.path.parents[1] / "Label"
    mask = decode(suite.find(f"{sample.path.stem}_label.PNG", folders))[..., 0]
    y, x = np.nonzero(mask)
    return bool(np.hypot(x - peak["x"], y - peak["y"]).min() <= 16)


def on_test_rows(case):
    model = dht.load(jobs.RUNS / f"{case}.fast.dht")
    pictures, _ = survey(suite.sides(suite.load(case))[1])
    evaluation = evaluate_pictures(model, pictures, "the test rows")
    pairs = zip(evaluation.samples, evaluation.predictions, strict=True)
    peaks = [peak_is_on_mask(s, p.peak) for s, p in pairs if "dagm" in case and s.label != "good"]
    dead = dead_frames_reviewed(model, (pictures[0].height, pictures[0].width))
    stated = outlook(model.manifest)
    return evaluation.metrics | {"stated": stated and vars(stated), "peaks": peaks, "dead": dead}


def withheld_classes(size=None):
    train, test = suite.sides(suite.load("neu"))
    unknown, known, dead = {}, {}, []
    for name in sorted({sample.label for sample in train}):
        model = trained([sample for sample in train if sample.label != name], size=size).model
        reviewed = np.array([r.decision == "review" for r in model.stream(s.path for s in test)])
        is_new = np.array([sample.label == name for sample in test])
        unknown[name], known[name] = reviewed[is_new].mean(), reviewed[~is_new].mean()
        dead.append(dead_frames_reviewed(model, (200, 200)))
    return {"unknown": unknown, "known": known, "dead": all(dead)}


def audits():
    from dht.training.audit import audit

    data, rng = suite.ROOTS[0], np.random.default_rng(0)
    found = {
        name: {
            f.kind: len(f.files) or f.message
            for f in audit(data / name, Options(), quick=True).findings
        }
        for name in ("neu", "xsdd")
    }
    labels = {str(sample.path.resolve()): sample.label for sample in suite.load("neu")}
    flipped = rng.choice(list(labels), round(0.03 * len(labels)), replace=False).tolist()
    classes = set(labels.values())
    labels |= {path: rng.choice(sorted(classes - {labels[path]})) for path in flipped}
    with tempfile.TemporaryDirectory() as folder:
        with (table := Path(folder, "labels.csv")).open("w", newline="") as file:
            csv.writer(file).writerows([("image", "label"), *labels.items()])
        suspects = [each["image"] for each in audit(table, Options()).validation.suspects()]
    return found | {
        "flipped": len(flipped),
        "listed": len(suspects),
        "hits": len({*suspects} & {*flipped}),
    }


def with_and_without_groups():
    """Which parts share a fold moves the estimate by a few points, so three seeds are run."""
    grouped = suite.sides(suite.load("tile"))[0]
    kinds = {"with": grouped, "without": [replace(sample, group=None) for sample in grouped]}
    return {
        kind: [trained(samples, seed=s).validation.metrics["balanced_accuracy"] for s in range(3)]
        for kind, samples in kinds.items()
    }


def line_row(case, run):
    row = [f"`{case}`", f"{run['calibration_error']:.3f}"]
    row.append(f"{run['decisions']['review'] / run['images']:.1%}")
    if not run["stated"]:
        return [*row, "", "", "", ""]
    escaped, overkill = run["escapes"], run["overkill"]
    return row + [
        f"{escaped['count']} of {escaped['parts']} ({escaped['rate']:.1%})",
        f"{run['stated']['escapes']['bound']:.1%}",
        f"{run['good_passed']:.1%}",
        f"{overkill['count']} of {overkill['parts']}",
    ]


def report(is_quick):
    for case in CASES:
        jobs.run(f"{case}.dht", accuracy.ours, case, "fast")
    runs = {case: jobs.run(f"{case}.decisions", on_test_rows, case) for case in CASES}
    header = ["Case", "Calibration error", "To review", "Parts escaped", "Bound stated at training"]
    yield jobs.table(
        [*header, "Good passed", "Overkill"], [line_row(*pair) for pair in runs.items()]
    )

    peaks = ", ".join(
        f"{sum(r['peaks'])} of {len(r['peaks'])} on `{c}`" for c, r in runs.items() if r["peaks"]
    )
    yield (
        f"- Black, white and noise frames all go to review under "
        f"{sum(run['dead'] for run in runs.values())} of these {len(runs)} models.\n"
        f"- The peak is within 16 pixels of the mask for {peaks}."
    )
    if not is_quick:
        yield from longer_runs()


def longer_runs():
    for case in accuracy.RESPLIT:
        splits = jobs.run(f"{case}.splits", accuracy.five_splits, case)["splits"]
        counts = ", ".join("{count} of {parts}".format(**split["escapes"]) for split in splits)
        yield f"Parts escaped over five other grouped splits of `{case}`: {counts}."

    novel = jobs.run("neu.withheld", withheld_classes)
    rows = [
        [kind, *(f"{v:.1%}" for v in [*novel[kind].values(), np.mean([*novel[kind].values()])])]
        for kind in ("unknown", "known")
    ]
    yield jobs.table(["NEU class withheld; to review", *novel["unknown"], "mean"], rows)

    found, tile = jobs.run("audits", audits), jobs.run("tile.groups", with_and_without_groups)
    grouped, loose = (
        f"{np.mean(tile[kind]):.1%} ({', '.join(f'{each:.1%}' for each in tile[kind])})"
        for kind in ("with", "without")
    )
    yield (
        f"- `dht audit` finds {found['neu']['copy']} exact copy in NEU "
        f"and {found['xsdd']['copy']} in X-SDD. "
        f'Of X-SDD it says: "{found["xsdd"].get("shortcut")}"\n'
        f"- With {found['flipped']} of NEU's labels flipped at random, "
        f"it lists {found['listed']} images, {found['hits']} of them flipped.\n"
        f"- On `tile`, over three seeds, training estimates a balanced accuracy of {grouped} "
        f"with the group column, and {loose} without."
    )


if __name__ == "__main__":
    jobs.publish("decisions.md", "results", "\n\n".join(report("--quick" in sys.argv)))
