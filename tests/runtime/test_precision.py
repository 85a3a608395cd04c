import json

import pytest
from helpers import FIXTURES, picture, stranger, write_set

import dht
from dht.core.records import Drift
from dht.runtime import engines
from dht.runtime.model import Model
from dht.runtime.model_file import BACKBONE
from dht.runtime.precision import is_settled
from dht.runtime.rule import Rule

SMALL = Drift(log_odds=0.1, defect_score=0.1, novelty=0.01, anomaly_score=0.01)
IMAGES = [picture(kind, 700 + n) for kind in ("good", "pit", "scratch") for n in range(6)]


def drifting(model, drift=SMALL):
    """The model, with a "bfloat16" backbone that is plain but for a known error."""
    settings = model.manifest.settings.model_copy(update={"bfloat16_drift": drift})
    quick = Model(model.with_manifest(settings=settings).file)
    plain = model.engine(BACKBONE, "latency")
    quick._engines[BACKBONE, "latency", "bf16"] = lambda tile: [plain(tile)[0] + 1e-3]
    return quick


def test_a_result_near_any_threshold_does_not_stand(model):
    scores, _ = model.measure(picture("scratch", 700)[..., None], None, "latency")
    thresholds = model.manifest.thresholds[-1].model_copy(update={"pass_below": -3.0})
    rule = Rule(model.manifest.model_copy(update={"thresholds": [thresholds]}))
    sure = scores.model_copy(update={"confidence": 0.99, "novelty": 0.5, "defect_score": 20.0})
    assert is_settled(rule, sure, SMALL)
    for doubt in (
        {"defect_score": -3.3},
        {"defect_score": thresholds.reject_above + 0.3},
        {"defect_score": float("nan")},
        {"anomaly_score": 0.98},
        {"novelty": 0.97},
        {"novelty": 5.0},
        {"confidence": 0.9},
        {"image": sure.image | {"highlights": model.manifest.camera["highlights"][0]}},
    ):
        assert not is_settled(rule, sure.model_copy(update=doubt), SMALL), doubt


def test_what_does_not_stand_is_computed_again(model, monkeypatch):
    monkeypatch.setattr(engines, "has_bfloat16", lambda *_: True)
    quick, unsure = drifting(model), drifting(model, SMALL.model_copy(update={"novelty": 1.0}))
    plain = [model.predict_one(image) for image in IMAGES]
    results = [quick.predict_one(image) for image in IMAGES]
    assert results != plain
    assert [(r.label, r.decision) for r in results] == [(r.label, r.decision) for r in plain]
    assert [unsure.predict_one(image) for image in IMAGES] == plain
    assert quick.predict_one(stranger()) == model.predict_one(stranger())


def test_a_drift_that_is_no_number_is_a_damaged_model(model, tmp_path):
    manifest = json.loads(model.file.members["manifest.json"])
    manifest["settings"]["bfloat16_drift"] = SMALL.model_dump() | {"novelty": -1}
    members = model.file.members | {"manifest.json": json.dumps(manifest).encode()}
    type(model.file)(members).write(tmp_path / "m.dht")
    with pytest.raises(dht.DHTError, match="damaged"):
        dht.load(tmp_path / "m.dht")


def test_bfloat16_is_checked_in_training_and_keeps_the_decisions(tmp_path):
    if not engines.has_bfloat16():
        pytest.skip("this CPU does not compute in bfloat16")
    model = dht.train(write_set(tmp_path, {"good": 100, "scratch": 100}), size=192)
    assert 0 < model.manifest.settings.bfloat16_drift.defect_score < 2
    images = [*IMAGES, stranger(), *(image // 2 for image in IMAGES)]
    quick, plain = model.predict(images), Model(model.file, "openvino").predict(images)
    assert quick != plain
    for ours, theirs in zip(quick, plain, strict=True):
        assert (ours.label, ours.decision) == (theirs.label, theirs.decision)
        assert ours.confidence == pytest.approx(theirs.confidence, abs=0.02)


def test_an_engine_whose_streams_disagree_is_neither_used_nor_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("DHT_CACHE", str(tmp_path))
    monkeypatch.setattr(engines, "cores", lambda: 2)
    request, shifts = engines.openvino().InferRequest, iter([0, 1])
    start = request.start_async
    monkeypatch.setattr(request, "start_async", lambda r, x, **_: start(r, x + next(shifts)))
    graph = dht.load(FIXTURES / "format-3.dht").file.members["head.onnx"]
    with pytest.raises(dht.DHTError, match="two answers"):
        engines.compile_graph(graph, "throughput", "openvino", digest="faulty")
    assert not list(tmp_path.glob("*/engines/*"))
