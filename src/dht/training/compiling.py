"""Compiles the network part way through a long run on a GPU, once its pace shows that it pays."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dht.core import progress
from dht.training import devices

COMPILED_ON = ("cuda",)  # a CPU would need a C++ compiler, and its runs would no longer repeat
TIMED_FROM, TIMED_TO = 10, 20  # steps; the first are slow
PAYS_FROM = 600.0  # seconds left: compiling takes about 150, and must then save a quarter


class Passes:
    """`forward` is the module, or its compiled form, in which DTN's operators are fused."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module, self.device = module, device
        self.forward: Callable[..., Tensor] = module
        self.each_step, self._steps, self._since = 1, 0, 0.0

    @property
    def is_compiled(self) -> bool:
        return self.forward is not self.module

    def stepped(self, steps_left: int, seconds_left: float) -> None:
        self._steps += 1
        if self.is_compiled:
            torch.compiler.cudagraph_mark_step_begin()
        elif self._steps == TIMED_FROM:
            self._since = time.monotonic()
        elif self._steps == TIMED_TO and self.device.type in COMPILED_ON:
            pace = (time.monotonic() - self._since) / (TIMED_TO - TIMED_FROM)
            if devices.agreed(min(pace * steps_left, seconds_left) > PAYS_FROM):
                progress.note("Compiling the network, which takes a few minutes.")
                # CUDA graphs save the launches, but cannot add up gradients over several passes.
                is_alone = self.each_step == 1 and devices.processes() == 1
                mode = "reduce-overhead" if is_alone else "default"
                self.forward = torch.compile(self.module, mode=mode, dynamic=False)

    def revert(self, error: Exception) -> None:
        progress.note(f"The compiled network failed ({type(error).__name__}); going on without it.")
        self.forward = self.module
