"""Good parts alone, few defects, one taught type and camera changes, beside anomalib's PatchCore.

python -m benchmarks.anomalies                 # everything; it resumes
python -m benchmarks.anomalies --only dht few  # some of: dht dinov2 patchcore few one camera speed
"""

import argparse
import time
from collections import Counter

import numpy as np

import dht
from benchmarks import jobs, suite
from dht.core.options import Options
from dht.core.parallel import ordered_map
from dht.core.sample import Dataset
from dht.data.camera import CHANGES
from dht.data.decode import decode

GOOD_ONLY = [f"{name}-good" for name in "bottle transistor ksdd screw dagm1 elpv".split()]
FEW = [f"{name}-few" for name in ("bottle", "ksdd", "dagm1", "transistor")]
ONE_TYPE = ["bottle-one", "transistor-one"]
CAMERA = {"ksdd": "ksdd.fast", "dagm1": "dagm1.fast", "bottle-good": "bottle-good.dht"}
TIMED = "bottle-good"


def ours(case, name, good_alone=False, backbone="dht"):
    from dht.training import pipeline

    train, test = suite.sides(suite.load(case))
    train = [sample for sample in train if sample.label == "good" or not good_alone]
    start = time.perf_counter()
    model = pipeline.run(Dataset(train, case), Options(backbone=backbone)).model
    seconds = time.perf_counter() - start
    model.save(jobs.RUNS / f"{name}.dht")
    model.predict(sample.path for sample in test[:2])  # compiles
    start = time.perf_counter()
    results = model.predict(sample.path for sample in test)
    canvas = model.manifest.preprocessing
    return {
        "scores": [result.defect_score for result in results],
        "labels": [result.label for result in results],
        "passed": [result.decision == "pass" for result in results],
        "size": [canvas.height, canvas.width],
        "train_seconds": seconds,
        "predict_seconds": (time.perf_counter() - start) / len(results),
    }


def peer(*args):
    from benchmarks.patchcore import patchcore

    return patchcore(*args)


def under_changes(case, name):
    model, (_, test) = dht.load(jobs.RUNS / f"{name}.dht"), suite.sides(suite.load(case))

    def passes(numbered):
        pixels, rng = decode(numbered[1].path), np.random.default_rng(numbered[0])
        images = [pixels, *(change.apply(pixels, 255, rng) for change in CHANGES)]
        return [model.score(image, None, "throughput").decision == "pass" for image in images]

    return {"passed": list(ordered_map(passes, enumerate(test)))}


def truth(case):
    return np.array([sample.label for sample in suite.sides(suite.load(case))[1]])


def auroc(case, run):
    scores, is_good = np.array(run["scores"]), truth(case) == "good"
    gaps = scores[~is_good, None] - scores[is_good]
    return 100 * float(np.mean((gaps > 0) + (gaps == 0) / 2))


def outcome(passed, among):
    passed = np.array(passed)[among]
    return f"{passed.sum()} of {len(passed)} ({passed.mean():.0%})"


def decisions(case, run):
    return [outcome(run["passed"], (truth(case) == "good") == side) for side in (True, False)]


def good_only():
    methods = {"PatchCore": "patchcore", "dht": "dht", "dht with `dinov2`": "dinov2"}
    runs = {m: [jobs.stored(f"{case}.{m}") for case in GOOD_ONLY] for m in methods.values()}
    runs = {method: each for method, each in runs.items() if all(each)}
    scores = {
        m: np.array(list(map(auroc, GOOD_ONLY, each, strict=True))) for m, each in runs.items()
    }
    rows = []
    for title, method in methods.items():
        if method in scores:
            ratios = (101 - scores[method]) / (101 - scores.get("patchcore", np.nan))
            cells = (f"{score:.1f}" for score in scores[method])
            rows.append([title, *cells, f"**{np.exp(np.log(ratios).mean()):.2f}**"])
    yield jobs.table(["Image AUROC", *(f"`{case}`" for case in GOOD_ONLY), "Error ratio"], rows)
    rows = [
        [f"`{case}`", method, "{1}x{0}".format(*run["size"]), *decisions(case, run)]
        for method in ("dht", "dinov2")
        for case, run in zip(GOOD_ONLY, runs.get(method, ()), strict=False)
    ]
    yield jobs.table(["Case", "Backbone", "Input", "Good images passed", "Defects passed"], rows)


