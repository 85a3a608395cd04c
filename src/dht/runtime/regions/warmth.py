"""Finds and names the defects that nobody drew, from the anomaly map and the classifier's heat."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from dht.core.presets import ANOMALY_SLOPE, PATCH
from dht.core.result import ANOMALY
from dht.data.names import match
from dht.runtime.manifest import Manifest, Scores
from dht.runtime.regions.blobs import HALO, Blob, Window, enlarged, grown, in_pixels, pieces, within
from dht.runtime.regions.contrast import standing_out

HOT = 0.5  # the classifier's heat that counts as an anomaly score of 1
FAINT = 1.6  # an anomaly score that good parts reach now and then
CORE = 0.55  # of a warm area's peak, where its edge is drawn
MOSTLY = 0.6


class Warmth:
    """How defective each patch is to all but the decoder. Above 1 it is a defect."""

    def __init__(
        self,
        manifest: Manifest,
        canvas: np.ndarray,
        outputs: Mapping[str, np.ndarray],
        scores: Scores,
    ) -> None:
        self.manifest, self.canvas, self.scores = manifest, canvas, scores
        self.grid = canvas.shape[0] // PATCH, canvas.shape[1] // PATCH
        self.anomaly = outputs.get("anomaly_map", np.zeros(self.grid, np.float32))
        maps = zip(manifest.mapped_classes, outputs.get("class_maps", ()), strict=True)
        self.named = {name: each for name, each in maps if name not in manifest.drawn_as}
        anomalous = (1 + np.tanh(ANOMALY_SLOPE / 2 * (self.anomaly - 1))) / 2
        heat = sum(self.named.values(), np.zeros_like(anomalous))
        if not manifest.has_class_maps and scores.label != manifest.good:
            heat = np.sqrt(cv2.resize(outputs["heatmap"], self.grid[::-1]))
        self.present = np.maximum(heat, anomalous)
        self.map = np.maximum(self.anomaly, heat / HOT * (heat > anomalous + 0.01))

    def blobs(self, is_explained: np.ndarray, *, at_least_one: bool) -> Iterator[Blob]:
        """Beside other defects, a faint spot needs an outline to count."""
        warmth, is_alone = self.map, not is_explained.any()
        if (hottest := warmth.max()) <= 1:
            if not at_least_one:
                return
            warmth, hottest = warmth - hottest + 1.2, np.float32(1.2)
        is_near = grown(is_explained, HALO)
        for window, is_warm in pieces(warmth > 1, 1):
            peak = warmth[window][is_warm].max()
            field = np.where(is_warm, warmth[window], warmth[window].clip(max=1))
            field -= max(1, CORE * peak)
            for place, core in pieces(field > 0) if (is_warm & is_near[window]).any() else ():
                if is_near[window][place][core].mean() > 1 - MOSTLY:
                    field[place][core] = -1
                    is_warm = field > 0
            if field.max() > 0:
                is_strong = peak > FAINT or (is_alone and peak >= hottest - 1e-4)
                found = self._outlines(window, field, is_warm)
                yield from (blob for blob in found if blob.is_exact or is_strong)

    def _outlines(self, window: Window, field: np.ndarray, is_warm: np.ndarray) -> Iterator[Blob]:
        """By contrast, if what stands out is what is warm. Otherwise by the warmth alone."""
        pixels, suspect = in_pixels(window), enlarged(is_warm.astype(np.float32)) > 0.5
        # Without good parts a defect may fill the image, and has no surroundings to stand out from.
        clear = [] if self.manifest.good is None else standing_out(self.canvas, pixels, suspect)
        counts = sum((blob.patches(self.grid) for blob in clear), np.zeros(self.grid, int))
        is_covered = grown(counts > 0, HALO)[window][field > 0].mean() > MOSTLY
        if is_covered and counts[window][grown(is_warm, 1)].sum() > MOSTLY * counts.sum():
            yield from clear
            return
        fine = enlarged(field)
        fine -= min(0, fine.max() - 1e-3)
        warm = Blob(pixels, fine, suspect, is_exact=False)
        for place, inner in pieces(fine > 0, 1, bridge=True):
            ours = np.where(grown(inner, 1), fine[place], np.float32(-1))
            yield Blob(within(place, pixels), ours, inner, is_exact=False).reaching([warm, *clear])

    def name(self, blob: Blob) -> tuple[str, float]:
        """A taught class where the classifier is sure of one there, and otherwise an anomaly."""
        if not self.manifest.has_class_maps:
            return self.scores.label, self.scores.confidence
        weights = blob.patches(self.grid)
        if self.named and self.scores.label != ANOMALY:
            sums = {name: float((each * weights).sum()) for name, each in self.named.items()}
            name = max(sums, key=sums.__getitem__)
            share = sums[name] / max(float((self.present * weights).sum()), 1e-9)
            if share > 0.5 or not self.manifest.has_anomaly_model:
                return name, share * self.present[weights > 0].max()
        strength = float(self.anomaly[weights > 0].max()) ** 2
        return match(ANOMALY, self.manifest.labels) or ANOMALY, strength / (1 + strength)
