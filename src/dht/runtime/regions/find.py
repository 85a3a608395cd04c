"""Finds one image's regions, each in the best way that its class's labels allow."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from dht.core.geometry import Roi
from dht.core.presets import ANOMALY_SLOPE, PATCH
from dht.core.regions import Region
from dht.core.result import ANOMALY
from dht.runtime.engines import Engine
from dht.runtime.manifest import Manifest, Scores
from dht.runtime.regions import blobs
from dht.runtime.regions.blobs import MOST, Blob, Window, enlarged, grown, pieces
from dht.runtime.regions.boxes import boxed
from dht.runtime.regions.contrast import standing_out
from dht.runtime.regions.measure import Placed, Size, region_of, size_of
from dht.runtime.regions.refined import outlined

HOT = 0.5  # a class map's value that counts as an anomaly score of 1
CORE = 0.55  # of a warm area's peak, where its edge is drawn
HALO = 2  # patches about a defect that it warms too
MOSTLY = 0.6
SURE_BOX = 0.25  # the score from which a box is searched for an outline
LEAST_ERROR, EDGE_ERROR = 0.1, 1.0  # a share of a size; and canvas pixels to each side
MEASURED_PIXELS = 256 * 256  # a mask is enlarged towards the image's own pixels up to this


class Found(NamedTuple):
    label: str
    score: float
    blob: Blob
    is_box: bool = False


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
        self.maps = dict(zip(manifest.mapped_classes, outputs.get("class_maps", ()), strict=False))
        self.is_defective = scores.label != manifest.good
        self.undrawn = {n: each for n, each in self.maps.items() if n not in manifest.drawn_as}
        self.covered = np.zeros(self.grid, int)  # pixels of each patch, by what has been found
        self.taken = np.zeros(canvas.shape[:2], bool)
        self.found: list[Found] = []

    def scored(self, refiner: Engine | None) -> Scores:
        """The scores, with the regions and the score of the rest of the part."""
        if refiner:
            self._add_outlined(refiner)
        if "boxes" in self.outputs:
            self._add_boxed()
        self._add_undrawn()
        image = self.scores.image
        area = self.manifest.preprocessing.area(int(image["height"]), int(image["width"]))
        found = sorted(self.found, key=lambda each: -each.score)
        regions = [self._measured(each, area) for each in found[:MOST]]
        rest = self._rest_score() if len(found) <= MOST else None
        return self.scores.model_copy(update={"regions": regions, "rest_score": rest})

    def _add(self, found: Found) -> None:
        self.found.append(found)
        self.covered += found.blob.patches(self.grid)
        if found.blob.is_exact:
            self.taken[found.blob.window] |= found.blob.outer

    def _is_new(self, blob: Blob) -> bool:
        return self.taken[blob.window][blob.field > 0].mean() < 0.5

    def _drawn(self, kind: str) -> tuple[list[str], np.ndarray]:
        names = [name for name, each in self.manifest.drawn_as.items() if each == kind]
        return names, np.stack([self.maps[name] for name in names])

    def _must_show(self, names: list[str]) -> bool:
        """Whether the image is called one of these, and no anomaly says where instead."""
        marks = max(self.maps[name].max() for name in names)
        is_elsewhere = marks < 0.05 and self.scores.anomaly_score > 1
        return self.scores.label in names and not is_elsewhere

    def _add_outlined(self, refiner: Engine) -> None:
        names, marks = self._drawn("outlines")
        for number, blob in outlined(
            self.canvas, marks, refiner, is_defective=self._must_show(names)
        ):
            self._add(Found(names[number], marks[number][blob.patches(self.grid) > 0].max(), blob))

    def _add_boxed(self) -> None:
        names, marks = self._drawn("boxes")
        for number, score, box in boxed(
            marks, self.outputs["boxes"], is_defective=self._must_show(names)
        ):
            x0, y0, x1, y1 = box.round().astype(int).tolist()
            window = blobs.around(
                (slice(y0, y1), slice(x0, x1)), x0 == x1 or y0 == y1, self.canvas.shape
            )
            whole = np.ones(self.canvas[window].shape[:2], bool)
            shapes = [Blob(window, whole.astype(np.float32), whole, is_exact=False)]
            if self.manifest.good is not None:  # sizes may then decide, so they are worth the time
                clear = standing_out(self.canvas, window, whole)
                if any(blob.field.size > whole.size / 8 for blob in clear) or not all(
                    map(self._is_new, clear)
                ):
                    shapes = clear
            for blob in filter(self._is_new, shapes):
                self._add(Found(names[number], score, blob, is_box=not blob.is_exact))

    def _warmth(self) -> np.ndarray:
        """How defective each patch is to all but the decoder; above 1 is a defect."""
        layers = [np.zeros(self.grid, np.float32)]
        if "anomaly_map" in self.outputs:
            layers.append(self.outputs["anomaly_map"])
        if self.undrawn:
            layers.append(sum(self.undrawn.values(), layers[0]) / HOT)
        if not self.manifest.has_class_maps:
            layers.append(
                np.sqrt(cv2.resize(self.outputs["heatmap"], self.grid[::-1]))
                / HOT
                * self.is_defective
            )
        return np.max(layers, 0)

    def _add_undrawn(self) -> None:
        warmth, is_explained = self._warmth(), grown(self.covered > 0, 1)
        if self.is_defective and not self.found and (hottest := warmth.max()) <= 1:
            warmth = warmth - hottest + 1.2
        before = len(self.found)
        for window, is_warm in pieces(warmth > 1, 1):
            level = max(1, CORE * warmth[window][is_warm].max())
            field = np.where(is_warm, warmth[window], warmth[window].clip(max=1)) - np.float32(
                level
            )
            for place, core in pieces(field > 0):
                if (core & is_explained[window][place]).any():
                    field[place][core], is_warm = -1, field > 0
                    is_warm[place] &= ~core
            if (field > 0).any():
                for blob in self._outlines(window, field, is_warm):
                    self._add(Found(*self._name(blob), blob))
        if len(self.found) == 1 > before and self.is_defective:
            self.found[0] = Found(self.scores.label, self.scores.confidence, self.found[0].blob)

    def _outlines(self, window: Window, field: np.ndarray, is_warm: np.ndarray) -> Iterator[Blob]:
        """By contrast, if what stands out is what is warm. Otherwise by the warmth alone."""
        pixels, is_near = blobs.in_pixels(window), np.zeros(self.grid, bool)
        is_near[window] = grown(is_warm, 1)
        suspect = enlarged(is_warm.astype(np.float32)) > 0.5
        clear = standing_out(self.canvas, pixels, suspect) if self.manifest.good is not None else []
        counts = sum((blob.patches(self.grid) for blob in clear), np.zeros(self.grid, int))
        is_covered = grown(counts > 0, HALO)[window][field > 0].mean() > MOSTLY
        if is_covered and counts[is_near].sum() > MOSTLY * counts.sum():
            yield from filter(self._is_new, clear)
            return
        fine = enlarged(field)
        fine -= min(0, fine.max() - 1e-3)
        for place, inner in pieces(fine > 0, 1, bridge=True):
            outer = np.zeros(self.canvas.shape[:2], bool)
            outer[pixels] = suspect
            for blob in clear:
                outer[blob.window] |= blob.outer
            shown = np.full(outer.shape, -1, np.float32)
            shown[pixels][place] = np.where(grown(inner, 1), fine[place], -1)
            whole = blobs.bounds(outer | (shown > 0))
            yield Blob(whole, shown[whole], outer[whole] | (shown[whole] > 0), is_exact=False)

    def _name(self, blob: Blob) -> tuple[str, float]:
        """A taught class where the classifier is sure of one there, and otherwise an anomaly."""
        weights = blob.patches(self.grid)
        anomaly = self.outputs.get("anomaly_map", np.zeros(self.grid))
        if not self.manifest.has_class_maps and self.is_defective:
            return self.scores.label, self.scores.confidence
        if self.undrawn and self.scores.label != ANOMALY:
            sums = {name: float((each * weights).sum()) for name, each in self.undrawn.items()}
            name = max(sums, key=sums.__getitem__)
            present = np.maximum(
                (1 + np.tanh(ANOMALY_SLOPE / 2 * (anomaly - 1))) / 2, sum(self.undrawn.values())
            )
            share = sums[name] / max(float((present * weights).sum()), 1e-9)
            if share > 0.5 or not self.manifest.has_anomaly_model:
                return name, share * present[weights > 0].max()
        strength = float(anomaly[weights > 0].max()) ** 2
        return ANOMALY, strength / (1 + strength)

    def _rest_score(self) -> float | None:
        """In log odds, as the defect score is."""
        if "anomaly_map" not in self.outputs:
            return None
        is_rest = ~grown(self.covered > 0, HALO)
        anomaly = self.outputs["anomaly_map"][is_rest].max(initial=0)
        marked = sum(self.maps.values(), np.zeros(self.grid))[is_rest].max(initial=0)
        marked = float(np.clip(marked, 1e-9, 1 - 1e-9))
        return max(ANOMALY_SLOPE * (float(anomaly) - 1), math.log(marked / (1 - marked)))

    def _measured(self, found: Found, area: Roi) -> Region:
        blob, (height, width) = found.blob, self.canvas.shape[:2]
        zoom = np.array([area.width / width, area.height / height])
        corner = (area.x, area.y) + zoom * (blob.window[1].start, blob.window[0].start)
        extent, scale = zoom * blob.field.shape[::-1], math.sqrt(zoom.prod())

        def size(field: np.ndarray) -> Size:
            shrink = max(min(1, scale), math.sqrt(extent.prod() / MEASURED_PIXELS))
            shape = np.maximum(1, (extent / min(shrink, max(scale, shrink / 2))).round()).astype(
                int
            )
            resized = cv2.resize(field, shape.tolist())
            mask = resized >= min(1e-6, resized.max())
            return size_of(Placed(mask, tuple(corner), tuple(extent / shape)))

        ours = size(blob.field)
        widest = ours if found.is_box else size(blob.outer - np.float32(0.5))
        edge = scale * (EDGE_ERROR if blob.is_exact else PATCH / 2)
        length_error = max(widest.length - ours.length, 2 * edge, LEAST_ERROR * ours.length)
        area_error = max(widest.area - ours.area, edge * ours.length, LEAST_ERROR * ours.area)
        scaled = self.manifest.mm_per_px
        region = region_of(found.label, found.score, ours, scaled, length_error, area_error)
        learnt = self.manifest.size_errors.get(found.label)
        return learnt.applied(region) if learnt else region
