"""Regions beside a U-Net, and on generated flaws. It rewrites docs/region-benchmarks.md.

    python -m benchmarks.regions [--only dht unet sizes speed]

Each part resumes. Give `speed` a quiet machine.
"""

import argparse
import time
from dataclasses import replace

import cv2
import numpy as np
from scipy.stats import rankdata

import dht
from benchmarks import jobs, known_sizes, suite
from benchmarks.timing import in_turns
from dht.core.options import Options
from dht.core.sample import Dataset
from dht.data.decode import decode
from dht.data.outlines import draw
from dht.runtime import engines

MASKED = "bottle-masks", "tile-masks", "ksdd"
BOXED, UNLABELLED = "neudet-boxes", "bottle-good"
PEER_TIME = 5  # times our CPU time
THRESHOLDS = 0.1, 0.3, 0.5, 0.7  # of which the U-Net gets its best
PARTS, PAGE = ("dht", "unet", "sizes", "speed"), "region-benchmarks.md"


def model_path(case):
    return jobs.RUNS / f"{case}.regions.dht"


def mask_of(sample, shape):
    return np.any([np.zeros(shape, bool), *(draw(a, *shape) for a in sample.annotations)], 0)


def dice(found, truth):
    return float(2 * (found & truth).sum() / (found.sum() + truth.sum()))


def defective(case):
    """Each test image in which something is drawn, and its mask."""
    for sample in suite.sides(suite.with_geometry(case))[1]:
        if sample.annotations:
            pixels = decode(sample.path)
            if (truth := mask_of(sample, pixels.shape[:2])).any():
                yield pixels, truth


def ours(case):
    from pycocotools import mask as rle

    from dht.data.survey import survey
    from dht.evaluation.evaluation import evaluate_pictures
    from dht.training import pipeline

    train, test = suite.sides(suite.load(case) if case == UNLABELLED else suite.with_geometry(case))
    began = time.process_time()
    model = pipeline.run(Dataset(train, "the suite"), Options()).model
    result = {"training": time.process_time() - began, "size": model.manifest.preprocessing.size}
    jobs.RUNS.mkdir(parents=True, exist_ok=True)
    model.save(model_path(case))
    if case == UNLABELLED:
        return result | {"pixel_auroc": pixel_auroc(model, test)}
    dices = []
    for pixels, truth in defective(case) if case in MASKED else ():
        polygons = [np.ravel(r["polygon"]).tolist() for r in model.predict_one(pixels).regions]
        found = (
            rle.decode(rle.frPyObjects(polygons, *truth.shape)).any(2) if polygons else 0 * truth
        )
        dices.append(dice(found, truth))
    figures = evaluate_pictures(model, survey(test)[0], "the test split").metrics
    return result | {"dices": dices, "figures": figures}


def pixel_auroc(model, test):
    """Of the anomaly map, over every pixel of every test image, both at 256 x 256."""
    masked = {each.path: each for each in suite.with_geometry("bottle-masks")}
    scores, truths = [], []
    for sample in test:
        pixels = decode(sample.path)
        anomalies = model.measure(pixels, None, "latency", "f32")[1]["anomaly_map"]
        truth = mask_of(masked.get(sample.path, replace(sample, annotations=())), pixels.shape[:2])
        scores.append(cv2.resize(anomalies, (256, 256), interpolation=cv2.INTER_LINEAR))
        truths.append(cv2.resize(truth.astype(np.float32), (256, 256)) > 0.5)
    truth, ranks = np.ravel(truths), rankdata(np.ravel(scores))
    return float((ranks[truth].mean() - (truth.sum() + 1) / 2) / (~truth).sum())


def peer_area(case):
    """It sees no more pixels than we do, unless we shrink nothing; and then it does not."""
    (width, height), sizes = (
        jobs.stored(f"{case}.regions")["size"],
        dht.load(model_path(case)).manifest.sizes,
    )
    return width * height if width * height < sizes.height[0] * sizes.width[0] else np.inf


def peer(case):
    import torch

    from benchmarks import unet

    train, area = suite.sides(suite.with_geometry(case))[0], peer_area(case)
    seconds = PEER_TIME * jobs.stored(f"{case}.regions")["training"]
    network, steps, spent = unet.train(train, area, seconds, jobs.RUNS / f"{case}.unet.pt")
    torch.save(network, jobs.RUNS / f"{case}.unet.final.pt")
    with torch.no_grad():
        dices = [
            [dice(found > threshold, truth) for threshold in THRESHOLDS]
            for pixels, truth in defective(case)
            for found in [unet.defect_map(lambda x: network(torch.from_numpy(x)), pixels, area)]
        ]
    return {"training": spent, "steps": steps, "dices": dices}


def peer_predictor(case):
    """Under our engine, at the faster precision that the CPU has, compiled for each size."""
    import torch

    from benchmarks import unet
    from dht.training.graphs import trace

    network = torch.load(jobs.RUNS / f"{case}.unet.final.pt", weights_only=False)
    compiled, area, precision = {}, peer_area(case), "bf16" if engines.has_bfloat16() else "f32"

    def run(x):
        if x.shape not in compiled:
            graph = trace(network, x.shape, "image", ["logits"])
            compiled[x.shape] = engines.compile_graph(graph, "latency", precision=precision)
        return compiled[x.shape](x)[0]

    def predict(pixels):
        mask = (unet.defect_map(run, pixels, area) > 0.5).view(np.uint8)
        return cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)

    return predict


