"""timm's classifiers, set up as a capable user would set them up."""

import time

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from benchmarks import suite
from dht.core.options import Options
from dht.core.sample import Dataset
from dht.training.features import Features
from dht.training.fit import fit_head
from dht.training.intake import take_in
from dht.training.sizes import Canvases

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


class Cells(nn.Module):
    """A peer's last two stages, joined at stride 32."""

    def __init__(self, peer):
        super().__init__()
        self.network = timm.create_model(
            PEERS[peer], pretrained=True, features_only=True, out_indices=(3, 4)
        )
        self.dim = sum(self.network.feature_info.channels())

    def forward(self, canvas):
        third, fourth = self.network((canvas.permute(0, 3, 1, 2) - MEAN) / STD)
        return torch.cat([F.avg_pool2d(third, 2), fourth], 1).permute(0, 2, 3, 1)


def frozen(case, peer, size):
    """ImageNet features under the product's own head, cross-validation and engine."""
    start = time.perf_counter(), time.process_time()
    intake, cells = take_in(Dataset(suite.load(case), case), Options()), Cells(peer).eval()
    canvas = Canvases(intake.labelled.pictures, None).of_shape(*size)
    features = Features(cells, cells.dim, peer, canvas, torch.device("cpu"))
    scorer = fit_head(features, intake.labelled).scorers[-1]
    seconds, cpu_seconds = time.perf_counter() - start[0], time.process_time() - start[1]
    by_sample = {picture.sample: picture for picture in intake.test}
    test = [by_sample[sample] for sample in suite.sides(suite.load(case))[1]]
    features.compute(test)
    with torch.no_grad():
        logits = torch.cat(
            [scorer(chunk.unflatten(1, canvas.grid)) for _, chunk in features.chunks(test)]
        )
    return {
        "truth": [picture.sample.label for picture in test],
        "labels": [intake.labelled.classes[index] for index in logits.argmax(1)],
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
    }
