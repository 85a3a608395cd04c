"""timm's classifiers, set up as a capable user would set them up."""

import time

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks import suite

PEERS = {
    "resnet18": "resnet18.a1_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "mobilenetv3": "mobilenetv3_small_100.lamb_in1k",
}
MEAN, STD = (torch.tensor(v)[:, None, None] for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
BATCH, EPOCHS = 32, 10


def pictures(samples, size):
    height, width = size
    images = [Image.open(s.path).convert("RGB").resize((width, height)) for s in samples]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def normalized(images):
    return (images / 255 - MEAN) / STD


def fine_tuned(case, peer, size):
    """ImageNet weights, flips, class weights, AdamW at 1e-3 in one cycle, bf16 where native."""
    start = time.perf_counter(), time.process_time()
    torch.manual_seed(0)
    train, test = suite.sides(suite.load(case))
    classes = sorted({s.label for s in train})
    images, labels = pictures(train, size), torch.tensor([classes.index(s.label) for s in train])
    model = timm.create_model(PEERS[peer], pretrained=True, num_classes=len(classes))
    model.to(memory_format=torch.channels_last)
    batches = max(len(train) // BATCH, 4)  # few images get smaller batches, and so more steps
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * batches)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(train)).tensor_split(batches):
            x = normalized(images[rows])
            for axis in (2, 3):
                x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(axis), x)
            with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
                logits = model(x.contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            F.cross_entropy(logits.float(), labels[rows], 1 / labels.bincount()).backward()
            optimizer.step()
            schedule.step()
    seconds, cpu_seconds = time.perf_counter() - start[0], time.process_time() - start[1]
    model.eval()
    with torch.no_grad():
        logits = torch.cat([model(normalized(x)) for x in pictures(test, size).split(BATCH)])
    return {
        "truth": [s.label for s in test],
        "labels": [classes[index] for index in logits.argmax(1)],
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
    }


def frozen(case, peer, size):
    """ImageNet features under the product's own heads, cross-validation and engine."""
    from benchmarks.accuracy import ours

    return ours(case, "fast", PEERS[peer], round((size[0] * size[1]) ** 0.5))