def without_regions(case, model):
    """The same images, labels and input size, with nothing drawn and no region sought."""
    from dht.training import pipeline

    plain = model
    if model.manifest.drawn_as:
        if not (path := jobs.RUNS / f"{case}.undrawn.dht").exists():
            train = suite.sides(suite.load(case))[0]
            side = round(np.sqrt(np.prod(model.manifest.preprocessing.size)) - 8)
            pipeline.run(Dataset(train, "the suite"), Options(size=side)).model.save(path)
        plain = dht.load(path)
        assert plain.manifest.preprocessing.size == model.manifest.preprocessing.size
    plain = dht.Model(plain.file)
    plain.with_regions = lambda scores, *_: scores
    return plain


def speed(case):
    """Milliseconds from decoded pixels to a result, on up to eight good and defective images."""
    model, test = dht.load(model_path(case)), suite.sides(suite.load(case))[1]
    plain, result = without_regions(case, model), {}
    sides = {
        "dht": model.predict_one,
        "f32": lambda pixels: model.score(pixels, None, "latency", "f32"),
        "plain": lambda pixels: plain.score(pixels, None, "latency", "f32"),
    } | ({"unet": peer_predictor(case)} if case in MASKED else {})
    for kind in ("good", "defective"):
        samples = [each for each in test if (each.label == "good") == (kind == "good")]
        if images := [decode(each.path) for each in samples[:: 1 + len(samples) // 8]]:
            calls = {name: lambda f=f, xs=images: list(map(f, xs)) for name, f in sides.items()}
            times = in_turns(calls, rounds=7, seconds=0.15)
            result[kind] = {name: float(np.median(t)) / len(images) for name, t in times.items()}
    return result


def share(flags):
    return f"{sum(flags)} of {len(flags)}"


def mask_tables():
    rows, ratios, details = [], [], []
    for case in (*MASKED, BOXED):
        if not (run := jobs.stored(f"{case}.regions")):
            continue
        figures, regions = run["figures"], run["figures"]["regions"]
        line = ["", ""]
        if "escapes" in figures:
            escapes = figures["escapes"]
            line = [f"{figures['good_passed']:.0%}", f"{escapes['count']} of {escapes['parts']}"]
        details.append(
            [f"`{case}`", "{}x{}".format(*run["size"]), f"{run['training']:.0f} s"]
            + [f"{regions['recall']:.0%}", f"{regions['false_per_image']:.2f}"]
            + [f"{regions['ap50']:.3f}", f"{100 * figures['balanced_accuracy']:.1f}", *line]
        )
        if theirs := jobs.stored(f"{case}.unet"):
            mine, best = np.mean(run["dices"]), np.mean(theirs["dices"], 0).max()
            ratios.append((1.01 - mine) / (1.01 - best))
            rows.append(
                [f"`{case}`", str(len(run["dices"])), f"**{mine:.3f}**", f"{best:.3f}"]
                + [f"{ratios[-1]:.2f}", f"{run['training']:.0f} s", f"{theirs['training']:.0f} s"]
            )
    rows.append(["Geometric mean", "", "", "", f"**{np.exp(np.log(ratios).mean()):.2f}**", "", ""])
    header = ["Case", "Images", "Dice: dht", "U-Net", "Error ratio", "CPU time: dht", "U-Net"]
    yield "dice", jobs.table(header, rows)
    header = ["Case", "Input", "CPU time", "Defects found", "False regions an image", "AP50"]
    yield (
        "cases",
        jobs.table([*header, "Balanced accuracy", "Good images passed", "Escapes"], details),
    )


def other_tables():
    if run := jobs.stored(f"{UNLABELLED}.regions"):
        yield "pixels", f"The pixel AUROC on `{UNLABELLED}` is **{100 * run['pixel_auroc']:.1f}**."
    rows = [
        [level, *(share(run[key]) for key in ("within", "over", "just_over", "under"))]
        for level in known_sizes.LEVELS
        if (run := jobs.stored(f"sizes.{level}"))
    ]
    header = ["Trained on", "Length within 10% or 3 px", "Passed: 25% over the limit or more"]
    yield "sizes", jobs.table([*header, "Less far over", "25% under it or more"], rows)
    rows = [
        [f"`{case}`", kind, f"{times['dht']:.1f}"]
        + (
            [f"{times['unet']:.1f}", f"**{times['unet'] / times['dht']:.1f}x**"]
            if "unet" in times
            else ["", ""]
        )
        + [
            f"{times['f32']:.1f}",
            f"{times['plain']:.1f}",
            f"**{times['f32'] / times['plain'] - 1:+.0%}**",
        ]
        for case in (*MASKED, BOXED, UNLABELLED)
        for kind in ("good", "defective")
        if (times := (jobs.stored(f"{case}.region-speed") or {}).get(kind))
    ]
    header = ["Case", "Images", "dht, ms", "U-Net, ms", "Speed", "dht in float32"]
    yield "speed", jobs.table([*header, "Without regions", "Added"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--cases", nargs="*", default=(*MASKED, BOXED, UNLABELLED))
    asked = parser.parse_args()
    for case in asked.cases:
        if "dht" in asked.only:
            jobs.run(f"{case}.regions", ours, case)
        if "unet" in asked.only and case in MASKED:
            jobs.run(f"{case}.unet", peer, case)
        if "speed" in asked.only:
            jobs.run(f"{case}.region-speed", speed, case)
    for level in known_sizes.LEVELS if "sizes" in asked.only else ():
        jobs.run(f"sizes.{level}", known_sizes.run, level)
    for marker, text in (*mask_tables(), *other_tables()):
        jobs.publish(PAGE, marker, text)


if __name__ == "__main__":
    main()
