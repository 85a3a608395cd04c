"""The peer for regions: segmentation-models-pytorch's U-Net, with an ImageNet ResNet-18."""

import time

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
import torch.nn.functional as F

from dht.data.decode import decode
from dht.data.outlines import draw
from dht.runtime.engines import has_bfloat16

CROP, BATCH, RATE = 192, 8, 5e-4
WARM_UP, DECAY = 30, 0.2  # steps, and the last share of the time
ON_DEFECT = 0.6  # of the crops
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def network(classes):
    unet = smp.Unet("resnet18", encoder_weights=None, classes=classes)
    weights = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    unet.encoder.load_state_dict(weights)
    return unet.to(memory_format=torch.channels_last)


def shrunk(pixels, area, how=cv2.INTER_AREA):
    """To at most that many pixels, and padded to whole cells; and its size before the padding."""
    scale = min(1, (area / pixels.shape[0] / pixels.shape[1]) ** 0.5)
    height, width = (round(side * scale) for side in pixels.shape[:2])
    x = cv2.resize(pixels, (width, height), interpolation=how)
    below, right = (max(CROP - side, -side % 32) for side in (height, width))
    return cv2.copyMakeBorder(x, 0, below, 0, right, cv2.BORDER_REFLECT), (height, width)


def normalized(x):
    return (np.atleast_3d(x) * np.float32(1 / 255) - MEAN) / STD


def _pair(sample, classes, area):
    pixels = decode(sample.path)
    target = np.zeros(pixels.shape[:2], np.uint8)
    for each in sample.annotations:
        target[draw(each, *target.shape)] = classes.index(each.label)
    return shrunk(pixels, area)[0], shrunk(target, area, cv2.INTER_NEAREST_EXACT)[0]


def _crop(pairs, by_class, rng):
    is_on_defect = rng.random() < ON_DEFECT
    rows = by_class[rng.integers(len(by_class))] if is_on_defect else len(pairs)
    x, y = pairs[rng.choice(rows)]
    centre = rng.integers(y.shape)
    if is_on_defect:
        centre = rng.choice(np.argwhere(y)) + rng.integers(-CROP // 3, CROP // 3, 2)
    top, left = np.clip(centre - CROP // 2, 0, np.array(y.shape) - CROP)
    down, across = rng.choice((-1, 1), 2)
    x, y = (each[top : top + CROP, left : left + CROP][::down, ::across] for each in (x, y))
    return normalized(x * np.float32(rng.uniform(0.8, 1.2))), y


def train(samples, area, seconds, checkpoint):
    """For `seconds` of CPU time, on one thread. It resumes from `checkpoint`.

    The rate is constant until the last fifth, so a stored run can go on under a longer budget.
    """
    torch.set_num_threads(1)
    classes = ["good", *sorted({sample.label for sample in samples} - {"good"})]
    pairs = [_pair(sample, classes, area) for sample in samples]
    by_class = [
        [row for row, (_, y) in enumerate(pairs) if (y == number).any()]
        for number in range(1, len(classes))
    ]
    unet = network(len(classes))
    optimizer = torch.optim.AdamW(unet.parameters(), RATE, fused=True)
    step, spent = 0, 0.0
    if checkpoint.exists():
        weights, moments, step, spent = torch.load(checkpoint)
        unet.load_state_dict(weights), optimizer.load_state_dict(moments)
    seconds, rng = max(seconds, spent / (1 - DECAY)), np.random.default_rng(step)
    began = time.process_time() - spent
    while (spent := time.process_time() - began) < seconds:
        left = (1 - spent / seconds) / DECAY
        if left >= 1 and step % 50 == 0:
            state = unet.state_dict(), optimizer.state_dict(), step, spent
            torch.save(state, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
        step += 1
        optimizer.param_groups[0]["lr"] = RATE * min(1, step / WARM_UP, left)
        crops = zip(*(_crop(pairs, by_class, rng) for _ in range(BATCH)), strict=True)
        x, y = (torch.from_numpy(np.stack(each)) for each in crops)
        with torch.autocast("cpu", enabled=has_bfloat16()):
            logits = unet(x.permute(0, 3, 1, 2))
        logs, truth = logits.float().contiguous().log_softmax(1), (y > 0).float()
        found = 1 - logs[:, 0].exp()
        dice = (2 * (found * truth).sum((1, 2)) + 1) / ((found + truth).sum((1, 2)) + 1)
        pooled = (2 * (found * truth).sum() + 1) / ((found + truth).sum() + 1)
        each = dice[truth.flatten(1).any(1)].mean().nan_to_num(1)
        optimizer.zero_grad()
        (F.nll_loss(logs, y.long()) + 1 - (pooled + each) / 2).backward()
        optimizer.step()
    return unet.eval(), step, spent


def defect_map(run, pixels, area):
    """The probability of any defect. `run` takes a batch of one, and gives logits."""
    x, (height, width) = shrunk(pixels, area)
    logits = torch.as_tensor(run(np.ascontiguousarray(normalized(x).transpose(2, 0, 1)[None])))
    found = 1 - logits[0, :, :height, :width].softmax(0)[0].numpy()
    return cv2.resize(found, pixels.shape[1::-1])
