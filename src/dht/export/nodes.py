"""Builds an ONNX graph a node at a time."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Nodes:
    """`nodes.op("Add", x, 1.0)` returns the name of the sum. Numbers become constants."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        out = out or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [out], out, **attributes))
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

    def include_for_each(self, model: onnx.ModelProto, prefix: str, xs: str) -> str:
        """Runs `model` on each of `xs` in turn, as a batch of one, and stacks the results."""
        body = onnx.compose.add_prefix(model, prefix).graph
        body.input[0].type.tensor_type.shape.dim[0].dim_value = 1
        body.output[0].type.tensor_type.ClearField("shape")
        return self.op("Scan", xs, body=body, num_scan_inputs=1)

    def chain(self, kind: str, first: str, *others: str) -> str:
        for other in others:
            first = self.op(kind, first, other)
        return first
