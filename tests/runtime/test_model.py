import io
import sys
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from helpers import SHAPE, encoded, picture, save, stranger, write_set
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import dht
from dht.core import storage
from dht.core.options import Options
from dht.data.layouts import find_samples
from dht.models.extractor import FeatureExtractor
from dht.runtime import engines
from dht.runtime.judge import result_of
from dht.runtime.model import Model
from dht.training import assemble, pipeline

IMAGES = [picture(kind, 700 + seed) for kind in ("good", "pit", "scratch") for seed in range(3)]


def scores(result):
    return [*result.probabilities.values(), result.defect_score, result.novelty]


def test_new_images_get_their_labels_and_decisions(model):
    expected = [("good", "pass")] * 3 + [("pit", "reject")] * 3 + [("scratch", "reject")] * 3
    assert [(result.label, result.decision) for result in model.predict(IMAGES)] == expected


@pytest.fixture(scope="module")
def traced(data):
    """A model, and the torch modules that its graphs were traced from."""
    with mock.patch.object(assemble, "trace", wraps=assemble.trace) as trace:
        model = pipeline.run(find_samples(data), Options(size=96)).model
    return model, FeatureExtractor(dht.create_model(), 1, with_patches=True), trace.call_args[0][0]


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_the_engine_agrees_with_torch(traced, engine):
    trained, extractor, head = traced
    model = Model(trained.file, engine)
    smooth = cv2.GaussianBlur(IMAGES[3], (0, 0), 6)  # where 16-bit statistics go wrong
    for image in [*IMAGES, smooth]:
        canvas = torch.from_numpy(model.manifest.preprocessing.canvas(image[..., None]))
        with torch.no_grad():
            probabilities, score, novelty, heatmap, *_ = head(extractor(canvas[None]))
        result = model.predict_one(image)
        assert scores(result) == pytest.approx(
            torch.cat([probabilities[0], score, novelty]).tolist(), abs=2e-3
        )
        np.testing.assert_allclose(result.heatmap, heatmap[0], atol=2e-3)


def test_every_kind_of_source_gives_the_same_scores(model, tmp_path):
    image = IMAGES[4]
    path = save(tmp_path / "part.PNG", image)
    sources = [
        path,
        str(path),
        encoded(image, "BMP"),
        Image.open(path),
        image,
        np.dstack([image] * 3),
        tmp_path,
    ]
    results = model.predict(sources)
    assert [result.image for result in results] == [str(path)] * 2 + [None] * 4 + [str(path)]
    assert all(scores(result) == scores(results[0]) for result in results)
    assert scores(model.predict(path)[0]) == pytest.approx(scores(results[0]), abs=1e-4)


