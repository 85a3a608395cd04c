"""Builds an export, checks it, and only then puts it in place."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import onnx

from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.tolerances import Tolerances
from dht.data.files import find_images
from dht.data.layouts import find_samples
from dht.export import check
from dht.export.graph import standalone
from dht.export.int8 import quantized
from dht.runtime import engines, tiling
from dht.runtime.model import Model
from dht.runtime.model_file import BACKBONE, HEAD, REFINER

MAX_CHECKED = 200
# The least images, and the pixels in them all. A float32 graph that is wrong is so on most images.
BRIEF, THOROUGH = (2, 25e6), (12, 200e6)
CALIBRATION_TILES = 100


def _some(model: Model, paths: Sequence[str], *, is_int8: bool) -> list[str]:
    """Evenly through the named images, or else the training data if it is still there."""
    found, options = list(find_images(paths)), model.manifest.settings.options
    if not paths and (source := model.manifest.settings.data.source):
        with suppress(DHTError, OSError):
            dataset = find_samples(source, options.task, options.good_only, options.good)
            found = [str(sample.path) for sample in dataset.samples]
    canvas = model.manifest.preprocessing
    least, pixels = THOROUGH if paths or is_int8 else BRIEF
    most = max(least, min(MAX_CHECKED, int(pixels / (canvas.height * canvas.width))))
    return found[:: max(1, -(-len(found) // most))]


def export(
    model: Model,
    out: Path,
    samples: Sequence[str] = (),
    *,
    int8: bool = False,
    calibrate: Sequence[str] = (),
) -> int:
    """Writes ONNX, or OpenVINO IR for a name in .xml. Returns how many files it was checked on."""
    if out.suffix not in (".onnx", ".xml"):
        raise DHTError(f"{out} must end in .onnx, or in .xml for OpenVINO.")
    storage.check_writable(out)
    preprocessing, paths = model.manifest.preprocessing, _some(model, samples, is_int8=int8)
    if samples and not any(check.files(model, paths)):
        raise DHTError("--samples holds no image that the model can score.")
    if model.rule.tolerances:
        progress.note("The export applies no tolerance: it passes only parts with no defect.")
    graphs = {
        name: onnx.load_model_from_string(engines.checked(model.file.members[name]))
        for name in (BACKBONE, HEAD, REFINER)
        if name in model.file.members
    }
    backbone = graphs[BACKBONE]
    if int8:
        shown = _some(model, calibrate, is_int8=True) if calibrate else paths[::2]
        familiar = [(result.novelty or 2) <= 1 for result in model.stream(shown)]
        if sum(familiar) < len(familiar) / 2:
            raise DHTError(
                "nothing was written: most calibration images are unlike those trained on. "
                "Calibrate on typical images."
            )
        canvases = (preprocessing.canvas(pixels) for _, pixels in check.files(model, shown))
        tiles = list(
            islice((t for c in canvases for t in tiling.cut(c, preprocessing)), CALIBRATION_TILES)
        )
        if not tiles:
            raise DHTError("--int8 needs typical images. Name some with --samples.")
        backbone = quantized(backbone, tiles)
    graph = standalone(model.manifest, backbone, graphs[HEAD], graphs.get(REFINER), model.hash)

    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, out.name)
        if out.suffix == ".xml":
            engines.resolve("openvino")
            converted = engines.openvino().Core().read_model(graph.SerializeToString())
            for entry in graph.metadata_props:
                converted.set_rt_info(entry.value, entry.key)
            engines.openvino().save_model(converted, draft, compress_to_fp16=False)
        else:
            draft.write_bytes(graph.SerializeToString())
        count = check.check(
            model.with_limits(tolerances=Tolerances()) if model.rule.tolerances else model,
            draft,
            paths,
            int8,
        )
        for file in sorted(Path(folder).iterdir()):
            storage.write(out.with_name(file.name), file.read_bytes())
    return count
