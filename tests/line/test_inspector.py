import shutil
from dataclasses import replace

import pytest
from helpers import encoded, until
from station import GOOD, MODEL, STAIN, UNKNOWN, column, inspect, pixels

from dht import DHTError
from dht.core import storage
from dht.line import product as products
from dht.line.golden import check_golden
from dht.line.inspector import Capture, Inspector
from dht.line.labels import resolve
from dht.line.summary import summary
from dht.line.worker import Worker
from dht.runtime.rule import CAMERA


def alerts(inspector):
    return summary(inspector, inspector.model())["alerts"]


def test_a_model_is_chosen_by_name_and_never_guessed(log, product, tmp_path):
    product.live.model.with_limits(max_novelty=0.01).save(tmp_path / "timid.dht")
    timid = products.Product("timid", tmp_path / "timid.dht", log, engine="onnxruntime")
    inspector = Inspector(log, [product, timid])
    for name in ("plate", "timid", product.live.model.hash):
        inspector.inspect(Capture(GOOD), inspector.model(name))
    assert column(log, "product || ' ' || decision") == ["plate pass", "timid review", "plate pass"]
    for names in ([], [""], ["other"], ["plate", "timid"]):
        with pytest.raises(DHTError, match="Name one of: 'plate'"):
            inspector.model(*names)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ({"OK": GOOD, "Stain": STAIN, "untaught": UNKNOWN}, None),
        ({"good": GOOD}, None),
        ({"good": UNKNOWN, "stain": STAIN}, "is good, but gets 'review'"),
        ({"ok": STAIN}, "is good, but gets 'reject'"),
        ({"stain": GOOD}, "but passes"),
        ({"good": GOOD, "untaught": GOOD}, "but passes"),
        ({"good": GOOD, "untaught": STAIN[:900]}, "cut short"),
        ({}, "golden samples cannot be used"),
        ({"good": GOOD, "stain": None}, "stain is empty"),
        ({"good": GOOD, ".": STAIN}, "part.png has no label"),
    ],
)
def test_golden_good_parts_must_pass_and_golden_defects_never(product, tmp_path, samples, cause):
    product.golden = tmp_path / "golden"
    product.golden.mkdir()
    for label, content in samples.items():
        (product.golden / label).mkdir(exist_ok=True)
        (product.golden / label / "Thumbs.db").touch()
        if content:
            (product.golden / label / "part.png").write_bytes(content)
    if cause:
        with pytest.raises(DHTError, match=cause):
            product.reload()
    else:
        product.reload()
    assert bool(product.refusal) == bool(cause)


def test_a_golden_part_that_is_within_tolerance_belongs_with_the_good(
    product, tmp_path, monkeypatch
):
    model = product.live.model
    tolerated = replace(model.predict_one(STAIN), decision="pass", regions=[{"label": "stain"}])
    monkeypatch.setattr(type(model), "predict_one", lambda *_, **__: tolerated)
    storage.write(tmp_path / "right/good/part.png", STAIN)
    storage.write(tmp_path / "wrong/stain/part.png", STAIN)
    check_golden(model, product.path, tmp_path / "right")
    with pytest.raises(DHTError, match="move it to the good parts"):
        check_golden(model, product.path, tmp_path / "wrong")


def test_a_model_with_the_right_labels_that_passes_nothing_is_refused(product, log, tmp_path):
    storage.write(tmp_path / "golden/good/part.png", GOOD)
    product.golden, old = tmp_path / "golden", product.live
    old.model.with_limits(max_novelty=0.01).save(product.path)
    product.follow_file()
    assert product.live is old and "gets 'review'" in product.refusal
    assert column(log, "model", "releases") == [old.model.hash]


def test_an_unexpected_failure_to_load_is_shown_and_the_next_model_still_comes(
    inspector, product, monkeypatch
):
    newer = product.live.model.with_limits(max_novelty=1.1)
    with monkeypatch.context() as patched:
        patched.setattr(products, "load", lambda *_: {}["engine"])
        shutil.copy(MODEL, product.path.with_name("copy")).replace(product.path)
        product.follow_file()
    assert alerts(inspector) == ["The new model was refused: KeyError: 'engine'"]
    newer.save(product.path)
    product.follow_file()
    assert inspector.model().model.hash == newer.hash and alerts(inspector) == []


