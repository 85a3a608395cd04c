"""The network and the Python API beside peers: the same engine, threads and precision, in turns.

python -m benchmarks.speed          # needs the `neu` runs of benchmarks.accuracy for its plot
"""

from functools import cache, partial

import cv2
import matplotlib.pyplot as plt
import numpy as np
import timm

import dht
from benchmarks import accuracy, jobs, suite
from benchmarks.peers import PEERS
from benchmarks.timing import in_turns, ratio
from dht.core.parallel import ordered_map
from dht.data.decode import decode
from dht.models.extractor import FeatureExtractor
from dht.runtime.engines import compile_graph
from dht.training.graphs import trace
from dht.training.supervised import OnCanvases

SWIN = "swin_small_patch4_window7_224"
STREAM = 16  # images in one turn of throughput


@cache
def graph(name, side):
    """Each takes the same input: channels last, in 0..1."""
    if name in ("nano", "paper"):
        module = FeatureExtractor(dht.create_model(name), 3, with_patches=False)
    else:
        module = OnCanvases(timm.create_model(PEERS.get(name, name), pretrained=name in PEERS))
    return trace(module, (1, side, side, 3), "x", ["y"])


def race(names, side, mode, precision="f32", engine="openvino"):
    x = np.random.default_rng(0).random((1, side, side, 3), np.float32)
    engines = {n: compile_graph(graph(n, side), mode, engine, precision=precision) for n in names}
    if mode == "latency":
        return in_turns({name: partial(run, x) for name, run in engines.items()})
    streams = {
        n: lambda run=run: list(ordered_map(run, [x] * STREAM, 4)) for n, run in engines.items()
    }
    return {name: times / STREAM for name, times in in_turns(streams).items()}


def networks():
    rows, names = [], ["nano", *PEERS]
    setups = [
        (s, m, p, "openvino")
        for p in ("f32", "bf16")
        for s in (224, 512)
        for m in ("latency", "throughput")
    ]
    for setup in [*setups, (224, "latency", "f32", "onnxruntime")]:
        times = race(names, *setup)
        rows.append(
            [
                *map(str, setup),
                *(f"{np.median(t):.2f}" for t in times.values()),
                ratio(times["resnet18"], times["nano"]),
            ]
        )
    yield jobs.table(["Side", "Mode", "Precision", "Engine", *names, "Faster than ResNet-18"], rows)
    plot({name: float(cell) for name, cell in zip(names, rows[0][4:], strict=False)})
    rows = []
    for mode in ("latency", "throughput"):
        ours, theirs = race(["paper", SWIN], 224, mode).values()
        rows.append(
            [mode, f"{np.median(ours):.1f}", f"{np.median(theirs):.1f}", ratio(theirs, ours)]
        )
    yield jobs.table(["224, f32, OpenVINO", "`paper`", "Swin-S", "Faster than Swin-S"], rows)


def pixels_to_result():
    model, pixels = dht.load(jobs.RUNS / "neu.fast.dht"), decode(suite.load("neu")[0].path)
    plain = dht.load(jobs.RUNS / "neu.fast.dht", "openvino")

    def resnet(run):
        x = cv2.cvtColor(cv2.resize(pixels, (224, 224)), cv2.COLOR_GRAY2RGB)
        return run(x[None] / np.float32(255))[0].argmax()

    rows = []
    for precision, ours in (("f32", plain), ("bf16", model)):
        run = compile_graph(graph("resnet18", 224), "latency", precision=precision)
        calls = {"dht": lambda ours=ours: ours.predict([pixels]), "peer": partial(resnet, run)}
        times = in_turns(calls, rounds=15)
        paused = in_turns(calls, rounds=7, seconds=0.5, pause=0.1)
        for pause, each in (("none", times), ("0.1 s", paused)):
            medians = (f"{np.median(t):.2f}" for t in each.values())
            rows.append([precision, pause, *medians, ratio(each["peer"], each["dht"])])
    header = ["One 200x200 image", "Pause", "`model.predict`", "ResNet-18", "Faster than ResNet-18"]
    yield jobs.table(header, rows)


def plot(latencies):
    """Each network's best method, over the cases that all of them ran at 224x224."""
    cases = [c for c in suite.CASES if (accuracy.result(c, "dht") or {}).get("size") == [224, 224]]
    figure, axes = plt.subplots(figsize=(5.5, 3.2), layout="constrained")
    for name, latency in latencies.items():
        methods = ["dht"] if name == "nano" else [m for m in accuracy.METHODS if m.startswith(name)]
        runs = [[run for m in methods if (run := accuracy.result(case, m))] for case in cases]
        error = np.mean([100 - max(run["score"] for run in each) for each in runs if each])
        axes.scatter(latency, error)
        axes.annotate(name, (latency, error), (0, 6), textcoords="offset points", ha="center")
    axes.margins(0.2)
    axes.set(
        xlabel="ms an image at 224x224",
        ylabel=f"mean error over {len(cases)} cases, %",
        xlim=0,
        ylim=0,
    )
    figure.savefig(jobs.DOCS / "error-latency.png", dpi=110)


if __name__ == "__main__":
    jobs.publish("speed.md", "networks", "\n\n".join([*networks(), *pixels_to_result()]))
