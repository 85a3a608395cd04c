"""Balanced accuracy on the suite's test rows: the defaults, and the peers.

python -m benchmarks.accuracy                          # everything; it resumes
python -m benchmarks.accuracy --only dht frozen.224    # the methods whose names hold one of these
python -m benchmarks.accuracy --only none              # just write the table from finished runs
"""

import argparse
import csv
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import jobs, suite
from dht.core.sample import Dataset
from dht.evaluation.metrics import mean_interval

PEERS = ("resnet18", "efficientnet_b0", "mobilenetv3")
METHODS = [
    f"{p}.{way}.{size}" for way in ("frozen", "tuned") for size in ("224", "same") for p in PEERS
]
RESPLIT = ("tile", "elpv")
RECORDED = Path(__file__).with_name("recorded_peers.csv")  # docs/accuracy.md says how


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
        truth, groups = (
            np.array(run["truth"]),
            np.array([s.group for s in suite.sides(suite.load(case))[1]]),
        )
        rows = [truth == name for name in np.unique(truth)]
        recalls = [np.mean((truth == run["labels"])[each]) for each in rows]
        interval = mean_interval(recalls, [len(set(groups[each])) for each in rows])
        return run | {"score": 100 * np.mean(recalls), "interval": 100 * np.array(interval)}
    return None


def tables(cases):
    with RECORDED.open(newline="") as file:
        recorded = {row.pop("case"): row for row in csv.DictReader(file)}
    rows, ratios = [], []
    for case in cases:
        run, known = result(case, "dht"), recorded.get(case, {})
        fresh = [each["score"] for method in METHODS if (each := result(case, method))]
        rivals = [float(score) for score in known.values() if score] + fresh
        peers = float(known.get("reference", "nan")), max(rivals, default=np.nan)
        ratios.append([(101 - run["score"]) / (101 - score) for score in peers])
        rows.append(
            [f"`{case}`", "**{:.1f}** ({:.1f} to {:.1f})".format(run["score"], *run["interval"])]
            + [
                "{1}x{0}".format(*run["size"]),
                "{cpu_seconds:.0f} s, {gigabytes:.1f} GB".format(**run),
            ]
            + [f"{score:.1f}; {ratio:.2f}" for score, ratio in zip(peers, ratios[-1], strict=True)]
        )
    rows.append(
        ["Geometric mean", "", "", "", *(f"**{r:.2f}**" for r in np.exp(np.log(ratios).mean(0)))]
    )
    header = ["Case", "dht (95% interval)", "Input", "CPU time and memory of training"]
    yield jobs.table(
        [*header, "Reference peer; error ratio", "Best of all peers; error ratio"], rows
    )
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
    jobs.publish("accuracy.md", "suite", "\n\n".join(tables(args.cases)))


if __name__ == "__main__":
    main()
