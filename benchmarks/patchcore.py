"""anomalib's PatchCore with its defaults (WideResNet-50, 256x256), but a 1% coreset."""

import time

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore

from benchmarks import suite

CORESET, BATCH = 0.01, 8


@torch.no_grad()
def patchcore(case, size=(256, 256)):
    """Test scores, and times."""
    train, test = suite.sides(suite.load(case))
    module = Patchcore(pre_processor=Patchcore.configure_pre_processor(tuple(size)))
    model, transform = module.model, module.pre_processor.transform

    def batch_of(samples):
        return torch.stack([transform(read_image(s.path, as_tensor=True)) for s in samples])

    start = time.perf_counter()
    model.train()
    for first in range(0, len(train), BATCH):
        model(batch_of(train[first : first + BATCH]))
    model.subsample_embedding(CORESET)
    fitted = time.perf_counter()
    model.eval()
    scores = [float(model(batch_of([sample])).pred_score) for sample in test]
    return {
        "scores": scores,
        "train_seconds": fitted - start,
        "predict_seconds": (time.perf_counter() - fitted) / len(test),
    }
