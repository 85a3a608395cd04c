"""Fits the refiner, on what the decoder says of images that it has not seen."""

import numpy as np
import torch
import torch.nn.functional as F

from dht.core.geometry import Box
from dht.core.parallel import ordered_map
from dht.models.heads.decoder import Refiner
from dht.runtime.regions.blobs import in_pixels
from dht.runtime.regions.refined import MARKED, refiner_input
from dht.training.drawings import coverage, shapes_of
from dht.training.estimators.crops import Example
from dht.training.estimators.decoder import DecoderFit, soft_dice_loss, steps_for
from dht.training.estimators.descent import descend, seeded
from dht.training.features import Features, canvas_of
from dht.training.labelled import Labelled, evenly

SIDE, BATCH = 6, 10  # patches; crops
CROPS, IMAGES, GOOD_IMAGES = 3000, 1200, 150
MOST_FROM_ONE = 16
Crop = tuple[np.ndarray, np.ndarray, np.ndarray]  # pixels, the decoder's marks, and the outlines


def _crops(features: Features, labelled: Labelled, fit: DecoderFit) -> list[Crop]:
    """About the drawn outlines, and about what the decoder takes for them."""
    canvas, ours = features.preprocessing, [kind == "outlines" for kind in fit.drawn_as.values()]
    is_good = np.array([labelled.is_good[each.row] for each in fit.examples])
    is_whole = np.array([each.targets.is_whole for each in fit.examples])
    is_outlined = np.array([each.targets.positives[ours].any() for each in fit.examples])
    # An image with a box among its outlines would teach that the box is empty.
    is_usable = is_whole & ~is_good if (is_whole & is_outlined).any() else is_outlined
    drawn = evenly(np.flatnonzero(is_usable), IMAGES)
    each_image = min(MOST_FROM_ONE, CROPS // max(1, len(drawn)))

    @torch.no_grad()
    def of_one(index: int) -> list[Crop]:
        example: Example = fit.examples[index]
        picture, rng = example.picture, np.random.default_rng(index)
        grids = features.unpacked([features.band(picture, 0, canvas.grid[0])])
        marks = fit.decoders[fit.unseen_by[example.row]](*grids).probabilities[0, ours].numpy()
        places = np.argwhere((marks.sum(0) > MARKED) | example.targets.positives[ours].any(0))
        if not len(places):
            return []
        pixels, mask = canvas_of(picture, canvas), np.zeros(canvas.size[::-1], np.uint8)
        for name, annotation in shapes_of(picture, labelled):
            if fit.drawn_as.get(name) == "outlines" and not isinstance(annotation.shape, Box):
                np.maximum(mask, coverage(annotation, picture, canvas), out=mask)
        grid, found = np.array(marks.shape[1:]), []
        size = np.minimum(SIDE, grid)
        for place in rng.permutation(places)[: 1 if is_good[index] else each_image]:
            top, left = (place - rng.integers(1, np.maximum(2, size - 1))).clip(0, grid - size)
            view = slice(top, top + size[0]), slice(left, left + size[1])
            seen = in_pixels(view)
            found.append(
                (pixels[seen].astype(np.float16), marks[:, *view].copy(), mask[seen].copy())
            )
        return found

    chosen = [*drawn, *evenly(np.flatnonzero(is_good), GOOD_IMAGES)]
    return [crop for crops in ordered_map(of_one, chosen) for crop in crops]


def fit_refiner(features: Features, labelled: Labelled, fit: DecoderFit) -> Refiner | None:
    """None unless some class is drawn as outlines."""
    if "outlines" not in fit.drawn_as.values():
        return None
    crops, rng = _crops(features, labelled, fit), np.random.default_rng(0)
    channels = features.preprocessing.channels
    with seeded():
        refiner = Refiner(channels, len(crops[0][1])).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for _ in descend([refiner], int(1.5 * steps_for(fit.examples)), "Learning outlines"):
            some = [crops[index] for index in rng.integers(len(crops), size=BATCH)]
            x = np.stack([refiner_input(p.astype(np.float32), marks) for p, marks, _ in some])
            x[:, :channels] *= rng.uniform(0.8, 1.25, (BATCH, 1, 1, 1))
            x[:, channels:] *= rng.uniform(0.6, 1.2, (BATCH, 1, 1, 1))
            masks = torch.from_numpy(np.stack([mask for _, _, mask in some]))[:, None] / 255
            axes = [axis for axis in (2, 3) if rng.random() < 0.5]
            logits = refiner(
                torch.from_numpy(x).flip(axes).contiguous(memory_format=torch.channels_last)
            )
            masks = masks.flip(axes)
            missed = F.binary_cross_entropy_with_logits(logits, masks)
            (2 * missed + soft_dice_loss(logits.sigmoid(), masks)).backward()
    return refiner.to(memory_format=torch.contiguous_format)
