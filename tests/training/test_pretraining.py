from collections import Counter
from copy import deepcopy

import pytest
import torch
from helpers import write_set
from launching import torchrun
from torch import nn

import dht
from dht.core.presets import PRESETS, Compact, Paper
from dht.models.backbones.dht import load_backbone
from dht.models.backbones.network import PIXEL_MEAN, PIXEL_STD
from dht.training.muon import Muon
from dht.training.pretraining import distil
from dht.training.pretraining.generators import flaws
from dht.training.pretraining.generators.camera import camera_changes
from dht.training.pretraining.generators.scene import Kind, Scene
from dht.training.pretraining.own_images import OwnImages
from dht.training.pretraining.pool import REUSE, Pool
from dht.training.pretraining.source import TURNS, Source
from dht.training.pretraining.student import TARGET_WEIGHTS, Student
from dht.training.pretraining.teacher import Teacher

SIDE = 32


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def teacher_folder(tmp_path_factory):
    """A small random teacher, whose position code is strong."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56)
    model = Dinov2Model(config)
    nn.init.normal_(model.embeddings.position_embeddings)
    model.save_pretrained(folder := tmp_path_factory.mktemp("teacher"))
    return str(folder)


@pytest.fixture(scope="module")
def source():
    torch.manual_seed(0)
    return Source(4, None)


@pytest.fixture(scope="module")
def teacher(teacher_folder, source):
    teacher = Teacher(teacher_folder, torch.device("cpu"))
    teacher.calibrate(source.draw(32, SIDE, turn).images for turn in range(len(TURNS)))
    return teacher


def fresh_images(source, n=32):
    return torch.cat([source.draw(n, SIDE, turn).images for turn in range(len(TURNS))])


def test_every_generator_gives_varied_images_with_some_flaws(source):
    for turn in range(len(TURNS)):
        images, masks, has_mask = source.draw(32, 64, turn)
        assert (images.shape, masks.shape) == ((32, 3, 64, 64), (32, 1, 8, 8)) and has_mask.all()
        assert all(each.min() >= 0 and each.max() <= 1 for each in (images, masks))
        assert images.mean((1, 2, 3)).std() > 0.1 and images.std((2, 3)).mean() > 0.04
        assert 0.2 < (masks.amax((1, 2, 3)) > 0.5).float().mean() < 0.95


@pytest.mark.parametrize("kind", Kind)
def test_masks_lie_where_the_flaws_are(source, kind):
    scene = Scene(source.bank, 32, 64, kind)
    albedo, height = scene.albedo, scene.height
    masks = flaws.add_flaws(scene)
    tint, dent = (scene.albedo - albedo).abs().amax(1, True), (scene.height - height).abs()
    assert (masks > 0.5).any() and (tint + dent)[masks > 0.5].min() > 0
    assert tint[masks < 0.01].max() < 0.03


def test_camera_changes_are_slight_and_spare_some_images(source):
    images = fresh_images(source)
    change = (camera_changes(images) - images).abs().mean((1, 2, 3))
    assert 0.6 < (change > 0).float().mean() < 0.8 and 0.02 < change.mean() < 0.08


def test_the_pool_uses_each_image_several_times_with_its_own_target():
    def make(turn):
        numbers = torch.arange(4.0) + 4 * turn
        return numbers, -numbers

    pool, uses = Pool(make, batches=99, room=8 * 16), Counter()
    for _ in range(1000):
        numbers, targets = pool.draw()
        assert torch.equal(numbers, -targets) and len(numbers.unique()) == 4
        uses.update(numbers.tolist())
    assert sum(each.nbytes for each in pool.stored) <= 8 * 16
    assert uses.total() / len(uses) == pytest.approx(REUSE, rel=0.1)
    assert numbers.min() >= 4 * (pool.made - 8)


def test_targets_are_centred_at_every_position_and_scaled(teacher, source):
    targets = teacher(fresh_images(source))
    assert [each.shape[1:] for each in targets] == [(2, 2, 32)] * 3 + [(32,)]
    for target in targets:
        assert target.mean(0).square().mean() < 0.05
        assert float(target.std(0).mean()) == pytest.approx(1, abs=0.15)


def test_own_images_are_half_of_a_batch_and_have_no_mask_loss(teacher, tmp_path):
    write_set(tmp_path, {"any": 2}, lambda *_: torch.full((40, 50), 255).byte().numpy())
    images, masks, has_mask = Source(1, OwnImages(tmp_path)).draw(4, SIDE, 0)
    assert has_mask.tolist() == [0, 0, 1, 1] and images[:2].std() < 1e-3 < images[2:].std()
    student, targets = Student(dht.create_model(), teacher.width), teacher(images)
    loss = student(images, masks, has_mask, *targets)
    masks[:2] = 1
    assert student(images, masks, has_mask, *targets) == loss
    masks[2:] = 1
    assert student(images, masks, has_mask, *targets) > loss


def test_muon_steps_as_torchs_does():
    ours = [nn.Parameter(torch.randn(shape)) for shape in ((8, 24), (24, 8), (8, 24))]
    start, theirs = deepcopy(ours), deepcopy(ours)
    optimizers = (
        Muon(ours, 0.1, 0.2),
        torch.optim.Muon(theirs, 0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for first, second in zip(ours, theirs, strict=True):
            first.grad, second.grad = torch.randn_like(first).expand(2, -1, -1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, first, second in zip(start, ours, theirs, strict=True):
        assert (first - second).norm() < 0.04 * (first - before).norm()  # bfloat16's rounding


def unexplained(backbone, images, targets):
    """The share of the targets' variance that a ridge fit to stage 3 misses, on unseen images."""
    with torch.no_grad():
        x = backbone.forward_stages((images - PIXEL_MEAN) / PIXEL_STD)[2]
    x, y = x.flatten(1, 2), targets.flatten(1, 2)
    x = (x - x.mean((0, 1))) / x.std()
    (known, unseen), (taught, truth) = ([e[i::2].flatten(0, 1) for i in (0, 1)] for e in (x, y))
    ridge = 0.1 * len(known) * torch.eye(x.shape[-1])
    weights = torch.linalg.solve(known.T @ known + ridge, known.T @ taught)
    return float((unseen @ weights - truth).square().mean() / truth.var())


