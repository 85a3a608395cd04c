"""Regions in COCO's format, which labelling tools import."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dht import __version__
from dht.core import storage
from dht.core.regions import Region
from dht.core.result import Prediction
from dht.runtime.model import Model


def annotation_of(region: Region, image: int, category: int) -> dict[str, object]:
    x0, y0, x1, y1 = region["box"]
    return {
        "image_id": image,
        "category_id": category,
        "segmentation": [[number for point in region["polygon"] for number in point]],
        "bbox": [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)],
        "area": region["area"],
        "iscrowd": 0,
        "score": region["score"],
    }


def written_as_coco(
    results: Iterable[Prediction], model: Model, paths: Sequence[str], out: Path
) -> Iterator[Prediction]:
    """Passes the results on, and writes the file after the last.

    Images are named from the folder that holds all of `paths`. One with an error is left out.
    """
    folders = [Path(path).absolute() for path in paths]
    root = os.path.commonpath([each if each.is_dir() else each.parent for each in folders])
    categories = {name: number for number, name in enumerate(model.manifest.region_labels, 1)}
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for result in results:
        yield result
        if result.image and result.size:
            number, (width, height) = len(images) + 1, result.size
            name = Path(result.image).absolute().relative_to(root).as_posix()
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            annotations += (
                annotation_of(r, number, categories[r["label"]]) for r in result.regions
            )
    coco = {
        "info": {"description": f"Model-labelled, by dht-vision {__version__}, model {model.hash}"},
        "licenses": [],
        "categories": [
            {"id": n, "name": name, "supercategory": ""} for name, n in categories.items()
        ],
        "images": images,
        "annotations": [{"id": number} | each for number, each in enumerate(annotations, 1)],
    }
    if images:
        storage.write(out, json.dumps(coco).encode())
