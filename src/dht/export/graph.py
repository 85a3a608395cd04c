"""Wraps a model's graphs in its preprocessing and its decision rule.

The decision is built from the model's `Rule`. The other nodes restate `Preprocessing.canvas`, and
`export.check` holds them to it. docs/export.md describes the inputs and outputs.
"""

import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from dht.core.presets import CELL
from dht.core.result import ANOMALY, DECISIONS
from dht.data.preprocess import CLIP, Preprocessing
from dht.export.class_maps import class_maps
from dht.export.nodes import Nodes
from dht.runtime import tiling
from dht.runtime.manifest import Manifest
from dht.runtime.rule import CAMERA, Rule

MAPS = "anomaly_map", "class_maps", "boxes"  # the outputs that follow the decision


def _canvas(n: Nodes, p: Preprocessing) -> str:
    x = n.op("Cast", "image", to=TensorProto.FLOAT)
    if r := p.region:  # padded first, so that too small an image gives a decision and no crash
        short = n.op("Max", n.op("Sub", [0, r.y + r.height, r.x + r.width, 0], n.op("Shape", x)), 0)
        x = n.op("Pad", x, n.op("Concat", [0, 0, 0, 0], short, axis=0))
        x = n.op("Slice", x, [r.y, r.x], [r.y + r.height, r.x + r.width], [1, 2])
    down, across = p.oversample
    sizes = [p.channels, p.height * down, p.width * across]
    sizes_with_batch = n.op("Concat", n.op("Shape", x, end=1), sizes, axis=0)
    x = n.op(
        "Resize", n.op("Transpose", x, perm=[0, 3, 1, 2]), "", "", sizes_with_batch, mode="linear"
    )
    if down * across > 1:
        x = n.op("AveragePool", x, kernel_shape=[down, across], strides=[down, across])
    x = n.op(
        "Reshape", n.op("Transpose", x, perm=[0, 2, 3, 1]), [-1, p.height, p.width, p.channels]
    )
    return n.op("Clip", n.op("Mul", n.op("Sub", x, p.low), 1 / (p.high - p.low)), *CLIP)