def test_exif_orientation_gives_the_same_scores_by_any_way(model, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    data = encoded(np.rot90(IMAGES[7]), "JPEG", exif=exif)
    (tmp_path / "a.jpg").write_bytes(data)
    upright = np.rot90(np.asarray(Image.open(io.BytesIO(data))), -1)
    results = model.predict([upright, data, tmp_path / "a.jpg", tmp_path])
    assert all(scores(result) == scores(results[0]) for result in results)


@settings(max_examples=20)
@given(st.lists(st.integers(0, len(IMAGES) - 1), max_size=12))
def test_results_do_not_depend_on_batch_or_order(model, order):
    for index, result in zip(order, model.predict([IMAGES[i] for i in order]), strict=True):
        alone = model.predict_one(IMAGES[index])
        assert result.decision == alone.decision
        assert scores(result) == pytest.approx(scores(alone), abs=1e-4)


@settings(max_examples=30)
@given(height=st.integers(16, 900), width=st.integers(16, 900))
def test_any_size_is_answered_and_an_unlike_one_is_reviewed(model, height, width):
    result = model.predict_one(cv2.resize(IMAGES[0], (width, height)))
    assert result.label
    assert 0 <= result.peak["x"] < width and 0 <= result.peak["y"] < height
    if max(height, width) > 150 or min(height, width) < 60:
        assert (result.decision, "size or shape" in result.reason) == ("review", True)


def test_another_depth_is_an_error(model):
    result = model.predict_one(IMAGES[0].astype(np.uint16))
    assert (result.decision, result.label) == ("error", None)
    assert "16-bit, but the model was trained on 8-bit" in result.error


def test_dead_frames_go_to_review(model):
    rng = np.random.default_rng(1)
    frames = [np.full(SHAPE, level, np.uint8) for level in (0, 3, 128, 255)]
    frames += [rng.integers(0, top, SHAPE, np.uint8) for top in (4, 256)]
    assert {result.decision for result in model.predict(frames)} == {"review"}


def test_an_untaught_defect_is_an_anomaly_and_never_passes(model):
    for result in model.predict(map(stranger, range(5))):
        assert result.label == "anomaly" and result.decision != "pass"
        assert result.confidence == result.probabilities["anomaly"]


@pytest.mark.parametrize("kind", ["array", "view", "bytearray", "pages"])
def test_each_frame_of_a_reused_buffer_gets_its_own_result(model, kind):
    def camera():
        array, raw = np.empty((2, *SHAPE), np.uint8), bytearray()
        for image in IMAGES:
            array[:], raw[:] = image, encoded(image, "BMP")
            yield {"array": array[0], "view": array[1, :, :, None], "bytearray": raw}[kind]

    first, *rest = map(Image.fromarray, IMAGES)
    pages = Image.open(io.BytesIO(encoded(first, "TIFF", save_all=True, append_images=rest)))
    frames = ImageSequence.Iterator(pages) if kind == "pages" else camera()
    assert model.predict(frames) == model.predict(IMAGES)


def tinted(image, tint=(1, 0.9, 0.8)):
    return (image[..., None] * np.array(tint)).astype(np.uint8)


def test_colour_does_not_pass_a_model_that_has_seen_only_grey(model):
    image = np.dstack([IMAGES[0]] * 3)
    rounded, rusty = image.copy(), image.copy()
    rounded[..., 0] += 1
    rusty[10:20, 10:20] += np.array([30, -10, -27]).astype(np.uint8)  # of the same brightness
    assert model.predict_one(rounded).decision == "pass"
    result = model.predict_one(rusty)
    assert (result.decision, result.reason[:9]) == ("review", "in colour")


def test_grey_does_not_pass_a_model_that_has_seen_only_colour(tmp_path):
    data = write_set(tmp_path, {"good": 12}, lambda k, n: tinted(picture(k, n), (1, 0.99, 0.98)))
    result = dht.train(data, size=64).predict_one(picture("good", 3))
    assert (result.decision, result.reason[:4]) == ("review", "grey")


def test_a_small_unknown_defect_on_a_good_part_does_not_pass(model):
    marked = [
        cv2.drawMarker(picture("good", 800 + n), (30, 60), 255, cv2.MARKER_SQUARE, 8, 2)
        for n in range(8)
    ]
    assert "pass" not in {result.decision for result in model.predict(marked)}


def test_scores_that_are_not_numbers_never_pass(model):
    broken = model.manifest.held_out[0].scores.model_copy(update={"novelty": np.nan})
    assert result_of(model.manifest, model.rule, None, broken, np.eye(4)[0]).decision == "error"


def test_the_peak_lies_on_the_defect(model):
    for x, y in ((20, 70), (75, 15), (48, 48)):
        peak = model.predict_one(
            cv2.circle(picture("good", 710), (x, y), 4, 50, -1, cv2.LINE_AA)
        ).peak
        assert np.hypot(peak["x"] - x, peak["y"] - y) < 12


def test_a_damaged_compile_cache_is_rebuilt(model_path):
    before = dht.load(model_path).predict_one(IMAGES[0])
    for path in (storage.cache_folder() / "engines").iterdir():
        path.write_bytes(path.read_bytes()[:-4000] + bytes(4000))
    assert dht.load(model_path).predict_one(IMAGES[0]) == before


def test_without_openvino_the_other_engine_runs(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(engines, "openvino", engines.openvino.__wrapped__)
    assert engines.resolve() == ("onnxruntime", "cpu")


def test_an_engines_first_call_is_made_before_threads_can_share_it(model, monkeypatch):
    request, calls = engines.openvino().InferRequest, []
    infer = request.infer
    monkeypatch.setattr(request, "infer", lambda *a, **k: calls.append(1) or infer(*a, **k))
    engines.compile_graph(model.file.members["head.onnx"], "throughput")
    assert calls == [1]
