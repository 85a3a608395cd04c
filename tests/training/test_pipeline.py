import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import picture, save, write_set

import dht
from dht.core.options import Options
from dht.core.sample import Sample
from dht.data.layouts import find_samples
from dht.data.preprocess import Preprocessing
from dht.training import features, intake, pipeline
from dht.training.estimators.pooled import Pooled
from dht.training.intake import take_in


def outcome(data, **options):
    return pipeline.run(find_samples(data), Options(**options))


def test_figures_are_cross_validated_and_every_image_is_used(model):
    figures = model.manifest.metrics
    assert figures["validation"]["images"] == len(model.manifest.trained_on) == 88
    assert "5-fold" in figures["validation"]["scope"]
    assert (
        figures["test"]["images"],
        figures["test"]["accuracy"],
        figures["test"]["trained_on"],
    ) == (26, 1, 0)


def test_test_labels_and_file_names_change_nothing(data, model, tmp_path):
    shutil.copytree(data / "train", tmp_path / "train")
    for path in list((tmp_path / "train").rglob("*.png")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    for old, new in (("good", "pit"), ("pit", "scratch"), ("scratch", "good")):
        shutil.copytree(data / "test" / old, tmp_path / "test" / new)
    other = dht.train(tmp_path)
    assert other.manifest.metrics["test"]["accuracy"] == 0
    assert other.file.members["head.onnx"] == model.file.members["head.onnx"]
    assert other.manifest.thresholds[0].pass_below == model.manifest.thresholds[0].pass_below


def test_a_test_fraction_is_held_out(data):
    result = outcome(data / "train", test_fraction=0.25)
    assert (result.test.metrics["images"], result.test.trained_on) == (22, 0)
    assert dht.evaluate(result.model, data / "train")["trained_on"] == 66


def test_random_labels_are_not_reported_as_learnt(tmp_path):
    write_set(tmp_path, {"good": 40})
    write_set(tmp_path, {"dent": 40}, lambda _, index: picture("good", index), start=100)
    model = dht.train(tmp_path, size=96)
    assert model.manifest.metrics["validation"]["balanced_accuracy"] < 0.7
    results = model.predict([picture("good", 300 + n) for n in range(100)])
    assert sum(result.decision == "pass" for result in results) <= 5
    assert np.mean([result.confidence for result in results]) < 0.7


def test_an_empty_folder_and_a_class_of_one_image_train(tmp_path):
    (write_set(tmp_path, {"good": 8, "pit": 8, "stain": 1}) / "dent").mkdir()
    (tmp_path / "pit" / "broken.png").write_bytes(b"\x89PNG")
    assert "'dent' is empty" in find_samples(tmp_path).notes[0]
    result = outcome(tmp_path)
    assert result.model.classes == ["good", "pit", "stain"]
    assert result.validation.metrics["per_class"]["stain"]["recall"] is None
    messages = " ".join(finding.message for finding in result.findings)
    assert "'stain' has one part only" in messages and "broken.png" in messages


def test_one_image_a_class_trains_and_passes_nothing(tmp_path):
    model = dht.train(write_set(tmp_path, {"good": 1, "pit": 1}))
    assert model.manifest.metrics["validation"]["accuracy"] is None
    result = model.predict_one(picture("good", 0))
    assert (result.label, result.decision) == ("good", "review")


def test_mistakes_are_named(tmp_path):
    with pytest.raises(dht.DHTError, match=r"only 'pit' has images.*--good-only"):
        dht.train(write_set(tmp_path / "pits", {"pit": 3}))
    with pytest.raises(dht.DHTError, match="one good part cannot show"):
        dht.train(write_set(tmp_path / "lone", {"good": 1}))
    tmp_path = write_set(tmp_path / "data", {"good": 3})
    save(tmp_path / "pit/deep.png", picture().astype(np.uint16))
    with pytest.raises(dht.DHTError, match=r"deep\.png is 16-bit, but most images are 8-bit"):
        dht.train(tmp_path)
    with pytest.raises(dht.DHTError, match="effort cannot be 'huge'"):
        dht.train(tmp_path, effort="huge")


def test_mvtec_folders_train_on_good_parts_and_test_on_the_rest(tmp_path):
    write_set(tmp_path / "train", {"good": 8})
    write_set(tmp_path / "test", {"good": 4, "pit": 8}, start=50)
    save(tmp_path / "ground_truth/pit/50_mask.png", np.eye(96, dtype=np.uint8) * 255)
    model = dht.train(tmp_path, size=96)
    assert (model.classes, len(model.manifest.trained_on)) == (["good"], 8)
    assert model.manifest.metrics["test"]["escapes"]["parts"] == 8
    pooled = take_in(find_samples(tmp_path), Options(test_fraction=0.25)).labelled
    assert (pooled.classes, len(pooled.pictures)) == (["good", "pit"], 15)


def test_with_no_good_class_nothing_passes(tmp_path):
    model = dht.train(write_set(tmp_path, {"pit": 20, "scratch": 20}))
    results = model.predict([picture(kind, 99) for kind in ("pit", "scratch", "good")])
    assert [result.decision for result in results] == ["reject", "reject", "review"]


def test_a_second_run_computes_no_features(data, model, monkeypatch):
    monkeypatch.setattr(features, "canvas_of", None)
    assert dht.train(data).file.members["head.onnx"] == model.file.members["head.onnx"]


def features_of(data):
    labelled = take_in(find_samples(data), Options()).labelled
    canvas = Preprocessing(depth="uint8", channels=1, low=0, high=255, height=64, width=64)
    return features.Features(
        dht.create_model(), canvas, torch.device("cpu"), with_patches=False
    ), labelled


def test_damaged_files_in_the_cache_are_computed_again(data):
    source, labelled = features_of(data)
    source.compute(labelled.pictures)
    whole = {path: path.read_bytes() for path in source.folder.iterdir()}
    for number, (path, content) in enumerate(whole.items()):
        path.write_bytes([bytes(len(content)), content[:-9], b"", content[1:] + b"x"][number % 4])
    features_of(data)[0].compute(labelled.pictures)
    assert all(
        path.read_bytes() == whole[path]
        for path in (source.folder / p.digest for p in labelled.pictures)
    )


def test_the_backbone_is_traced_once_unless_its_cached_graph_is_damaged(
    data, tmp_path, monkeypatch
):
    traces = iter([b"first", b"second"])
    monkeypatch.setenv("DHT_CACHE", str(tmp_path))
    monkeypatch.setattr("dht.training.features.trace", lambda *_: next(traces))
    assert [features_of(data)[0].graph for _ in range(2)] == [b"first"] * 2
    (path,) = tmp_path.glob("*/graphs/*")
    path.write_bytes(path.read_bytes()[:-1])
    assert features_of(data)[0].graph == b"second"


def test_a_fold_is_standardized_without_the_images_that_it_validates_on(data):
    source, labelled = features_of(data)
    source.compute(labelled.pictures)
    pooled = Pooled(source, labelled, None)
    cells = torch.cat([c for _, c, _ in source.chunks(labelled.pictures, np.arange(88))])
    for fold, statistics in zip(labelled.held.T, pooled.statistics, strict=False):
        deviation, mean = torch.std_mean(cells[~fold].flatten(0, 2), 0, correction=0)
        torch.testing.assert_close(
            statistics.centre / pooled.scale + pooled.centre, mean, atol=1e-3, rtol=0
        )
        torch.testing.assert_close(
            1 / (statistics.scale * pooled.scale), deviation.clamp_min(0.02), atol=1e-3, rtol=0
        )


def test_an_answer_in_review_replaces_a_training_label(data, tmp_path, monkeypatch):
    answers = [
        Sample(shutil.copy(data / "train/good/0.png", tmp_path / "a.png"), "Scratch", "train"),
        Sample(shutil.copy(data / "train/pit/0.png", tmp_path / "b.png"), "OK", "train"),
        Sample(save(tmp_path / "c.png", picture("stain")), "stain", "train"),
    ]
    monkeypatch.setattr(intake, "corrections", lambda *_: answers)
    labelled = take_in(find_samples(data), Options(corrections=tmp_path)).labelled
    counts = Counter(picture.sample.label for picture in labelled.pictures)
    assert counts == {"good": 40, "pit": 23, "scratch": 25, "stain": 1}


def test_the_batched_path_for_a_gpu_agrees_with_the_engine():
    tiled = Preprocessing(depth="uint8", channels=1, low=0, high=255, height=64, width=800)
    source = features.Features(dht.create_model(), tiled, torch.device("cpu"), with_patches=True)
    canvases = [tiled.canvas(picture("pit", n, (64, 800))[..., None]) for n in range(3)]
    np.testing.assert_allclose(
        list(source.describe_in_torch(canvases)), list(source.describe(canvases)), atol=2e-3
    )
