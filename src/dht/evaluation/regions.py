"""How well the regions that were found match those that were drawn."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dht.core.metrics import RegionMetrics, SizeRecall
from dht.core.regions import Region
from dht.data.outlines import runs_of
from dht.data.survey import Picture
from dht.evaluation.coco import annotation_of
from dht.evaluation.drawn import drawn_in
from dht.runtime.manifest import Manifest

TOUCHING = 0.1  # of the smaller of the two, from which a region and a drawn defect match
LENGTHS = 0, 10, 30, 100, 300, 1000, None  # pixels
type Rle = dict[str, Any]


@dataclass(frozen=True)
class Truth:
    """What is drawn in one image. It is empty for a good one, and for one with a label alone."""

    height: int
    width: int
    regions: list[Region]
    masks: list[Rle]
    is_outlined: bool  # with no box among them

    @classmethod
    def of(cls, picture: Picture, manifest: Manifest) -> Truth:
        size = picture.height, picture.width
        drawn = list(drawn_in(picture.sample, *size, manifest))
        runs = (runs_of(d.mask, *size, (d.window[1].start, d.window[0].start)) for d in drawn)
        masks = [rle.frPyObjects({"size": size, "counts": each.counts}, *size) for each in runs]
        is_outlined = bool(drawn) and not any(each.is_box for each in drawn)
        return cls(*size, [each.region for each in drawn], masks, is_outlined)

    def masks_of(self, regions: Sequence[Region]) -> list[Rle]:
        polygons = [np.ravel(region["polygon"]).tolist() for region in regions]
        return rle.frPyObjects(polygons, self.height, self.width) if polygons else []

    def dice(self, found: list[Rle]) -> float:
        """Of all the drawn pixels and all the found ones, whatever their classes."""
        iou = rle.iou([rle.merge(found)], [rle.merge(self.masks)], [0])[0, 0] if found else 0
        return float(2 * iou / (1 + iou))

    def matches(self, found: list[Rle]) -> np.ndarray:
        """(found, drawn). As a crowd, a mask's overlap is a share of the other's area."""
        if not (found and self.masks):
            return np.zeros((len(found), len(self.masks)), bool)
        of_found = rle.iou(found, self.masks, [1] * len(self.masks))
        return np.maximum(of_found, rle.iou(self.masks, found, [1] * len(found)).T) >= TOUCHING


def _average_precision(
    truths: Sequence[Truth], found: Sequence[list[Region]], kind: str
) -> tuple[float, float]:
    """At an IoU of 0.5, and averaged over 0.5 to 0.95. `kind` is COCO's: bbox or segm."""
    labels = sorted({r["label"] for each in (*found, *(t.regions for t in truths)) for r in each})

    def as_coco(regions: Sequence[list[Region]], masks: Sequence[list[Rle]]) -> COCO:
        annotations = [
            annotation_of(region, image, labels.index(region["label"])) | {"segmentation": mask}
            for image, pairs in enumerate(zip(regions, masks, strict=True))
            for region, mask in zip(*pairs, strict=True)
        ]
        coco = COCO()
        coco.dataset = {
            "images": [
                {"id": n, "height": t.height, "width": t.width} for n, t in enumerate(truths)
            ],
            "categories": [{"id": number} for number in range(len(labels))],
            "annotations": [each | {"id": n} for n, each in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        drawn = as_coco([t.regions for t in truths], [t.masks for t in truths])
        ours = as_coco(found, [t.masks_of(each) for t, each in zip(truths, found, strict=True)])
        scorer = COCOeval(drawn, ours, kind)
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [100]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"]  # -1 for a class that is drawn nowhere
    return float(precision[0][precision[0] >= 0].mean()), float(precision[precision >= 0].mean())


def region_metrics(
    truths: Sequence[Truth], found: Sequence[list[Region]], is_good: Sequence[bool]
) -> RegionMetrics | None:
    """Over the good images and the drawn ones. None where nothing is drawn."""
    rows = [row for row, truth in enumerate(truths) if truth.regions or is_good[row]]
    truths, found = [truths[row] for row in rows], [found[row] for row in rows]
    lengths = np.array([region["length"] for truth in truths for region in truth.regions])
    if not len(lengths):
        return None
    masks = [truth.masks_of(regions) for truth, regions in zip(truths, found, strict=True)]
    matches = [truth.matches(each) for truth, each in zip(truths, masks, strict=True)]
    is_found = np.concatenate([each.any(0) for each in matches])
    dices = [t.dice(each) for t, each in zip(truths, masks, strict=True) if t.is_outlined]
    by_length: list[SizeRecall] = [
        {
            "from_px": low or 0,
            "to_px": high,
            "defects": int(ours.sum()),
            "found": int(is_found[ours].sum()),
        }
        for low, high in pairwise(LENGTHS)
        if (ours := (lengths >= low) & (lengths < (high or np.inf))).any()
    ]
    ap50, ap = _average_precision(truths, found, "bbox")
    has_masks = all(truth.is_outlined for truth in truths if truth.regions)
    mask_ap50, mask_ap = _average_precision(truths, found, "segm") if has_masks else (None, None)
    return {
        "images": len(rows),
        "defects": len(lengths),
        "recall": float(is_found.mean()),
        "false_per_image": float(np.mean([(~each.any(1)).sum() for each in matches])),
        "dice": float(np.mean(dices)) if dices else None,
        "ap50": ap50,
        "ap": ap,
        "mask_ap50": mask_ap50,
        "mask_ap": mask_ap,
        "by_length": by_length,
    }
