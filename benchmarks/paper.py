"""The paper's experiments: DHT, its ablations, ResNet and Swin, all from random weights.

python -m benchmarks.paper --preset nano --size 128 --epochs 20 --cases neu --seeds 1   # a CPU
python -m benchmarks.paper                                                              # a GPU
"""

import argparse
import time

import numpy as np
import timm
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import jobs, suite
from dht import create_model
from dht.core.options import Options
from dht.core.presets import PRESETS, Paper
from dht.core.sample import Dataset
from dht.evaluation.metrics import classification
from dht.training import devices, supervised
from dht.training.estimators.anomaly import can_fit
from dht.training.features import Features, canvas_of
from dht.training.fit import fit_heads
from dht.training.intake import take_in
from dht.training.sizes import Canvases

VARIANTS = {
    "DHT": {},
    "DHT, windows only": {"attention": "window"},
    "DHT, pooling only": {"attention": "pooling"},
    "DHT, LayerNorm": {"norm": "layer"},
    "DHT, BatchNorm": {"norm": "batch"},
    "DHT, InstanceNorm": {"norm": "instance"},
}
NETWORKS = [*VARIANTS, "ResNet", "Swin"]


def build(name, preset, classes, canvas):
    """Beside `paper` stand ResNet-50 and Swin-S; else ResNet-18, and Swin at DHT's own size."""
    if name in VARIANTS:
        return create_model(preset, classes, pretrained=False, **VARIANTS[name])
    shared = {"num_classes": classes, "in_chans": canvas.channels}
    if name == "ResNet":
        return timm.create_model("resnet50" if preset == "paper" else "resnet18", **shared)
    arch, shared["img_size"] = PRESETS[preset], (canvas.height, canvas.width)
    if preset != "paper":
        shared |= {"embed_dim": arch.width, "depths": arch.depths, "num_heads": arch.heads}
    return timm.create_model("swin_small_patch4_window7_224", drop_path_rate=0, **shared)


def experiment(case, name, preset, size, epochs, seed):
    """Each gets the product's loop, augmentation and validation fold, and a linear head."""
    options, device = Options(seed=seed), devices.pick_device("auto")
    intake = take_in(Dataset(suite.load(case), case), options)
    classes = intake.labelled.classes
    canvas = Canvases(intake.labelled.pictures, None).of_side(size)
    features = Features(create_model(), canvas, device, with_patches=can_fit(intake.labelled))
    frozen = fit_heads(features, intake.labelled)
    torch.manual_seed(seed)
    network = supervised.OnCanvases(build(name, preset, len(classes), canvas))
    rates = [(network, supervised.scratch_rate(PRESETS[preset].channels[0]))]
    title = f"{name} ({preset})"
    supervised.train_backbone(
        frozen, network, rates, options, title=title, epochs=epochs, seconds=None
    )

    images = torch.from_numpy(np.stack([canvas_of(p, canvas) for p in intake.test])).to(device)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(images[:1])
    with torch.no_grad():
        start = time.perf_counter()
        predicted = torch.cat([network(x).argmax(1) for x in images.split(32)]).cpu().numpy()
    truth = np.array([classes.index(picture.sample.label) for picture in intake.test])
    return classification(classes, truth, predicted, np.arange(len(truth))) | {
        "images_a_second": len(truth) / (time.perf_counter() - start),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "macs": counter.get_total_flops() / 2,
        "where": torch.cuda.get_device_name() if device.type == "cuda" else "CPU",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    presets = [name for name, arch in PRESETS.items() if isinstance(arch, Paper)]
    parser.add_argument("--preset", default="paper", choices=presets)
    parser.add_argument("--cases", nargs="+", default=["neu", "dagm1", "dagm8"])
    parser.add_argument("--networks", nargs="+", default=NETWORKS, choices=NETWORKS)
    parser.add_argument("--size", type=int, help="224 for NEU and 512 for DAGM by default")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    rows, matrices = [], []
    for case in args.cases:
        size = args.size or (224 if case == "neu" else 512)
        for name in args.networks:
            setup = case, name, args.preset, size, args.epochs
            key = ".".join(map(str, setup))
            runs = [jobs.run(f"paper.{key}.{s}", experiment, *setup, s) for s in range(args.seeds)]
            first = runs[0]
            rows.append(
                [f"`{case}`", name, ", ".join(f"{100 * run['accuracy']:.1f}" for run in runs)]
                + [f"{first['parameters'] / 1e6:.1f}M", f"{first['macs'] / 1e9:.2f}"]
                + [f"{first['images_a_second']:.0f}"]
                + [f"`{args.preset}` at {size}, {args.epochs} epochs, {first['where']}"]
            )
            if name == "DHT":
                pairs = zip(first["classes"], first["confusion_matrix"], strict=True)
                counts = [[label, *map(str, row)] for label, row in pairs]
                matrices.append(
                    jobs.table([f"DHT on `{case}`, first seed", *first["classes"]], counts)
                )
    header = ["Case", "Network", "Accuracy by seed", "Parameters", "GMAC", "Images/s", "Run"]
    jobs.publish(
        "paper.md", f"results {args.preset}", "\n\n".join([jobs.table(header, rows), *matrices])
    )


if __name__ == "__main__":
    main()
