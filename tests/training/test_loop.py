import cv2
import numpy as np
import pytest
import torch
from helpers import write_set
from launching import torchrun
from torch import nn

import dht
from dht.training import compiling, devices, loop

ANSWER = torch.arange(3.0)


class Line(nn.Module):
    def __init__(self, most=99):
        super().__init__()
        self.weight, self.most = nn.Parameter(torch.zeros(3)), most

    def forward(self, x):
        if len(x) > self.most:
            raise torch.OutOfMemoryError
        return ((x * (self.weight - ANSWER)).sum(1) ** 2).mean()


def fit(name, model=None, die_at=None, validate=None, **plan):
    """The weights, the number of batches drawn, and the outcome."""
    model, drawn = model or Line(), []

    def draw(generator):
        drawn.append(1)
        if len(drawn) == die_at:
            raise KeyboardInterrupt
        return [torch.randn(8, 3, generator=generator)]

    plan = loop.Plan(name, "", **{"steps": 100, "at_once": 8, "seed": 0} | plan)
    optimizer = torch.optim.AdamW(model.parameters(), 0.1)
    outcome = loop.Loop(model, [optimizer], draw, plan, validate).run()
    return model.weight.detach(), len(drawn), outcome


def test_an_interrupted_run_resumes_to_the_same_weights(monkeypatch):
    whole, _, outcome = fit("whole")
    torch.testing.assert_close(whole, ANSWER, atol=0.1, rtol=0)
    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    with pytest.raises(KeyboardInterrupt):
        fit("cut", die_at=61)
    resumed, drawn, resumed_outcome = fit("cut")
    assert (drawn, resumed.tolist(), resumed_outcome) == (40, whole.tolist(), outcome)


def test_out_of_memory_is_met_with_smaller_passes():
    tight, roomy = fit("tight", Line(most=2), steps=20), fit("roomy", steps=20)
    torch.testing.assert_close(tight[0], roomy[0])
    assert tight[2]["last_loss"] == pytest.approx(roomy[2]["last_loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("pays_from", "at_once", "modes"),
    [(600, 8, []), (0, 8, ["reduce-overhead"]), (0, 4, ["default"])],
)
def test_only_a_long_run_is_compiled_and_a_failure_costs_nothing(
    monkeypatch, pays_from, at_once, modes
):
    plain, asked = fit("plain", at_once=at_once, steps=30)[0], []

    def fail(*_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", lambda _, mode, **__: (asked.append(mode), fail)[1])
    monkeypatch.setattr(compiling, "COMPILED_ON", ("cpu",))
    monkeypatch.setattr(compiling, "PAYS_FROM", pays_from)
    assert fit("compiled", at_once=at_once, steps=30)[0].tolist() == plain.tolist()
    assert asked == modes


def test_the_loop_stops_early_and_on_time():
    weights, drawn, outcome = fit(
        "early", validate=lambda m: float(m.weight.sum()), checks=20, patience=2
    )
    assert (drawn, outcome["steps"], len(outcome["scores"])) == (15, 15, 3)
    assert float(weights.sum()) == min(outcome["scores"]) < 1.5
    assert fit("timed", steps=10**9, seconds=0.2)[1] < 10**9


def test_a_run_that_diverges_says_so():
    model = Line()
    model.weight.data.fill_(torch.inf)
    with pytest.raises(dht.DHTError, match="diverged"):
        fit("diverging", model, steps=3)


def test_a_missing_gpu_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.pick_device("auto").type == "cpu"
    with pytest.raises(dht.DHTError, match="--device cpu"):
        devices.pick_device("cuda")


def lined(label, index):
    image = np.random.default_rng([index, *label.encode()]).integers(120, 136, (64, 64), np.uint8)
    x, ends = 5 + index % 20, (10, 45) if label == "falling" else (53, 18)
    return cv2.line(image, (x, ends[0]), (x + 35, ends[1]), 230, 2)


def test_two_processes_train_one_model(tmp_path):
    data = write_set(tmp_path / "data", {"rising": 20, "falling": 20}, lined)
    out = tmp_path / "m.dht"
    options = "--from-scratch", "--size", 64, "--epochs", 4, "--no-report"
    assert torchrun("train", data, "--out", out, *options).count("Model:") == 1
    results = dht.load(out).predict([lined("rising", 77), lined("falling", 77)])
    assert [result.label for result in results] == ["rising", "falling"]