def test_pretraining_brings_each_backbone_nearer_its_teacher(
    teacher, teacher_folder, source, tmp_path, monkeypatch
):
    """The backbone is judged alone, since the loss falls even if only the projections learn."""
    shallow = {
        "blocks": Paper(32, (1, 1, 1, 1)),
        "layers": Compact((32, 64, 128, 256), ("", "w", "m")),
    }
    for name, arch in shallow.items():
        monkeypatch.setitem(PRESETS, name, arch)
    monkeypatch.setattr(distil, "FULL_BATCH", 16)
    recipe = distil.Recipe(tuple(shallow), 80, 16, (SIDE,), teacher_folder, None, None, 0)
    outcome = distil.distil(recipe, outs := [tmp_path / name for name in shallow], "cpu", None)
    torch.manual_seed(recipe.seed)
    starts, images = list(map(dht.create_model, shallow)), fresh_images(source)
    targets = teacher(images)[1]
    for start, out in zip(starts, outs, strict=True):
        before, after = (unexplained(each, images, targets) for each in (start, load_backbone(out)))
        assert after < 0.75 * before
    assert outcome["last_loss"] < sum(TARGET_WEIGHTS)


def test_training_uses_the_weights(teacher_folder, tmp_path, cli):
    data = write_set(tmp_path / "data", {"good": 8, "pit": 8})
    sizes = "--size", 32, "--size", 64
    said = cli(
        *("pretrain", "--out", "w.safetensors", "--teacher", teacher_folder, "--images", data),
        *(*sizes, "--warm-start", "--batch", 2, "--steps", 4, "--time-limit", "5m", "--seed", 3),
    )
    assert said.code == 0 and "after 4 steps" in said.out
    made, shipped = load_backbone(tmp_path / "w.safetensors"), dht.create_model()
    made, shipped = (nn.utils.parameters_to_vector(each.parameters()) for each in (made, shipped))
    assert 0 < (made - shipped).norm() < 0.05 * shipped.norm()
    ours, usual = (
        dht.train(data, size=64, **options).predict([data / "pit" / "0.png"])[0].defect_score
        for options in ({"weights": tmp_path / "w.safetensors"}, {})
    )
    assert ours != usual


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--size", 100), "multiple of 32"),
        (("--preset", "paper", "--warm-start"), "no weights are shipped"),
        (("--preset", "nano", "--preset", "tiny"), "one --out for each"),
        (("--teacher", "."), "could not be loaded"),
        (("--images", "."), "no image"),
    ],
)
def test_mistakes_are_named_before_any_work(cli, words, message):
    said = cli("pretrain", "--out", "w.safetensors", *words)
    assert said.code == 1 and message in said.err


def test_two_processes_pretrain(teacher_folder, tmp_path):
    out, options = tmp_path / "w.safetensors", ("--size", SIDE, "--batch", 4, "--steps", 3)
    said = torchrun("pretrain", "--teacher", teacher_folder, "--out", out, *options)
    assert said.count("Weights:") == 1
    assert not torch.equal(load_backbone(out).norm.weight, dht.create_model().norm.weight)
