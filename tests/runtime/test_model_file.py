import hashlib
import json
import zipfile

import onnx
import pytest
from helpers import FIXTURES, damaged, picture

import dht
from dht.export.writer import export
from dht.runtime.model_file import HEAD, MANIFEST, MAX_BYTES, ModelFile


def test_a_saved_model_is_the_same_model(model, model_path):
    loaded = dht.load(model_path)
    assert (loaded.hash, loaded.manifest) == (model.hash, model.manifest)
    assert loaded.predict_one(picture("pit", 3)) == model.predict_one(picture("pit", 3))


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("stored", ["format-1", "format-2", "format-3"])
def test_a_model_of_a_released_format_keeps_its_answers(engine, stored):
    """The fixture is what users have stored. It is never made again."""
    model = dht.load(FIXTURES / f"{stored}.dht", engine)
    for name, expected in json.loads((FIXTURES / f"{stored}.json").read_text()).items():
        result = model.predict_one(FIXTURES / name).to_dict()
        if "regions" in expected:
            for found, region in zip(result["regions"], expected.pop("regions"), strict=True):
                assert found["label"] == region.pop("label")
                for field, value in region.items():
                    assert found[field] == pytest.approx(value, rel=0.02), (name, field)
        for field, value in expected.items():
            if field == "reason":  # words for people
                continue
            assert result[field] == pytest.approx(value, abs=1 if field == "peak" else 2e-3), (
                name,
                field,
            )


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_model_of_a_released_format_gives_regions_but_takes_no_tolerances(stored, tmp_path):
    old = dht.load(FIXTURES / f"{stored}.dht")
    result = old.predict_one(FIXTURES / "stain.png")
    x0, y0, x1, y1 = result.regions[0]["box"]
    assert result.regions[0]["label"] == "stain"
    assert x0 <= result.peak["x"] <= x1 and y0 <= result.peak["y"] <= y1
    with pytest.raises(dht.DHTError, match="Train it again"):
        old.with_limits(tolerances={"classes": {"stain": {"max_count": 1}}})
    assert export(old, tmp_path / "old.onnx", [str(FIXTURES / "stain.png")]) == 1


def test_a_model_of_format_3_takes_new_tolerances_and_is_exported(tmp_path):
    old, stain = dht.load(FIXTURES / "format-3.dht"), FIXTURES / "stain.png"
    assert old.manifest.drawn_as == {"stain": "outlines"}
    assert [zone.name for zone in old.rule.tolerances.zones] == ["rim"]
    old.with_limits(tolerances={"classes": {"stain": {"max_length": 3}}}).save(tmp_path / "new.dht")
    new = dht.load(tmp_path / "new.dht")
    assert [each.predict_one(stain).decision for each in (old, new)] == ["pass", "reject"]
    assert export(old, tmp_path / "old.onnx", [str(stain)]) == 1


def test_a_model_of_format_1_keeps_its_hash_and_its_thresholds_through_a_change(tmp_path):
    old = dht.load(FIXTURES / "format-1.dht")
    with zipfile.ZipFile(FIXTURES / "format-1.dht") as archive:
        assert old.hash == hashlib.sha256(archive.read("SHA256SUMS")).hexdigest()[:16]
    old.with_limits(max_novelty=1.0).save(tmp_path / "new.dht")
    new = dht.load(tmp_path / "new.dht")
    *history, last = new.manifest.thresholds
    assert (history, last.limits.strict) == (old.manifest.thresholds, True)
    assert set(new.file.members) == set(old.file.members)
    images = sorted(FIXTURES.glob("*.png"))
    assert new.predict(images) == old.predict(images)


def test_a_damaged_model_gives_an_error_or_is_identical(tmp_path):
    whole, errors = dht.load(FIXTURES / "format-1.dht"), 0
    for copy in damaged((FIXTURES / "format-1.dht").read_bytes(), 400):
        (tmp_path / "copy.dht").write_bytes(copy)
        try:
            assert dht.load(tmp_path / "copy.dht").file.members == whole.file.members
        except dht.DHTError as error:
            errors += "copy.dht" in str(error)
    assert errors > 300


def test_foreign_newer_and_oversized_files_are_named(model, tmp_path):
    path = tmp_path / "other.dht"
    path.write_bytes(b"\x80\x04a pickle")
    with pytest.raises(dht.DHTError, match="is not a DHT model"):
        dht.load(path)
    ModelFile({MANIFEST: b'{"format": 99}'}).write(path)
    with pytest.raises(dht.DHTError, match=r"format 99.*Upgrade"):
        dht.load(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(MANIFEST, bytes(MAX_BYTES[MANIFEST] + 1))
    with pytest.raises(dht.DHTError, match="past the limit"):
        dht.load(path)


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_a_graph_that_reads_another_file_is_not_run(model, tmp_path, engine):
    graph = onnx.load_model_from_string(model.file.members[HEAD])
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "other.bin")
    ModelFile(model.file.members | {HEAD: graph.SerializeToString()}).write(tmp_path / "m.dht")
    with pytest.raises(dht.DHTError, match="more than arithmetic"):
        dht.load(tmp_path / "m.dht", engine).predict([picture()])
