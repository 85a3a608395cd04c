"""Where training runs: the device, its precision, and the other processes under torchrun."""

import os
from typing import TypeVar

import torch
import torch.distributed as dist

from dht.core.errors import DHTError

T = TypeVar("T")


def pick_device(name: str) -> torch.device:
    """Under torchrun, this also joins the other processes."""
    if name == "cuda" and not torch.cuda.is_available():
        raise DHTError("torch sees no CUDA device. Use --device cpu.")
    device = torch.device("cpu")
    if name != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def low_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device computes in natively, if any."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if is_native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def processes() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def agreed[T](value: T) -> T:
    """The first process's `value`, in every process."""
    if processes() == 1:
        return value
    box = [value]
    dist.broadcast_object_list(box)
    return box[0]
