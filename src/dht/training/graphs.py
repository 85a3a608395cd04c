"""Traces torch modules to ONNX."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import nn

from dht.models.backbones.norm import precomputed
from dht.runtime.engines import BATCH

OPSET = 20


class Named(nn.Module):
    """Some of a module's named outputs, in order."""

    def __init__(self, module: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.module(x)
        return tuple(found[name] for name in self.names)


def trace(module: nn.Module, shape: Sequence[int], inputs: str, outputs: Sequence[str]) -> bytes:
    """A graph for inputs of this shape, at any batch size.

    The tracing exporter takes a second where the default one takes twenty. Its warnings say that
    it is the older one, and that sizes become constants, which is the intent.
    """
    graph, example = io.BytesIO(), torch.zeros(*shape)
    with warnings.catch_warnings(), torch.no_grad(), precomputed(module):
        warnings.simplefilter("ignore")
        module.eval()(example)  # so that the trace meets DTN's constants ready-made
        torch.onnx.export(
            module,
            (example,),
            graph,  # type: ignore[arg-type]
            input_names=[inputs],
            output_names=list(outputs),
            dynamic_axes={inputs: {0: BATCH}},
            opset_version=OPSET,
            dynamo=False,
        )
    return graph.getvalue()
