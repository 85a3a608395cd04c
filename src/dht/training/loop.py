"""The one gradient loop, for fine-tuning, training from scratch and pretraining."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from dht import __version__
from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.training import devices
from dht.training.compiling import Passes

SAVE_EVERY = 30.0  # seconds


@dataclass(frozen=True)
class Plan:
    name: str  # all that decides the run; a checkpoint of the same name is resumed
    title: str
    steps: int
    at_once: int  # images in one forward pass; a larger batch is accumulated
    seed: int
    seconds: float | None = None
    checks: int = 1  # validations, evenly spaced
    patience: int | None = None  # checks without a better one, after which the run stops
    decay: float = 0.6  # the share of the run, at its end, over which the rate falls to zero

    def rate_at(self, done: float) -> float:
        """As a share of the peak: warm up over 5% of the run, hold, and fall linearly."""
        return min(1.0, (done + 0.002) / 0.05, (1 - done) / self.decay)


class Outcome(TypedDict):
    steps: int
    scores: list[float]  # one for each check; lower is better
    last_loss: float


class _State(TypedDict):
    """What a checkpoint holds beside the modules and optimizers."""

    step: int
    seconds: float
    loss: Tensor  # of the latest batch. Reading it as a number would make a GPU wait
    scores: list[float]
    best: dict[str, Tensor]


class Loop:
    """`objective(*batch)` is a loss. `draw(generator)` gives this process's share of a batch.

    Weights are averaged along the way, and the average that validates best is the result.
    """

    def __init__(
        self,
        objective: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        draw: Callable[[torch.Generator], Sequence[Tensor]],
        plan: Plan,
        validate: Callable[[Any], float] | None = None,
    ) -> None:
        self.objective, self.optimizers, self.draw = objective, optimizers, draw
        self.plan, self.validate, self.at_once = plan, validate, plan.at_once
        self.device = next(objective.parameters()).device
        self.precision = devices.low_precision(self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        self.shared = DistributedDataParallel(objective) if devices.processes() > 1 else objective
        self.passes = Passes(self.shared, self.device)
        self.average = deepcopy(objective).eval()
        for group in self._groups():
            group["peak_lr"] = group["lr"]
        self.stateful: list[Any] = [objective, self.average, self.scaler, *optimizers]
        self.state = _State(step=0, seconds=0.0, loss=torch.zeros(()), scores=[], best={})
        key = hashlib.sha256(
            repr((__version__, plan.name, plan.steps, devices.processes())).encode()
        ).hexdigest()
        self.checkpoint = storage.cache_folder() / "checkpoints" / key

    def run(self) -> Outcome:
        """Leaves the result in `objective`, and returns what happened."""
        self._resume()
        plan, state = self.plan, self.state
        started, saved = time.monotonic() - state["seconds"], time.monotonic()
        self.objective.train()
        done = self._done()
        for _ in progress.track(
            range(state["step"], plan.steps), plan.steps - state["step"], plan.title
        ):
            self._step(done)
            state["step"], state["seconds"] = state["step"] + 1, time.monotonic() - started
            done = self._done()
            seconds_left = plan.seconds - state["seconds"] if plan.seconds else math.inf
            self.passes.stepped(plan.steps - state["step"], seconds_left)
            if done * plan.checks >= len(state["scores"]) + 1:
                self._check()
            scores = state["scores"]
            since_best = len(scores) - 1 - scores.index(min(scores)) if scores else 0
            if done >= 1 or (plan.patience and since_best >= plan.patience):
                break
            if time.monotonic() - saved > SAVE_EVERY:
                self._save()
                saved = time.monotonic()
        self.objective.load_state_dict(state["best"])
        self.objective.eval()
        self.checkpoint.unlink(missing_ok=True)
        return Outcome(steps=state["step"], scores=state["scores"], last_loss=float(state["loss"]))

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def _done(self) -> float:
        """The share of the steps, or of the time, that is used."""
        by_time = self.state["seconds"] / self.plan.seconds if self.plan.seconds else 0
        return devices.agreed(min(1.0, max(self.state["step"] / self.plan.steps, by_time)))

    def _step(self, done: float) -> None:
        step = self.state["step"]
        seed = hash((self.plan.seed, step, devices.rank())) % 2**32  # so that a resumed run repeats
        batch = self.draw(torch.Generator().manual_seed(seed))
        while not self._backward(batch):
            continue
        for group in self._groups():
            group["lr"] = group["peak_lr"] * self.plan.rate_at(done)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self.objective.parameters(), 1.0)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        with torch.no_grad():  # the average spans about the last tenth of the steps so far
            new, old = list(self.objective.parameters()), list(self.average.parameters())
            torch._foreach_lerp_(old, new, 10 / (step + 10))  # type: ignore[arg-type]
            for kept, current in zip(self.average.buffers(), self.objective.buffers(), strict=True):
                kept.copy_(current)

    def _backward(self, batch: Sequence[Tensor]) -> bool:
        """False if it failed in a way that has now been worked round."""
        self.objective.zero_grad()
        pieces = list(zip(*(tensor.split(self.at_once) for tensor in batch), strict=True))
        self.passes.each_step = len(pieces)
        self.state["loss"] = torch.zeros((), device=self.device)
        try:
            for piece in pieces:
                waits = self.shared is not self.objective and piece is not pieces[-1]
                with self.shared.no_sync() if waits else nullcontext():  # type: ignore[operator]
                    loss = self._loss(piece) * (len(piece[0]) / len(batch[0]))
                    self.scaler.scale(loss).backward()
                self.state["loss"] += loss.detach()
            return True
        except RuntimeError as error:
            can_split = len(pieces[0][0]) > 1 and devices.processes() == 1
            if self.passes.is_compiled:
                self.passes.revert(error)
            elif isinstance(error, torch.OutOfMemoryError) and can_split:
                self.at_once = len(pieces[0][0]) // 2
                progress.note(
                    f"The GPU is out of memory; going on with {self.at_once} images at once."
                )
            else:
                raise
        return False

    def _loss(self, piece: Sequence[Tensor]) -> Tensor:
        # On a CPU, fused attention's backward pass is slow for windows this small.
        attention = sdpa_kernel(SDPBackend.MATH) if self.device.type == "cpu" else nullcontext()
        with (
            attention,
            torch.autocast(self.device.type, self.precision, self.precision is not None),
        ):
            return self.passes.forward(*piece)

    def _check(self) -> None:
        if not self.state["loss"].isfinite():
            raise DHTError("training diverged. Try another --seed.")
        with torch.no_grad():
            score = devices.agreed(self.validate(self.average) if self.validate else 0.0)
        self.state["scores"].append(score)
        if score <= min(self.state["scores"]):
            self.state["best"] = deepcopy(self.average.state_dict())

    def _save(self) -> None:
        if devices.rank() == 0:
            with storage.atomic(self.checkpoint) as file:
                torch.save([self.state, *(each.state_dict() for each in self.stateful)], file)

    def _resume(self) -> None:
        saved = None
        with suppress(FileNotFoundError):
            saved = torch.load(self.checkpoint, "cpu", weights_only=True)
        if saved := devices.agreed(saved):
            self.state, *states = saved
            for each, state in zip(self.stateful, states, strict=True):
                each.load_state_dict(state)
            progress.note(f"Resuming from step {self.state['step']}.")
