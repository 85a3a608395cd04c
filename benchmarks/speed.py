"""The network alone beside peers: the same engine, threads and precision, in turns.

python -m benchmarks.speed    # it also draws a plot, if benchmarks.accuracy has run the peers
"""

from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import timm

import dht
from benchmarks import accuracy, jobs, suite
from benchmarks.peers import PEERS
from benchmarks.timing import in_turns, ratio
from dht.core.parallel import ordered_map
from dht.core.presets import PRESETS
from dht.models.extractor import FeatureExtractor
from dht.runtime.engines import compile_graph, has_bfloat16
from dht.training.graphs import trace
from dht.training.supervised import OnCanvases

SWIN = "swin_small_patch4_window7_224"
OURS = "nano", "compact-nano"
PRECISIONS = ("f32", "bf16") if has_bfloat16() else ("f32",)
STREAM = 16  # images in one turn of throughput


@cache
def graph(name, height, width):
    """Each takes the same input: channels last, in 0..1."""
    if name in PRESETS:
        module = FeatureExtractor(dht.create_model(name), 3, with_patches=False)
    else:
        module = OnCanvases(timm.create_model(PEERS.get(name, name)))
    return trace(module, (1, height, width, 3), "x", ["y"])


def race(names, side, mode, precision="f32", engine="openvino"):
    x = np.random.default_rng(0).random((1, side, side, 3), np.float32)
    engines = {
        n: compile_graph(graph(n, side, side), mode, engine, precision=precision) for n in names
    }
    if mode == "latency":
        return in_turns({name: partial(run, x) for name, run in engines.items()})
    streams = {
        n: lambda run=run: list(ordered_map(run, [x] * STREAM, 4)) for n, run in engines.items()
    }
    return {name: times / STREAM for name, times in in_turns(streams).items()}


def networks():
    rows, names = [], [*OURS, *PEERS]
    setups = [
        (s, m, p, "openvino")
        for p in PRECISIONS
        for s in (224, 512)
        for m in ("latency", "throughput")
    ]
    for setup in [*setups, (224, "latency", "f32", "onnxruntime")]:
        times = race(names, *setup)
        rows.append(
            [
                *map(str, setup),
                *(f"{np.median(t):.2f}" for t in times.values()),
                *(ratio(times["resnet18"], times[name]) for name in OURS),
            ]
        )
    against = (f"{name} against ResNet-18" for name in OURS)
    yield jobs.table(["Side", "Mode", "Precision", "Engine", *names, *against], rows)
    if jobs.stored("neu.resnet18.frozen.224"):
        latencies = dict(zip(names, map(float, rows[0][4:]), strict=False))
        plot({name: latencies[name] for name in ("nano", *PEERS)})
    rows = []
    for mode in ("latency", "throughput"):
        ours, theirs = race(["paper", SWIN], 224, mode).values()
        rows.append(
            [mode, f"{np.median(ours):.1f}", f"{np.median(theirs):.1f}", ratio(theirs, ours)]
        )
    yield jobs.table(["224, f32, OpenVINO", "`paper`", "Swin-S", "Faster than Swin-S"], rows)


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
    jobs.publish("speed.md", f"networks, {PRECISIONS[-1]}", "\n\n".join(networks()))
