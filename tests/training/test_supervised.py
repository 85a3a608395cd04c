import cv2
import numpy as np
import pytest
import torch
from helpers import picture, write_set

import dht
from dht.core.options import Options
from dht.core.records import GradientRun
from dht.data.layouts import find_samples
from dht.training import augment, supervised
from dht.training.estimators.anomaly import can_fit
from dht.training.features import Features
from dht.training.fit import Logits, fit_heads
from dht.training.intake import take_in
from dht.training.sizes import Canvases


def frozen(data):
    labelled = take_in(find_samples(data), Options()).labelled
    canvas = Canvases(labelled.pictures, None).of_side(64)
    return fit_heads(
        Features(dht.create_model(), canvas, torch.device("cpu"), with_patches=can_fit(labelled)),
        labelled,
    )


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


@pytest.mark.parametrize("preset", ["nano", "compact-nano"])
def test_from_scratch_learns(tmp_path, preset):
    write_set(tmp_path, {"rising": 20, "falling": 20}, lined)
    model = dht.train(
        tmp_path,
        from_scratch=True,
        preset=preset,
        norm="batch",
        attention="window",
        size=64,
        epochs=12,
    )
    assert (model.manifest.network.preset, model.manifest.network.norm) == (preset, "batch")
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
    assert kept is hard and not record.kept
    torch.testing.assert_close(hard.features.backbone.state_dict(), dht.create_model().state_dict())


def test_fine_tuning_that_only_ties_is_dropped(hard, monkeypatch):
    monkeypatch.setattr(supervised, "TUNING_RATE", 0)
    monkeypatch.setattr(supervised.Validation, "advantage", lambda *_: (1.0, 0.0))
    monkeypatch.setattr(supervised.Validation, "error", lambda *_: 0.1)
    kept, record = supervised.fine_tune(hard, Options(effort="balanced", epochs=1), None)
    assert kept is hard and record.steps and "90.0% to 90.0%" in record.why


def test_the_fold_that_judges_fine_tuning_plays_no_part_in_it(hard, monkeypatch):
    batches, seen = supervised.Batches, []
    monkeypatch.setattr(
        supervised, "Batches", lambda f, some: seen.append(some) or batches(f, some)
    )
    supervised.fine_tune(hard, Options(effort="balanced", epochs=1), None)
    judges = hard.labelled.parts[hard.labelled.held[:, 0]]
    assert len(judges) and not set(judges) & set(seen[0].parts)


def test_a_class_that_the_one_fold_lacks_still_bounds_what_passes(tmp_path, monkeypatch):
    def tuned(fit, *_):
        stains = fit.labelled.held[fit.labelled.labels == 2]
        one = fit.labelled.only_fold(stains.any(0).argmin())
        return fit_heads(fit.features, one), GradientRun()

    monkeypatch.setattr(supervised, "fine_tune", tuned)
    write_set(tmp_path, {"good": 10, "pit": 10, "stain": 2})
    model = dht.train(tmp_path, effort="balanced", size=96)
    assert model.manifest.least_lone_defect > model.manifest.thresholds[-1].pass_below


def holes(label, index):
    """Two holes at any place and angle. The classes differ only in how far apart they are."""
    rng = np.random.default_rng([index, *label.encode()])
    image, centre = rng.normal(128, 10, (64, 64)).astype(np.uint8), rng.integers(14, 50, 2)
    angle = rng.uniform(0, np.pi)
    half = (5 if label == "near" else 7) * np.array([np.cos(angle), np.sin(angle)])
    for hole in (centre - half, centre + half):
        cv2.circle(image, hole.astype(int).tolist(), 2, 50, -1)
    return image


def test_fine_tuning_that_helps_is_kept(tmp_path):
    fit = frozen(write_set(tmp_path, {"near": 150, "far": 150}, holes))
    tuned, record = supervised.fine_tune(fit, Options(effort="best", epochs=20), None)
    assert record.kept and tuned.labelled.held.shape[1] == 1

    def accuracy(fit):
        labels = ["near", "far"] * 100
        images = (holes(label, 500 + n)[..., None] for n, label in enumerate(labels))
        grids = fit.features.describe(map(fit.features.preprocessing.canvas, images))
        found = Logits(fit, -1)(torch.from_numpy(np.stack(list(grids)))).argmax(1)
        return np.mean(np.array(fit.labelled.classes)[found] == labels)

    assert accuracy(tuned) > accuracy(fit) + 0.05
