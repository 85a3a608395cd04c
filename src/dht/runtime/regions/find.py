"""Finds one image's regions, each in the best way that its class's labels allow."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dht.core.geometry import Roi
from dht.core.presets import PATCH
from dht.core.regions import Region
from dht.core.result import ANOMALY
from dht.runtime.acceptance import local_score
from dht.runtime.engines import Engine
from dht.runtime.manifest import Manifest, Scores
from dht.runtime.regions.blobs import HALO, MOST, Blob, around, grown
from dht.runtime.regions.boxes import boxed
from dht.runtime.regions.contrast import standing_out
from dht.runtime.regions.measure import Placed, region_of, size_of
from dht.runtime.regions.refined import outlined
from dht.runtime.regions.surroundings import beside
from dht.runtime.regions.warmth import Warmth

UNSEEN = 0.05  # the decoder's probability below which it has no place to show
LIKELY = 0.3  # the decoder's score from which a place with an outline is a defect
LEAST_ERROR, EDGE_ERROR = 0.1, 1.0  # a share of a size; and canvas pixels to each side


class Found(NamedTuple):
    label: str
    score: float
    blob: Blob


class Finder:
    """`outputs` are the head's for this canvas, by name."""

    def __init__(
        self,
        manifest: Manifest,
        canvas: np.ndarray,
        outputs: Mapping[str, np.ndarray],
        scores: Scores,
    ) -> None:
        self.manifest, self.canvas, self.outputs, self.scores = manifest, canvas, outputs, scores
        self.grid = canvas.shape[0] // PATCH, canvas.shape[1] // PATCH
        self.maps = dict(zip(manifest.mapped_classes, outputs.get("class_maps", ()), strict=True))
        self.is_covered = np.zeros(self.grid, bool)  # by what has been found
        self.is_outlined = np.zeros(canvas.shape[:2], bool)
        self.found: list[Found] = []

    def scored(self, refiner: Engine | None, *, with_rest: bool) -> Scores:
        """The scores, with the regions and, for tolerances, what lies beside and beyond them."""
        if refiner:
            self._add_outlined(refiner)
        if "boxes" in self.outputs:
            self._add_boxed()
        self._add_undrawn()
        image = self.scores.image
        area = self.manifest.preprocessing.area(int(image["height"]), int(image["width"]))
        found = sorted(self.found, key=lambda each: -each.score)
        regions = [self._measured(each, area) for each in found[:MOST]]
        added: dict[str, object] = {"regions": regions}
        if with_rest and 0 < len(found) < MOST and "anomaly_map" in self.outputs:
            nearby = [self._measured(Found(ANOMALY, 0, blob), area) for blob in self._nearby()]
            added |= {"rest_score": self._rest_score(), "nearby": nearby}
        return self.scores.model_copy(update=added)

    def _add(self, label: str, score: float, blob: Blob) -> None:
        self.found.append(Found(label, score, blob))
        self.is_covered |= blob.patches(self.grid) > 0
        if blob.is_exact:
            self.is_outlined[blob.window] |= blob.outer

    def _is_new(self, blob: Blob) -> bool:
        return bool(self.is_outlined[blob.window][blob.field > 0].mean() < 0.5)

    def _drawn(self, kind: str) -> tuple[list[str], np.ndarray, bool]:
        """Those classes, their maps, and whether they must show the defect that was named."""
        names = [name for name, each in self.manifest.drawn_as.items() if each == kind]
        marks = np.stack([self.maps[name] for name in names])
        is_elsewhere = marks.max() < UNSEEN and self.scores.anomaly_score > 1
        return names, marks, self.scores.label in names and not is_elsewhere

    def _add_outlined(self, refiner: Engine) -> None:
        names, marks, must = self._drawn("outlines")
        found = [
            Found(names[number], marks[number][blob.patches(self.grid) > 0].max(), blob)
            for number, blob in outlined(self.canvas, marks, refiner, at_least_one=must)
        ]
        best = max((each.score for each in found), default=0)
        for each in found:
            if each.score >= max(LIKELY, best / 2) or (must and each.score == best):
                self._add(*each)

    def _add_boxed(self) -> None:
        """Where parts can pass, sizes may decide, so an outline is sought in each box."""
        names, marks, must = self._drawn("boxes")
        for number, score, box in boxed(marks, self.outputs["boxes"], at_least_one=must):
            x0, y0, x1, y1 = box.round().astype(int).tolist()
            window = around((slice(y0, y1), slice(x0, x1)), x0 == x1 or y0 == y1, self.canvas.shape)
            whole = np.ones(self.canvas[window].shape[:2], bool)
            clear = [] if self.manifest.good is None else standing_out(self.canvas, window, whole)
            new = list(filter(self._is_new, clear))
            if len(new) == len(clear) and all(blob.field.size < whole.size / 8 for blob in clear):
                rectangle = Blob(window, whole.astype(np.float32), whole, is_exact=False)
                self._add(names[number], score, rectangle.reaching(clear))
                continue
            for blob in new:
                sums = (marks * blob.patches(self.grid)).sum((1, 2))
                share = sums[number] / max(sums.sum(), 1e-9)
                self._add(names[number], share * min(1, score / LIKELY), blob)

    def _add_undrawn(self) -> None:
        scores, drawn = self.scores, len(self.found)
        warmth = Warmth(self.manifest, self.canvas, self.outputs, scores)
        is_defective = scores.label != self.manifest.good
        for blob in warmth.blobs(self.is_covered, at_least_one=is_defective and not drawn):
            if len(self.found) < MOST and self._is_new(blob):
                self._add(*warmth.name(blob), blob)
        if is_defective and not drawn and len(self.found) == 1:  # the image's label is the surer
            self.found[0] = Found(scores.label, scores.confidence, self.found[0].blob)

    def _nearby(self) -> list[Blob]:
        """What stands out beside the regions. And the regions that the classifier named, where
        they lie too near another for it to tell the two apart."""
        is_found, crowd = np.zeros_like(self.is_outlined), np.zeros(self.grid, int)
        patches = [each.blob.patches(self.grid) > 0 for each in self.found]
        for each, ours in zip(self.found, patches, strict=True):
            is_found[each.blob.window] |= (
                each.blob.outer if each.blob.is_exact else each.blob.field > 0
            )
            crowd += grown(ours, HALO)
        return beside(self.canvas, is_found)[:MOST] + [
            each.blob
            for each, ours in zip(self.found, patches, strict=True)
            if each.label in self.maps
            and each.label not in self.manifest.drawn_as
            and crowd[ours].max() > 1
        ]

    def _rest_score(self) -> float:
        """A region warms the patches about it, but makes none hotter than itself."""
        is_rest, anomalies = ~grown(self.is_covered, HALO), self.outputs["anomaly_map"]
        is_hotter = anomalies > anomalies[self.is_covered].max(initial=1)
        anomaly = np.sort(np.r_[0, 0, anomalies[is_rest | is_hotter]])[-2:].mean()
        drawn = sum((self.maps[name] for name in self.manifest.drawn_as), np.zeros(self.grid))
        return local_score(float(anomaly), float(drawn[is_rest].max(initial=0)))

    def _measured(self, found: Found, area: Roi) -> Region:
        blob, (height, width) = found.blob, self.canvas.shape[:2]
        zoom = np.array([area.width / width, area.height / height])
        size = size_of(blob.placed(area, zoom))
        is_sharp = np.array_equal(blob.outer, blob.field > 0)
        widest = size if is_sharp else size_of(Placed(blob.outer, pixel=tuple(zoom)))
        edge = math.sqrt(zoom.prod()) * (EDGE_ERROR if blob.is_exact else PATCH / 2)
        length_error = max(widest.length - size.length, 2 * edge, LEAST_ERROR * size.length)
        area_error = max(widest.area - size.area, edge * size.length, LEAST_ERROR * size.area)
        scale = self.manifest.mm_per_px
        region = region_of(found.label, found.score, size, scale, length_error, area_error)
        learnt = self.manifest.size_errors.get(found.label)
        return learnt.applied(region) if learnt else region
