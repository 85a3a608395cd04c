import pytest
import timm
import torch
from helpers import picture, write_set

import dht
from dht.export.writer import export
from dht.models.backbones.timm_models import TimmBackbone
from dht.models.extractor import FeatureExtractor


@pytest.fixture
def small_networks(monkeypatch):
    """timm's own classes, shrunk and with seeded random weights, so that nothing is downloaded."""
    create = timm.create_model

    def small(name, pretrained, **options):
        torch.manual_seed(0)
        shrunk = {"embed_dim": 48, "depth": 4, "num_heads": 2} if "vit" in name else {}
        return create(name, **options, **shrunk)

    monkeypatch.setattr(timm, "create_model", small)


@pytest.mark.parametrize("name", ["dinov2", "resnet18", "mobilenetv3_small_050"])
def test_every_kind_of_network_gives_a_vector_for_each_cell(small_networks, name):
    extractor = FeatureExtractor(TimmBackbone(name).for_size(64, 160), 1, with_patches=True)
    assert extractor(torch.rand(2, 64, 160, 1)).shape == (2, 2, 5, extractor.dim)


def test_another_backbone_goes_through_the_same_heads_engines_and_export(small_networks, tmp_path):
    data = write_set(tmp_path / "data", {"good": 16, "pit": 8})
    dht.train(data, backbone="dinov2", size=96).save(tmp_path / "m.dht")
    images = [picture(kind, 700) for kind in ("good", "pit")]
    models = [dht.load(tmp_path / "m.dht", engine) for engine in ("openvino", "onnxruntime")]
    first, second = ([r.defect_score for r in model.predict(images)] for model in models)
    assert first == pytest.approx(second, abs=0.01) and first[0] < first[1]
    assert "dinov2" in models[0].manifest.network.preset
    assert export(models[0], tmp_path / "m.onnx") == 24


def test_a_name_that_timm_lacks_is_one_clear_error(data):
    with pytest.raises(dht.DHTError, match="the backbone 'dinosaur' could not be loaded"):
        dht.train(data, backbone="dinosaur")
