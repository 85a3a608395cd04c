import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from helpers import picture, write_set
from torch import nn

import dht
from dht.core.options import Options
from dht.data.layouts import find_samples
from dht.training import augment, compiling, loop, supervised
from dht.training.features import Features
from dht.training.fit import fit_head
from dht.training.intake import take_in
from dht.training.sizes import Canvases


def frozen(data):
    labelled = take_in(find_samples(data), Options()).labelled
    canvas = Canvases(labelled.pictures, None).of_side(64)
    return fit_head(Features.of(dht.create_model(), canvas, torch.device("cpu")), labelled)


def plain(label, index):
    return np.random.default_rng([index, *label.encode()]).integers(120, 136, (64, 64), np.uint8)


def lined(label, index):
    x = 5 + index % 20
    return cv2.line(plain(label, index), (x, 10), (x + 35, 45), 230, 2)[
        :: 1 if label == "falling" else -1
    ]


@pytest.mark.parametrize(
    ("labels", "make", "allowed"),
    [
        (("rising", "falling"), lined, ["shift", "light"]),
        (
            ("dim", "bright"),
            lambda k, n: plain(k, n) + np.uint8(3 * (k == "dim")),
            ["mirror", "flip"],
        ),
    ],
)
def test_augmentation_that_erases_the_label_is_left_out(tmp_path, labels, make, allowed):
    found = augment.harmless_changes(frozen(write_set(tmp_path, dict.fromkeys(labels, 30), make)))
    assert set(allowed) <= set(found)
    assert not set(found) & ({"mirror", "flip", "light"} - set(allowed))


def test_augmentation_keeps_a_defect_at_the_edge():
    x = torch.zeros(200, 64, 64, 1)
    x[:, :2, -2:] = 1
    changed = augment.augment(x, list(augment.CHANGES), torch.Generator().manual_seed(0))
    assert changed.amax((1, 2, 3)).min() > 0.5


def test_from_scratch_learns(tmp_path):
    write_set(tmp_path, {"rising": 20, "falling": 20}, lined)
    model = dht.train(
        tmp_path, from_scratch=True, norm="batch", attention="window", size=64, epochs=12
    )
    assert model.manifest.network.norm == "batch"
    assert [r.label for r in model.predict([lined("rising", 77), lined("falling", 77)])] == [
        "rising",
        "falling",
    ]


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    def faint(label, index):
        return picture(label if index % 4 else "good", index + 99 * len(label), (64, 64))

    return frozen(write_set(tmp_path_factory.mktemp("hard"), {"good": 30, "pit": 30}, faint))


def test_fine_tuning_that_does_harm_is_dropped(hard, monkeypatch):
    monkeypatch.setattr(supervised, "TUNING_RATE", 0.3)
    kept, record = supervised.fine_tune(hard, Options(effort="balanced", epochs=2), None)
    assert kept is hard and not record["kept"]
    torch.testing.assert_close(hard.features.backbone.state_dict(), dht.create_model().state_dict())


def test_fine_tuning_that_helps_is_kept(hard):
    spoilt = type(hard)(**vars(hard) | {"logits": hard.logits.flip(1)})
    kept, record = supervised.fine_tune(spoilt, Options(effort="balanced", epochs=1), None)
    assert record["kept"] and kept.features.identity != hard.features.identity
    assert kept.labelled.held.shape[1] == 1  # only images that the backbone never saw validate


class Line(nn.Module):
    def __init__(self, most=99):
        super().__init__()
        self.weight, self.most = nn.Parameter(torch.zeros(3)), most

    def forward(self, x):
        if len(x) > self.most:
            raise torch.OutOfMemoryError
        return ((x * (self.weight - torch.arange(3.0))).sum(1) ** 2).mean()


def descend(name, model=None, die_at=None, validate=None, **plan):
    model, steps = model or Line(), []

    def draw(generator):
        steps.append(1)
        if len(steps) == die_at:
            raise KeyboardInterrupt
        return [torch.randn(8, 3, generator=generator)]

    plan = loop.Plan(name, "", **{"steps": 100, "at_once": 8, "seed": 0} | plan)
    loop.Loop(model, [torch.optim.AdamW(model.parameters(), 0.1)], draw, plan, validate).run()
    return model.weight.detach(), len(steps)


def test_an_interrupted_run_resumes_to_the_same_weights(monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    whole, _ = descend("whole")
    torch.testing.assert_close(whole, torch.arange(3.0), atol=0.1, rtol=0)
    with pytest.raises(KeyboardInterrupt):
        descend("cut", die_at=61)
    resumed, steps = descend("cut")
    assert (steps, resumed.tolist()) == (40, whole.tolist())


def test_out_of_memory_is_met_with_smaller_passes():
    torch.testing.assert_close(descend("tight", Line(most=2))[0], descend("roomy")[0])


@pytest.mark.parametrize(
    ("pays_from", "at_once", "modes"),
    [(600, 8, []), (0, 8, ["reduce-overhead"]), (0, 4, ["default"])],
)
def test_only_a_long_run_is_compiled_and_a_failure_costs_nothing(
    monkeypatch, pays_from, at_once, modes
):
    plain, asked = descend("plain", at_once=at_once)[0], []

    def fail(*_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", lambda _, mode, **__: (asked.append(mode), fail)[1])
    monkeypatch.setattr(compiling, "COMPILED_ON", ("cpu",))
    monkeypatch.setattr(compiling, "PAYS_FROM", pays_from)
    assert descend("compiled", at_once=at_once)[0].tolist() == plain.tolist()
    assert asked == modes


def test_the_loop_stops_early_and_on_time():
    weights, steps = descend(
        "early", validate=lambda m: float(m.weight.sum()), checks=20, patience=2
    )
    assert steps == 15 and weights.sum() < 1.5
    assert descend("timed", steps=10**9, seconds=0.2)[1] < 10**9


def torchrun(*words):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, *local, "-m", "dht", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_processes_train_one_model(tmp_path):
    data, out = (
        write_set(tmp_path / "data", {"rising": 20, "falling": 20}, lined),
        tmp_path / "m.dht",
    )
    said = torchrun("train", data, "--out", out, "--from-scratch", "--size", 64, "--epochs", 6)
    assert said.count("Model:") == 1
    assert dht.load(out).predict_one(lined("rising", 77)).label == "rising"


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder := tmp_path_factory.mktemp("teacher"))
    return folder


def test_pretraining_learns_its_teacher_and_training_uses_the_weights(teacher, data, tmp_path, cli):
    common = (
        "pretrain",
        "--teacher",
        teacher,
        "--size",
        64,
        "--size",
        96,
        "--batch",
        8,
        "--images",
        data,
    )
    losses = [
        float(cli(*common, "--steps", n, "--out", "w.safetensors").out.split()[1]) for n in (1, 40)
    ]
    assert losses[1] < 0.7 * losses[0]
    model = dht.train(data, weights=tmp_path / "w.safetensors", size=64)
    assert model.manifest.settings.options.weights.name == "w.safetensors"
    assert model.manifest.metrics["validation"]["balanced_accuracy"] > 0.5


def test_two_processes_pretrain(teacher, tmp_path):
    out = tmp_path / "w.safetensors"
    said = torchrun(
        "pretrain", "--teacher", teacher, "--size", 64, "--batch", 4, "--steps", 3, "--out", out
    )
    assert said.count("Weights:") == 1 and out.stat().st_size > 5e6