def few_defects():
    rows = []
    for case in FEW:
        run, alone = (jobs.stored(f"{case}.{method}") for method in ("dht", "alone"))
        scores = (f"{auroc(case, each):.1f}" for each in (alone, run))
        rows.append([f"`{case}`", *scores, *decisions(case, run)])
    header = ["Case", "AUROC, good parts alone", "With the defects"]
    yield jobs.table([*header, "Good images passed", "Defects passed"], rows)


def one_type():
    rows = []
    for case in ONE_TYPE:
        run, taught = jobs.stored(f"{case}.dht"), suite.sides(suite.load(case))[0]
        is_untaught = ~np.isin(truth(case), [sample.label for sample in taught])
        named = Counter(np.array(run["labels"])[is_untaught].tolist())
        labels = ", ".join(f"{count} {label}" for label, count in named.most_common())
        untaught = outcome(run["passed"], is_untaught)
        rows.append([f"`{case}`", decisions(case, run)[0], untaught, labels])
    yield jobs.table(["Case", "Good images passed", "Untaught types passed", "Their labels"], rows)


def camera():
    columns = []
    for case in CAMERA:
        passed, is_good = np.array(jobs.stored(f"{case}.camera")["passed"]), truth(case) == "good"
        rates = zip(passed[is_good].mean(0), passed[~is_good].mean(0), strict=True)
        columns.append([f"{good:.1%}; {escaped:.1%}" for good, escaped in rates])
    names = ["none", *(change.name for change in CHANGES)]
    header = ["Good images passed; defects passed", *(f"`{case}`" for case in CAMERA)]
    yield jobs.table(header, [list(row) for row in zip(names, *columns, strict=True)])


def speed():
    mine, theirs = jobs.stored("speed.dht"), jobs.stored(f"{TIMED}.patchcore")
    rows = [
        [title, *(f"{unit * run[key]:.0f}" for run in (mine, theirs))]
        + [f"**{theirs[key] / mine[key]:.1f}x**"]
        for title, key, unit in (
            ("Training, seconds", "train_seconds", 1),
            ("From a file to a score, ms", "predict_seconds", 1000),
        )
    ]
    yield jobs.table([f"`{TIMED}`", "dht", "PatchCore", "Faster"], rows)


def measure(wanted):
    def run(case, method, *args):
        jobs.run(f"{case}.{method}", ours, case, f"{case}.{method}", *args)

    for case in GOOD_ONLY:
        if "dht" in wanted:
            run(case, "dht")
        if "dinov2" in wanted:
            run(case, "dinov2", False, "dinov2")
        if "patchcore" in wanted:
            jobs.run(f"{case}.patchcore", peer, case)
    for case in FEW * ("few" in wanted):
        run(case, "dht")
        run(case, "alone", True)
    for case in ONE_TYPE * ("one" in wanted):
        run(case, "dht")
    for case, name in CAMERA.items() if "camera" in wanted else ():
        if case in GOOD_ONLY:
            run(case, "dht")
        else:
            from benchmarks import accuracy

            jobs.run(f"{case}.dht", accuracy.ours, case, "fast")
        jobs.run(f"{case}.camera", under_changes, case, name)
    if "speed" in wanted:
        jobs.run("speed.dht", ours, TIMED, "speed")
        jobs.run(f"{TIMED}.patchcore", peer, TIMED)


def main():
    tables = {"dht": good_only, "dinov2": good_only, "patchcore": good_only}
    tables |= {"few": few_defects, "one": one_type, "camera": camera, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=list(tables), choices=list(tables))
    wanted = parser.parse_args().only
    measure(wanted)
    for table in dict.fromkeys(tables[name] for name in wanted):
        jobs.publish("anomaly-benchmarks.md", table.__name__, "\n\n".join(table()))


if __name__ == "__main__":
    main()
