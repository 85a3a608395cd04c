"""Quantizes the backbone's linear layers. Norms, attention and the head stay in float32."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from dht.runtime.engines import onnxruntime


def quantized(backbone: onnx.ModelProto, tiles: Iterable[np.ndarray]) -> onnx.ModelProto:
    onnxruntime()
    from onnxruntime import quantization

    feeds = ({backbone.graph.input[0].name: tile} for tile in tiles)

    class Tiles(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    # The MLPs hold two thirds of the arithmetic. The first stage's errors would reach all others.
    names = [n.name for n in backbone.graph.node if "/fc" in n.name and "stages.0" not in n.name]
    kinds = ["Gemm", "Conv"] if names else ["Gemm"]  # with no names, all of a kind are quantized
    logging.disable(logging.WARNING)  # advice on steps that this graph does not need
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                backbone,
                path := Path(folder, "int8.onnx"),
                Tiles(),
                op_types_to_quantize=kinds,
                nodes_to_quantize=names,
                per_channel=True,
                reduce_range=True,  # 7-bit weights: CPUs without VNNI saturate on 8
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": kinds},
            )
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