def _cells(n: Nodes, p: Preprocessing, canvas: str, backbone: onnx.ModelProto, dim: int) -> str:
    places = [place for place, _, _ in p.tiles()]
    if len(places) == 1:
        return n.include(backbone, "backbone/", canvas)[0]
    tiles = [
        n.op(
            "Slice", canvas, [s.start * CELL for s in place], [s.stop * CELL for s in place], [1, 2]
        )
        for place in places
    ]
    batch = n.op("Reshape", n.op("Concat", *tiles, axis=1), [-1, 1, *p.tile_shape])
    numbers = np.arange(len(places) * p.tile_shape[0] * p.tile_shape[1] // CELL**2)
    kept = tiling.stitch(numbers.reshape(len(places), p.tile_shape[0] // CELL, -1, 1), p)[..., 0]
    described = n.include_for_each(backbone, "backbone/", batch)  # so that memory does not grow
    cells = n.op("Reshape", described, [-1, len(numbers), dim])
    return n.op("Gather", cells, kept, axis=1)


def _signals(n: Nodes, manifest: Manifest) -> dict[str, str]:
    """The value that stands for each signal of the rule."""
    shape = n.op("Cast", n.op("Shape", "image"), to=TensorProto.FLOAT)
    height, width = n.op("Gather", shape, 1), n.op("Gather", shape, 2)
    label = n.op("ArgMax", "probabilities", axis=1, keepdims=0)

    def is_label(name: str | None) -> str:
        return n.op("Gather", [float(each == name) for each in manifest.labels], label)

    signals = {name: name for name in ("defect_score", "novelty", "anomaly_score")}
    if manifest.camera:
        signals |= {name: n.op("Gather", "camera", at, axis=1) for at, name in enumerate(CAMERA)}
    if manifest.preprocessing.channels == 3:
        pixels = n.op("Cast", "image", to=TensorProto.FLOAT)
        apart = n.op("Sub", pixels, n.op("Slice", pixels, [1], [2], [3]))
        signals["colour"] = n.op("ReduceMax", n.op("Abs", apart), [1, 2, 3], keepdims=0)
    return signals | {
        "height": height,
        "width": width,
        "aspect": n.op("Div", width, height),
        "confidence": n.op("ReduceMax", "probabilities", [1], keepdims=0),
        "is_good": is_label(manifest.good),
        "is_anomaly": is_label(ANOMALY),
    }


def _decision(n: Nodes, manifest: Manifest) -> None:
    signals, region = _signals(n, manifest), manifest.preprocessing.region
    *clauses, last = Rule(manifest).clauses
    decision: str | int = DECISIONS.index(last.decision)
    for clause in reversed(clauses):
        if all(each.signal in signals for each in clause.when):  # a grey input has no colour
            tests = (
                n.op(
                    "Greater" if each.is_above else "Less", signals[each.signal], float(each.limit)
                )
                for each in clause.when
            )
            holds = n.chain("And", *tests)
            decision = n.op("Where", holds, DECISIONS.index(clause.decision), decision)

    checked = n.op("Add", "defect_score", "novelty")
    if manifest.preprocessing.depth == "float32":  # clipping would hide them
        checked = n.op("Add", checked, n.op("ReduceMean", "image", [1, 2, 3], keepdims=0))
    faults = [n.op("IsNaN", checked), n.op("IsInf", checked)]
    if region:
        faults.append(n.op("Less", signals["height"], float(region.y + region.height)))
        faults.append(n.op("Less", signals["width"], float(region.x + region.width)))
    n.op("Where", n.chain("Or", *faults), DECISIONS.index("error"), decision, out="decision")


def standalone(
    manifest: Manifest,
    backbone: onnx.ModelProto,
    head: onnx.ModelProto,
    refiner: onnx.ModelProto | None,
    model_hash: str,
) -> onnx.ModelProto:
    n, p = Nodes(), manifest.preprocessing
    dim = head.graph.input[0].type.tensor_type.shape.dim[3].dim_value
    canvas, patches = _canvas(n, p), [2 * side for side in p.grid]
    values = n.include(head, "head/", _cells(n, p, canvas, backbone, dim))
    scored = dict(zip(manifest.outputs, values, strict=True))
    if manifest.has_class_maps:
        scored["class_maps"] = class_maps(n, manifest, scored, canvas, refiner)
    shapes: dict[str, Sequence[int]] = {
        "probabilities": [len(manifest.labels)],
        "heatmap": patches if manifest.has_anomaly_model or manifest.has_class_maps else p.grid,
        "camera": [len(CAMERA)],
        "anomaly_map": patches,
        "class_maps": [len(manifest.region_labels), *((p.height, p.width) if refiner else patches)],
        "boxes": [4, *patches],
    }
    for name, value in scored.items():
        n.op("Identity", value, out=name)
    _decision(n, manifest)

    earlier = [name for name in scored if name not in MAPS]
    info, pixel = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(np.dtype(p.depth))
    graph = helper.make_graph(
        n.nodes,
        "dht",
        [info("image", pixel, ["N", "H", "W", p.channels])],
        [
            *(info(name, TensorProto.FLOAT, ["N", *shapes.get(name, ())]) for name in earlier),
            info("decision", TensorProto.INT64, ["N"]),
            *(
                info(name, TensorProto.FLOAT, ["N", *shapes[name]])
                for name in scored
                if name in MAPS
            ),
        ],
        n.constants,
    )
    model = helper.make_model(graph, opset_imports=head.opset_import, ir_version=head.ir_version)
    metadata = {
        "classes": manifest.labels,
        "region_labels": manifest.region_labels,
        "drawn_as": manifest.drawn_as,
        "mm_per_px": manifest.mm_per_px,
        "good": manifest.good,
        "decisions": DECISIONS,
        "thresholds": manifest.thresholds[-1].model_dump(),
        "region": p.region and p.region.model_dump(),
        "model": model_hash,
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model
