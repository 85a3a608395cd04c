import json

import numpy as np
import onnx
import pytest
from helpers import SHAPE, picture, save, stranger, write_set
from PIL import Image

import dht
from dht.core.result import DECISIONS
from dht.export import check, graph, writer
from dht.export.int8 import quantized
from dht.export.writer import export
from dht.models.extractor import FeatureExtractor
from dht.runtime.engines import onnxruntime
from dht.training.graphs import trace


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_a_client_gets_the_products_answers_at_any_batch_size(model, data, tmp_path, name):
    assert export(model, tmp_path / name) == 114
    images = [np.asarray(Image.open(path)) for path in sorted((data / "test").rglob("*.png"))]
    images += [stranger(), np.zeros(SHAPE, np.uint8)]
    ours, run = model.predict(images), check.runner(tmp_path / name)
    assert {result.decision for result in ours} == {"pass", "reject", "review"}
    for size in (1, 3, 8):
        batches = [
            run(np.stack(images[i : i + size])[..., None]) for i in range(0, len(images), size)
        ]
        assert [DECISIONS[d] for b in batches for d in b["decision"]] == [r.decision for r in ours]
        theirs = np.concatenate([batch["probabilities"] for batch in batches])
        np.testing.assert_allclose(
            theirs, [list(r.probabilities.values()) for r in ours], atol=1e-3
        )
    assert DECISIONS[run(picture(shape=(96, 400))[None, ..., None])["decision"][0]] == "review"


def test_large_images_are_checked_briefly_unless_they_are_named(model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "BRIEF", (2, 1))
    monkeypatch.setattr(check, "LARGE", 1)
    assert len(list(check.probes(model))) == 2
    assert export(model, tmp_path / "m.onnx") == 2
    named = data / "test" / "pit"
    assert export(model, tmp_path / "m.onnx", [str(named)]) == len(list(named.iterdir())) > 2


def test_a_moved_defect_score_fails_the_check_though_the_probabilities_stand(model):
    ours = model.predict_one(picture("good", 700))
    theirs = vars(ours) | {
        "probabilities": np.array([*ours.probabilities.values()]),
        "decision": DECISIONS.index(ours.decision),
    }
    assert check._difference(ours, theirs, 0.25) is None
    assert "scores" in check._difference(ours, theirs | {"defect_score": 9}, 0.25)


def test_tiles_a_region_colour_and_16_bits_are_inside_the_graph(tmp_path):
    def make(label, index):
        grey = picture({"划痕": "stain"}.get(label, label), index, (200, 3000)).astype(np.uint16)
        return np.dstack([grey * 9, grey * 7, grey * 5])

    import tifffile

    for label in ("pit", "划痕"):
        (tmp_path / "data" / label).mkdir(parents=True)
        for index in range(4):
            tifffile.imwrite(tmp_path / "data" / label / f"{index}.tif", make(label, index))
    model = dht.train(tmp_path / "data", size=300, roi=(100, 10, 2800, 180))
    canvas = model.manifest.preprocessing
    assert len(list(canvas.tiles())) > 1 and canvas.oversample > (1, 1)
    assert export(model, tmp_path / "m.onnx") == export(model, tmp_path / "m.xml") == 8
    (loop,) = (node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "Scan")
    (tile,) = onnx.helper.get_node_attr_value(loop, "body").input  # one at a time, in flat memory
    assert [side.dim_value for side in tile.type.tensor_type.shape.dim] == [1, *canvas.tile_shape]
    session = onnxruntime().InferenceSession(tmp_path / "m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["pit", "划痕"]
    batch = np.stack([make("划痕", n) for n in range(3)])
    np.testing.assert_allclose(
        session.run(["heatmap"], {"image": batch})[0],
        [r.heatmap for r in model.predict(batch)],
        atol=5e-3,
    )
    assert session.run(["decision"], {"image": batch[:1, :, :2850]})[0].tolist() == [
        DECISIONS.index("error")
    ]


def test_an_export_that_differs_is_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "DECISIONS", ("reject", "pass", "review", "error"))
    (out := tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(dht.DHTError, match=r"decides '(pass|reject)' and the model"):
        export(model, out)
    assert out.read_bytes() == b"old"


def test_an_export_that_mixes_up_a_batch_is_not_written(model, tmp_path, monkeypatch):
    opened = check.runner

    def reversing(path):
        run = opened(path)
        return lambda batch: run(batch[::-1].copy())

    monkeypatch.setattr(check, "runner", reversing)
    with pytest.raises(dht.DHTError, match="nothing was written"):
        export(model, tmp_path / "model.onnx")


def test_int8_keeps_the_decisions_or_fails(model, tmp_path):
    samples = [str(write_set(tmp_path / "samples", {"good": 8, "pit": 8, "scratch": 8}))]
    assert export(model, tmp_path / "int8.onnx", samples, int8=True) == 24
    backbone, head = (len(model.file.members[name]) for name in ("backbone.onnx", "head.onnx"))
    assert (tmp_path / "int8.onnx").stat().st_size < 0.65 * backbone + head
    blank = [str(save(tmp_path / f"blank/{n}.png", np.full(SHAPE, n, np.uint8))) for n in range(12)]
    for checked_on in (samples, blank):
        with pytest.raises(dht.DHTError, match="nothing was written"):
            export(model, tmp_path / "blank.onnx", checked_on, int8=True, calibrate=blank)
    assert not (tmp_path / "blank.onnx").exists()


@pytest.mark.parametrize("preset", ["nano", "compact-nano"])
def test_int8_quantizes_the_mlps_of_either_form(preset):
    extractor = FeatureExtractor(dht.create_model(preset), 1, with_patches=False)
    tile = np.random.default_rng(0).random((1, 64, 64, 1), np.float32)
    plain = onnx.load_model_from_string(trace(extractor, tile.shape, "tile", ["cells"]))
    assert plain.ByteSize() * 0.7 > quantized(plain, [tile]).ByteSize()


def test_int8_that_moves_a_sample_across_a_threshold_is_not_written(model, tmp_path):
    folder = write_set(tmp_path / "samples", {"good": 8, "pit": 8, "scratch": 8})
    export(model, tmp_path / "far.onnx", [str(folder)], int8=True)
    image = picture("good", 0)
    theirs = check.runner(tmp_path / "far.onnx")(image[None, ..., None])["novelty"][0]
    near = model.with_limits(max_novelty=float(theirs + model.predict_one(image).novelty) / 2)
    with pytest.raises(dht.DHTError, match=r"nothing was written.*decides"):
        export(near, tmp_path / "near.onnx", [str(folder)], int8=True)
    assert not (tmp_path / "near.onnx").exists()
