"""Prediction that also writes each image's heatmap to a folder."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dht.core import storage
from dht.core.errors import ImageError
from dht.core.parallel import cores, ordered_map
from dht.core.result import Prediction
from dht.data.decode import decode
from dht.data.files import find_images
from dht.runtime import heatmaps
from dht.runtime.engines import Mode
from dht.runtime.model import Model

ENDING = ".heatmap.jpg"


def with_overlays(model: Model, paths: Sequence[str], folder: Path) -> Iterator[Prediction]:
    storage.check_writable(folder / ENDING)
    mode: Mode = "latency" if len(paths) == 1 and Path(paths[0]).is_file() else "throughput"

    def one(image: str) -> Prediction:
        try:
            result = model.score(pixels := decode(image), image, mode)
        except ImageError as error:
            return Prediction.failed(image, str(error))
        if result.heatmap is None:
            return result
        # Images of one name in several folders each get their own.
        tag = hashlib.sha256(os.fsencode(Path(image).absolute())).hexdigest()[:8]
        target = folder / f"{Path(image).stem[:60]}-{tag}{ENDING}"
        picture = heatmaps.overlay(
            pixels, result.heatmap, model.manifest.preprocessing.region, regions=result.regions
        )
        target.write_bytes(heatmaps.encode(picture))
        return replace(result, overlay=str(target))

    def is_ours(image: str) -> bool:
        return image.endswith(ENDING) and Path(image).parent.samefile(folder)

    return ordered_map(one, (i for i in find_images(paths) if not is_ours(i)), 2 * cores())
