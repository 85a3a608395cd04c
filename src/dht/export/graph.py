"""Wraps a model's two graphs in its preprocessing and its decision rule.

These nodes restate `Preprocessing.canvas` and `runtime.decisions`, and `export.check` holds them
to it. docs/export.md describes the inputs and outputs.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dht.data.preprocess import CLIP, Preprocessing
from dht.presets import CELL
from dht.runtime import tiling
from dht.runtime.decisions import DECISIONS
from dht.runtime.manifest import Manifest

PASS, REJECT, REVIEW, ERROR = range(len(DECISIONS))


class Nodes:
    """`nodes.op("Add", x, 1.0)` returns the name of the sum. Numbers become constants."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        out = out or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [out], **attributes))
        return out

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def include(self, model: onnx.ModelProto, prefix: str, x: str) -> list[str]:
        graph = onnx.compose.add_prefix(model, prefix).graph
        self.op("Identity", x, out=graph.input[0].name)
        self.nodes += graph.node
        self.constants += graph.initializer
        return [output.name for output in graph.output]

    def any_of(self, first: str, *others: str) -> str:
        for other in others:
            first = self.op("Or", first, other)
        return first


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
    batch = n.op("Reshape", n.op("Concat", *tiles, axis=1), [-1, *p.tile_shape])
    numbers = np.arange(len(places) * p.tile_shape[0] * p.tile_shape[1] // CELL**2)
    kept = tiling.stitch(numbers.reshape(len(places), p.tile_shape[0] // CELL, -1, 1), p)[..., 0]
    cells = n.op("Reshape", n.include(backbone, "backbone/", batch)[0], [-1, len(numbers), dim])
    return n.op("Gather", cells, kept, axis=1)


def _decision(n: Nodes, manifest: Manifest) -> None:
    thresholds, region = manifest.thresholds[-1], manifest.preprocessing.region
    if manifest.good is None:
        confidence = n.op("ReduceMax", "probabilities", [1], keepdims=0)
        is_sure = n.op("GreaterOrEqual", confidence, thresholds.limits.min_confidence)
        decision = n.op("Where", is_sure, REJECT, REVIEW)
    else:
        below = -np.inf if thresholds.pass_below is None else thresholds.pass_below
        label = n.op("ArgMax", "probabilities", axis=1, keepdims=0)
        decision = n.op(
            "Where",
            n.op("Equal", label, manifest.classes.index(manifest.good)),
            n.op("Where", n.op("Less", "defect_score", below), PASS, REVIEW),
            n.op("Where", n.op("Greater", "defect_score", thresholds.reject_above), REJECT, REVIEW),
        )
    shape = n.op("Cast", n.op("Shape", "image"), to=TensorProto.FLOAT)
    height, width = n.op("Gather", shape, 1), n.op("Gather", shape, 2)
    unfamiliar = [n.op("Greater", "novelty", thresholds.limits.max_novelty)]
    sizes = height, width, n.op("Div", width, height)
    for value, (low, high) in zip(sizes, manifest.sizes.limits(), strict=True):
        unfamiliar += [n.op("Less", value, low), n.op("Greater", value, high)]
    decision = n.op("Where", n.any_of(*unfamiliar), REVIEW, decision)

    checked = n.op("Add", "defect_score", "novelty")
    if manifest.preprocessing.depth == "float32":  # clipping would hide them
        checked = n.op("Add", checked, n.op("ReduceMean", "image", [1, 2, 3], keepdims=0))
    faults = [n.op("IsNaN", checked), n.op("IsInf", checked)]
    if region:
        faults.append(n.op("Less", height, float(region.y + region.height)))
        faults.append(n.op("Less", width, float(region.x + region.width)))
    n.op("Where", n.any_of(*faults), ERROR, decision, out="decision")


def standalone(
    manifest: Manifest, backbone: onnx.ModelProto, head: onnx.ModelProto, model_hash: str
) -> onnx.ModelProto:
    n, p = Nodes(), manifest.preprocessing
    dim = head.graph.input[0].type.tensor_type.shape.dim[3].dim_value
    outputs: dict[str, Sequence[int]] = {
        "probabilities": [len(manifest.classes)],
        "defect_score": [],
        "novelty": [],
        "heatmap": p.grid,
    }
    scored = n.include(head, "head/", _cells(n, p, _canvas(n, p), backbone, dim))
    for name, value in zip(outputs, scored, strict=True):
        n.op("Identity", value, out=name)
    _decision(n, manifest)

    info, pixel = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(np.dtype(p.depth))
    graph = helper.make_graph(
        n.nodes,
        "dht",
        [info("image", pixel, ["N", "H", "W", p.channels])],
        [info(name, TensorProto.FLOAT, ["N", *shape]) for name, shape in outputs.items()]
        + [info("decision", TensorProto.INT64, ["N"])],
        n.constants,
    )
    model = helper.make_model(graph, opset_imports=head.opset_import, ir_version=head.ir_version)
    metadata = {
        "classes": manifest.classes,
        "good": manifest.good,
        "decisions": DECISIONS,
        "thresholds": manifest.thresholds[-1].model_dump(),
        "region": p.region and p.region.model_dump(),
        "model": model_hash,
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model
