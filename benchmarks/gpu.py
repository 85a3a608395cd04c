"""`paper` beside Swin-S and `nano` beside ResNet-18, in torch on a GPU: 224x224, in bfloat16.

python -m benchmarks.gpu    # compiling takes about a quarter of an hour
"""

from functools import partial

import numpy as np
import timm
import torch

import dht
from benchmarks import jobs
from benchmarks.timing import in_turns, ratio

PEERS = {"paper": "swin_small_patch4_window7_224", "nano": "resnet18", "compact-nano": "resnet18"}
TITLES = {"swin_small_patch4_window7_224": "Swin-S", "resnet18": "ResNet-18"}
BATCH, CLASSES = 128, 6


def step(model, x, trains):
    with torch.set_grad_enabled(trains), torch.autocast("cuda", torch.bfloat16):
        loss = model(x).float().square().mean()
    if trains:
        loss.backward()
        model.zero_grad()
    return loss.item()  # waits for the device


def prepared(name, trains, is_compiled):
    """One step as a call, and the GB that it needs beside the weights."""
    create = dht.create_model if name in PEERS else timm.create_model
    model = create(name, num_classes=CLASSES, pretrained=False).train(trains)
    x = torch.randn(BATCH, 3, 224, 224)
    model, x = (each.to("cuda", memory_format=torch.channels_last) for each in (model, x))
    if is_compiled:
        model.compile(dynamic=False)
    call = partial(step, model, x, trains)
    call()
    torch.cuda.reset_peak_memory_stats()
    call()
    gigabytes = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**30
    torch.cuda.empty_cache()
    return call, gigabytes


def main():
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 32
    races = {
        (task, ours): {
            (name, is_compiled): prepared(name, task == "training", is_compiled)
            for name in (peer, ours)
            for is_compiled in (False, True)
        }
        for ours, peer in PEERS.items()
        for task in ("training", "inference")
    }
    rows = []
    for (task, ours), race in races.items():
        times = in_turns({key: call for key, (call, _) in race.items()}, rounds=3, seconds=0.25)
        for (name, is_compiled), each in times.items():
            title = TITLES.get(name, f"`{name}`") + ", compiled" * is_compiled
            speed, memory = 1000 * BATCH / np.median(each), race[name, is_compiled][1]
            faster = ratio(times[PEERS[ours], False], each)
            rows.append([task, title, f"{speed:,.0f}", f"{memory:.1f}", faster])
    header = [torch.cuda.get_device_name(), "Network", "Images/s", "GB", "Against the eager peer"]
    jobs.publish("speed.md", "gpu", jobs.table(header, rows))


if __name__ == "__main__":
    main()
