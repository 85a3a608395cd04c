from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import dht
from dht.core.presets import PRESETS
from dht.models.backbones.dht import backbone_bytes, load_backbone
from dht.models.cost import cost
from dht.models.extractor import FeatureExtractor
from dht.runtime.engines import compile_graph
from dht.training.graphs import trace

SMALL = "nano", "compact-nano"
SWITCHES = [{"attention": a} for a in ("window", "pooling")] + [
    {"norm": n} for n in ("layer", "batch", "instance")
]


@pytest.fixture(scope="module", params=SMALL)
def nano(request):
    return dht.create_model(request.param).eval()


@pytest.mark.parametrize(
    ("preset", "switches"), [(p, {}) for p in PRESETS] + [(p, s) for p in SMALL for s in SWITCHES]
)
def test_contract(preset, switches):
    model, x = dht.create_model(preset, num_classes=5, **switches), torch.randn(2, 3, 50, 70)
    maps = model.forward_intermediates(x)
    widths = PRESETS[preset].channels
    assert [m.shape for m in maps] == [(2, w, 16 >> i, 24 >> i) for i, w in enumerate(widths)]
    logits = model(x)
    torch.testing.assert_close(logits, model.forward_head(model.forward_features(x)))
    assert logits.shape == (2, 5)
    logits.square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def test_paper_is_table_1():
    model = dht.create_model("paper")
    stages = [(len(stage), stage[-1].fc2.out_features, stage[-1].heads) for stage in model.stages]
    assert stages == [(4, 96, 3), (4, 192, 6), (12, 384, 12), (4, 768, 24)]
    assert round(cost(model)[0] / 1e6, 1) == 52.4


def noise(shape):
    return torch.from_numpy(np.random.RandomState(0).randn(1, 3, *shape)).float()


def sampled(stage):
    """16 channels at 5 x 5 places, corners included, of a map with its channels last."""
    counts = zip(stage.shape[1:], (5, 5, 16), strict=True)
    return stage[0][np.ix_(*(np.linspace(0, n - 1, count, dtype=int) for n, count in counts))]


@pytest.mark.parametrize("shape", [(224, 224), (96, 640), (480, 512)])
def test_agrees_with_the_reference(shape):
    """The file holds `sampled` maps of `noise`, from a separate, plainly written network."""
    stored = load_file(Path(__file__).with_name("reference.safetensors"))
    with torch.no_grad():
        for index, stage in enumerate(dht.create_model("nano").forward_stages(noise(shape))):
            theirs = stored[f"{shape[0]}x{shape[1]}.{index}"]
            torch.testing.assert_close(sampled(stage), theirs, atol=2e-3, rtol=1e-3)


def test_cost_is_linear_in_area_from_448_up(nano):
    macs = [
        cost(nano, (1, 3, *shape))[1]
        for shape in ((448, 448), (448, 1792), (896, 896), (1344, 1344))
    ]
    assert [each / macs[0] for each in macs] == pytest.approx([1, 4, 4, 9], rel=0.05)


def test_counts_as_torch_does(nano):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        nano(torch.zeros(1, 3, 224, 352))
    assert cost(nano, (1, 3, 224, 352))[1] == counter.get_total_flops() // 2


@settings(max_examples=15)
@given(height=st.integers(16, 300), width=st.integers(16, 300))
def test_any_size_works_and_batches_do_not_mix(nano, height, width):
    x = torch.randn(2, 1, height, width)
    with torch.no_grad():
        torch.testing.assert_close(
            nano(x)[1:], nano(x[1:].expand(-1, 3, -1, -1)), atol=1e-3, rtol=1e-3
        )


@pytest.mark.parametrize("preset", SMALL)
@pytest.mark.parametrize("shape", [(32, 32), (224, 224), (96, 416), (512, 384)])
def test_the_traced_graph_agrees_with_torch(preset, shape):
    """Tracing takes other ways to pool and to transpose, which suit the engines."""
    extractor = FeatureExtractor(dht.create_model(preset), 1, with_patches=True).eval()
    canvas = torch.rand(1, *shape, 1, generator=torch.Generator().manual_seed(0))
    engine = compile_graph(trace(extractor, canvas.shape, "x", ["y"]), "latency", "onnxruntime")
    with torch.no_grad():
        np.testing.assert_allclose(engine(canvas.numpy())[0], extractor(canvas), atol=5e-3)


@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "paper"])
def test_saved_weights_load_as_their_own_preset(preset, tmp_path):
    saved = dht.create_model(preset, pretrained=False).half()
    (path := tmp_path / "w.safetensors").write_bytes(backbone_bytes(saved, {"preset": preset}))
    loaded = load_backbone(path)
    assert loaded.arch == PRESETS[preset]
    torch.testing.assert_close(loaded.half().state_dict(), saved.state_dict())


def test_refuses_what_it_does_not_have():
    with pytest.raises(dht.DHTError, match="no preset 'huge'"):
        dht.create_model("huge")
    with pytest.raises(dht.DHTError, match="no weights are shipped"):
        dht.create_model("nano", pretrained=True, norm="layer")


def test_a_block_compiles_as_one_graph():
    block, x = dht.create_model("nano").stages[1][0], torch.randn(2, 16, 24, 32)
    compiled = torch.compile(block, backend="eager", fullgraph=True, dynamic=False)
    torch.testing.assert_close(compiled(x), block(x))
