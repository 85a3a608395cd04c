"""Balanced accuracy on the suite's test rows: the defaults, and the peers.

python -m benchmarks.accuracy                          # everything; it resumes
python -m benchmarks.accuracy --only dht frozen.224    # the methods whose names hold one of these
python -m benchmarks.accuracy --only none              # just write the table from finished runs
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from benchmarks import jobs, suite
from dht.core.sample import Dataset
from dht.evaluation.metrics import classification

PEERS = ("resnet18", "efficientnet_b0", "mobilenetv3")
METHODS = [
    f"{p}.{way}.{size}" for way in ("frozen", "tuned") for size in ("224", "same") for p in PEERS
]
RESPLIT = ("tile", "elpv")


def ours(case, effort, backbone="dht", size=None):
    from dht.core.options import Options
    from dht.training import pipeline

    start = time.perf_counter(), time.process_time()
    train, test = suite.sides(suite.load(case))
    model = pipeline.run(
        Dataset(train, case), Options(effort=effort, backbone=backbone, size=size)
    ).model
    seconds, cpu_seconds = time.perf_counter() - start[0], time.process_time() - start[1]
    if backbone == "dht":
        model.save(jobs.RUNS / f"{case}.{effort}.dht")
    canvas = model.manifest.preprocessing
    return {
        "truth": [sample.label for sample in test],
        "labels": [result.label for result in model.stream(sample.path for sample in test)],
        "size": [canvas.height, canvas.width],
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
    }


def peer(case, method, size):
    from benchmarks import peers

    name, way, _ = method.split(".")
    return (peers.frozen if way == "frozen" else peers.fine_tuned)(case, name, size)


def five_splits(case):
    from dht.core.options import Options
    from dht.training import pipeline

    dataset = Dataset([replace(sample, split=None) for sample in suite.load(case)], case)
    tests = [pipeline.run(dataset, Options(test_fraction=0.3, seed=s)).test for s in range(5)]
    return {"splits": [test.metrics for test in tests]}


def measure(case, is_wanted):
    for method, effort in (("dht", "fast"), ("effort.best", "best")):
        if is_wanted(method):
            jobs.run(f"{case}.{method}", ours, case, effort)
    for method in filter(is_wanted, METHODS):
        size = (
            jobs.run(f"{case}.dht", ours, case, "fast")["size"] if "same" in method else [224, 224]
        )
        name = method.replace("same", "224") if size == [224, 224] else method
        jobs.run(f"{case}.{name}", peer, case, method, size)
    if case in RESPLIT and is_wanted("splits"):
        jobs.run(f"{case}.splits", five_splits, case)


def result(case, method):
    """A finished run, with its balanced accuracy and interval."""
    if (jobs.stored(f"{case}.dht") or {}).get("size") == [224, 224]:
        method = method.replace("same", "224")
    if run := jobs.stored(f"{case}.{method}"):
        classes, index = np.unique([run["truth"], run["labels"]], return_inverse=True)
        parts = [sample.group for sample in suite.sides(suite.load(case))[1]]
        figures = classification(classes, *index, np.array(parts))
        return run | {
            "score": 100 * figures["balanced_accuracy"],
            "interval": 100 * np.array(figures["balanced_accuracy_interval"]),
        }
    return None


def tables(cases):
    runs = {m: [result(case, m) for case in cases] for m in ("dht", "effort.best", *METHODS)}
    runs = {method: each for method, each in runs.items() if any(each)}
    rows, ratios = [], []
    for index, (case, run) in enumerate(zip(cases, runs["dht"], strict=True)):
        rivals = [
            (each[index]["score"], m) for m, each in runs.items() if m in METHODS and each[index]
        ]
        score, method = max(rivals, default=(np.nan, ""))
        ratios.append((101 - run["score"]) / (101 - score))
        rows.append(
            [f"`{case}`", "**{:.1f}** ({:.1f} to {:.1f})".format(run["score"], *run["interval"])]
            + ["{1}x{0}".format(*run["size"]), f"{score:.1f} `{method}`", f"{ratios[-1]:.2f}"]
        )
    yield jobs.table(["Case", "dht (95% interval)", "Input", "Best peer", "Error ratio"], rows)
    yield f"Geometric mean of the ratios: **{np.exp(np.log(ratios).mean()):.2f}**."
    yield "Every method that has been run: balanced accuracy, CPU seconds of training, peak GB."
    cell = "{score:.1f}<br>{cpu_seconds:.0f} s, {gigabytes:.1f}"
    rows = [
        [f"`{m}`", *(cell.format(**run) if run else "" for run in each)] for m, each in runs.items()
    ]
    yield jobs.table(["Method", *(f"`{case}`" for case in cases)], rows)
    for case in cases:
        if run := jobs.stored(f"{case}.splits"):
            scores = [100 * split["balanced_accuracy"] for split in run["splits"]]
            listed = ", ".join(f"{score:.1f}" for score in scores)
            yield f"`{case}` over five grouped 70/30 splits: **{np.mean(scores):.1f}** ({listed})."


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", default=suite.CASES)
    parser.add_argument("--only", nargs="+", default=[""])
    args = parser.parse_args()
    for case in args.cases:
        measure(case, lambda method: any(word in method for word in args.only))
    for marker, cases in (
        ("suite", suite.CASES),
        ("others", [c for c in args.cases if c not in suite.CASES]),
    ):
        if cases := [case for case in cases if jobs.stored(f"{case}.dht")]:
            jobs.publish("accuracy.md", marker, "\n\n".join(tables(cases)))


if __name__ == "__main__":
    main()
