"""The export's map for each class. docs/export.md has the recipe from these to regions."""

import onnx

from dht.core.presets import ANOMALY_SLOPE, PATCH
from dht.core.result import ANOMALY
from dht.export.nodes import Nodes
from dht.runtime.manifest import Manifest
from dht.runtime.regions.blobs import HALO
from dht.runtime.regions.refined import MARKED


def _nearby(n: Nodes, x: str, reach: int) -> str:
    return n.op("MaxPool", x, kernel_shape=[2 * reach + 1] * 2, pads=[reach] * 4)


def _enlarged(n: Nodes, x: str, mode: str = "linear") -> str:
    return n.op("Resize", x, "", [1.0, 1, PATCH, PATCH], mode=mode)


def _refined(n: Nodes, marks: str, canvas: str, refiner: onnx.ModelProto) -> str:
    """The refiner's outlines, each pixel in the map of its likeliest class."""
    is_marked = n.op("Greater", n.op("ReduceSum", marks, [1]), MARKED)
    is_near = _nearby(n, n.op("Cast", is_marked, to=onnx.TensorProto.FLOAT), 1)
    marks = _enlarged(n, marks)
    view = n.op("Concat", n.op("Transpose", canvas, perm=[0, 3, 1, 2]), marks, axis=1)
    inside = n.op("Sigmoid", n.include(refiner, "refiner/", view)[0])
    inside = n.op("Mul", inside, _enlarged(n, is_near, "nearest"))
    return n.op("Mul", inside, n.op("Hardmax", marks, axis=1))


def class_maps(
    n: Nodes, manifest: Manifest, head: dict[str, str], canvas: str, refiner: onnx.ModelProto | None
) -> str:
    """Over `region_labels`, as fine as the canvas where there is a refiner, and else in patches."""
    mapped = manifest.mapped_classes

    def channels(maps: str, numbers: list[int]) -> str:
        return n.op("Gather", maps, numbers, axis=1)

    found = {name: channels(head["class_maps"], [at]) for at, name in enumerate(mapped)}
    if "anomaly_map" in head and ANOMALY not in found:
        odds = n.op("Mul", n.op("Sub", head["anomaly_map"], 1.0), ANOMALY_SLOPE)
        found[ANOMALY] = n.op("Unsqueeze", n.op("Sigmoid", odds), [1])
        if mapped:  # what has a name is no anomaly
            named = _nearby(n, n.op("ReduceMax", head["class_maps"], [1]), HALO)
            found[ANOMALY] = n.op("Mul", found[ANOMALY], n.op("Sub", 1.0, named))
    if refiner:
        outlined = [name for name, kind in manifest.drawn_as.items() if kind == "outlines"]
        marks = channels(head["class_maps"], [mapped.index(name) for name in outlined])
        refined = _refined(n, marks, canvas, refiner)
        found = {
            name: channels(refined, [outlined.index(name)])
            if name in outlined
            else _enlarged(n, each)
            for name, each in found.items()
        }
    return n.op("Concat", *(found[name] for name in manifest.region_labels), axis=1)
