"""What bfloat16 and INT8 would gain, and how many test decisions they would change.

python -m benchmarks.precision      # needs the runs of benchmarks.accuracy
"""

import numpy as np
import onnx

import dht
from benchmarks import jobs, suite
from benchmarks.timing import in_turns, ratio
from dht.data.decode import decode
from dht.export.int8 import quantized
from dht.runtime.engines import compile_graph
from dht.runtime.model_file import BACKBONE


def rows(case):
    model, (train, test) = dht.load(jobs.RUNS / f"{case}.fast.dht"), suite.sides(suite.load(case))
    graph, (plain, head) = model.file.members[BACKBONE], model.engines("throughput")
    tiles = [model.manifest.preprocessing.canvas(decode(s.path))[None] for s in train[::20]]
    int8 = quantized(onnx.load_model_from_string(graph), tiles).SerializeToString()
    backbones = {
        "f32": plain,
        "bf16": compile_graph(graph, "throughput", precision="bf16"),
        "INT8": compile_graph(int8, "throughput"),
    }
    times = in_turns({name: lambda run=run: run(tiles[0]) for name, run in backbones.items()})
    exact = None
    for name, backbone in backbones.items():
        model._engines["throughput"] = backbone, head
        results = model.predict(sample.path for sample in test)
        exact = exact or results
        pairs = list(zip(exact, results, strict=True))
        changed = sum((a.decision, a.label) != (b.decision, b.label) for a, b in pairs)
        gap = np.max(
            [abs(a.probabilities[c] - b.probabilities[c]) for a, b in pairs for c in model.classes]
        )
        if name != "f32":
            yield [
                f"`{case}`",
                name,
                ratio(times["f32"], times[name]),
                f"{changed} of {len(test)}",
                f"{gap:.3f}",
            ]


if __name__ == "__main__":
    header = [
        "Case",
        "Backbone",
        "Speed on one core",
        "Labels or decisions changed",
        "Largest change in a probability",
    ]
    jobs.publish("speed.md", "precision", jobs.table(header, [*rows("neu"), *rows("elpv")]))
