"""Fits the decoder on frozen features: once without each fold, and once on everything."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dht.models.heads.decoder import Decoder, Marks
from dht.training.drawings import DrawnAs
from dht.training.estimators.crops import Batch, Crops, Example, examples_of
from dht.training.estimators.descent import descend, seeded
from dht.training.features import Features
from dht.training.labelled import Labelled

BATCH, DROPOUT = 16, 0.1
STEPS = 150, 2500  # the least and the most
NARROW, WIDE = (32, (1, 2, 4)), (96, (1, 2, 4, 1))  # channels, and each layer's dilation
MANY = 300  # boxed images, from which a wide decoder does better
SMALL = 3.0  # a defect of n patches weighs this over the root of n for each, and at least 1
NAMING, BOXES = 0.5, 2.0  # weights in the loss


@dataclass(frozen=True)
class DecoderFit:
    drawn_as: DrawnAs
    decoders: list[Decoder]  # the last is fitted on everything
    unseen_by: np.ndarray  # for each image, a decoder that has not seen it, if there is one
    examples: list[Example]


def soft_dice_loss(found: Tensor, wanted: Tensor) -> Tensor:
    """The mean over the crops that hold a defect, so that small ones count as much."""
    found, wanted = found.flatten(1), wanted.flatten(1)
    dice = (2 * (found * wanted).sum(1) + 0.5) / ((found + wanted).sum(1) + 0.5)
    holds = wanted.sum(1) > 0.5
    return ((1 - dice) * holds).sum() / holds.sum().clamp_min(1)


def _overlap(reach: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalized IoU, of boxes given as (count, 4) reaches from shared points."""

    def area(sides: Tensor) -> Tensor:
        return (sides[:, :2] + sides[:, 2:]).clamp_min(0).prod(1)

    common, hull = area(reach.minimum(wanted)), area(reach.maximum(wanted))
    union = area(reach) + area(wanted) - common
    return common / union, common / union - (hull - union) / hull


def _loss(found: Marks, batch: Batch) -> Tensor:
    """A box's patches should score as high as the box that they give is right."""
    is_known, marks = ~batch.marks[:, :1].isnan(), batch.marks.nan_to_num()
    outlined, in_box = marks.amax(1, keepdim=True), batch.boxes[..., 0] >= 0
    small = SMALL / outlined.sum((1, 2, 3), keepdim=True).clamp_min(1).sqrt()
    weight = is_known * (1 + outlined * (small - 1).clamp_min(0))
    loss = soft_dice_loss(found.any_defect.sigmoid() * is_known * ~in_box[:, None], outlined)
    if in_box.any():
        boxes, (image, row, col) = batch.boxes[in_box], in_box.nonzero().T
        iou, general = _overlap(found.reach.permute(0, 2, 3, 1)[in_box], boxes[:, 1:])
        each = (boxes[:, 1:3] + boxes[:, 3:]).prod(1).rsqrt()
        marks[image, boxes[:, 0].long(), row, col] = iou.detach()
        weight[image, 0, row, col] = ((1 + SMALL) * each).clamp(1 / SMALL, SMALL)
        loss = loss + BOXES * ((1 - general) * each).sum() / each.sum()
    marked = marks.amax(1, keepdim=True)
    missed = F.binary_cross_entropy_with_logits(found.any_defect, marked, weight, reduction="sum")
    shares = marks / marked.sum((1, 2, 3), keepdim=True).clamp_min(1)
    misnamed = -(found.which.log_softmax(1) * shares).sum() / shares.sum().clamp_min(1)
    return loss + missed / (marked * weight).sum().clamp_min(1) + NAMING * misnamed


def _with_dropout(x: Tensor, mean: Tensor) -> Tensor:
    kept = (torch.rand(len(x), 1, 1, len(mean)) >= DROPOUT) / (1 - DROPOUT)
    return torch.addcmul(mean * (1 - kept), x, kept)


def steps_for(examples: list[Example]) -> int:
    """More for more drawn images, and for larger ones."""
    drawn = {each.row for each in examples if each.targets.positives.any()}
    return int(
        np.clip(
            1.2 * np.sqrt(len(drawn) * examples[0].targets.marks[0].size) + 1.5 * len(drawn), *STEPS
        )
    )


def fit_decoder(
    features: Features, labelled: Labelled, kinds: DrawnAs, anomalies: Tensor | None
) -> DecoderFit:
    """All start alike and see the same crops, so that the folds' scores stand for the last's.

    Without a good class no threshold rests on them, and only the last is fitted.
    """
    examples = examples_of(features, labelled, kinds, anomalies)
    features.compute([example.picture for example in examples])
    crops, folds = Crops(features, examples), labelled.held.shape[1] * (labelled.good is not None)
    unseen_by = np.minimum(labelled.unseen_by, folds)
    boxed = {each.row for each in examples if each.targets.boxes[..., 0].max() >= 0}
    with seeded():
        moments = [(x.mean((0, 1, 2)), x.std((0, 1, 2)) + 0.02) for x in crops.batch(128)[0][:2]]
        first = Decoder(
            moments[0], moments[1], len(kinds), *(WIDE if len(boxed) >= MANY else NARROW)
        )
        decoders = [deepcopy(first) for _ in range(folds + 1)]
        for _ in descend(decoders, steps_for(examples), "Learning where defects lie"):
            (cells, patches, *targets), rows = crops.batch(BATCH)
            dropped = _with_dropout(cells, moments[0][0]), _with_dropout(patches, moments[1][0])
            for fold, decoder in enumerate(decoders):
                if (ours := torch.from_numpy((unseen_by[rows] != fold) | (fold == folds))).any():
                    batch = Batch(*(x[ours] for x in (*dropped, *targets)))
                    _loss(decoder(batch.cells, batch.patches), batch).backward()
    return DecoderFit(kinds, decoders, unseen_by, examples)