def test_a_model_that_met_a_failing_log_is_tried_again(product, log):
    (newer := product.live.model.with_limits(max_novelty=1.1)).save(product.path)
    log.path.rename(away := log.path.with_name("away"))
    product.follow_file()
    assert product.refusal
    away.rename(log.path)
    product.follow_file()
    assert (product.live.model.hash, product.refusal) == (newer.hash, None)


def test_a_worker_outlives_an_exception_and_never_ends_unseen(inspector, caplog):
    errors = [SystemExit(), None, RuntimeError("a bug")]

    def step():
        if error := errors.pop():
            raise error

    inspector.workers.append(worker := Worker("Counting", step, 60))
    with worker.running():
        assert "a bug" in until(inspector.troubles)[0] and "Traceback" in caplog.text
        worker.wake()
        until(lambda: not inspector.troubles())
        inspector.check_ready()
        worker.wake()
        until(lambda: worker.has_died)
    with pytest.raises(DHTError, match="Counting has stopped"):
        inspector.check_ready()


def test_a_failing_engine_is_not_ready_until_it_works_again(inspector, monkeypatch):
    inspect(inspector, GOOD)
    inspect(inspector, b"broken")
    inspector.check_ready()
    with monkeypatch.context() as patched:
        patched.setattr("dht.Model.score", lambda *_: {}["device lost"])
        assert inspect(inspector, GOOD).decision == "error"
        with pytest.raises(DHTError, match="device lost"):
            inspector.check_ready()
    inspector.check_ready()


def test_an_operators_words_are_taken_as_they_are_meant(product):
    manifest = product.live.model.manifest
    meanings = {"OK": "good", "o.k.": "good", "i.O.": "good", "No defect": "good", "良品": "good"}
    meanings |= {"STAIN ": "stain", "Anomaly": "anomaly", "not OK": "not OK", "burr": "Burr"}
    assert {name: resolve(name, manifest, ["Burr", "OK"]) for name in meanings} == meanings


def test_a_share_of_passed_parts_is_queued_and_escapes_are_counted(inspector, log):
    inspector.sample = 0.3
    inspect(inspector, GOOD, times=300)
    queued = log.inspections.awaiting(0, 300)
    assert 45 < len(queued) < 135 and {each.queued for each in queued} == {"sample"}
    for each, label in zip(queued, ("stain", "good", "OK", None), strict=False):
        log.answers.add(each.id, label)
    figures = summary(inspector, inspector.model())
    assert (figures["yield"], figures["passes_checked"], figures["escapes_found"]) == (1, 3, 1)
    assert figures["classes"] == ["good", "stain"]


def test_a_change_on_the_line_raises_an_alert(inspector):
    for _ in range(8):
        inspect(inspector, GOOD, times=45)
        inspect(inspector, STAIN, times=5)
    assert alerts(inspector) == []
    inspect(inspector, STAIN, times=100)
    assert "'stain' went from 10% to 55% of the images." in alerts(inspector)
    inspect(inspector, UNKNOWN, times=30)
    inspect(inspector, b"broken", times=40)
    unlike, errors, *_ = alerts(inspector)
    assert unlike.startswith("15% of the last 200 images are unlike")
    assert errors == "20% of the last 200 images could not be judged."


def test_a_review_that_blames_the_camera_counts_as_unfamiliar(product):
    model = product.live.model.with_limits(max_novelty=1000)
    live = products.LiveModel.of("plate", model.with_manifest(camera={"highlights": (0.2, 0.8)}))
    usual = model.predict_one(GOOD)
    assert not live.is_unfamiliar(usual)
    assert not live.is_unfamiliar(replace(usual, decision="review", reason="may be 'stain'"))
    assert live.is_unfamiliar(replace(usual, decision="review", reason=CAMERA["highlights"][0]))
    assert live.is_unfamiliar(model.predict_one(encoded(pixels("good")[:20])))
