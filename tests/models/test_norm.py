import pytest
import torch
import torch.nn.functional as F

from dht.models.backbones.norm import DynamicTokenNorm, precomputed


def random_norm(dim, cell):
    torch.manual_seed(0)
    norm = DynamicTokenNorm(dim, cell).double()
    for parameter in norm.parameters():
        parameter.data.normal_(std=0.5)
    return norm


def dense(norm, x):
    """Eq. 4 with one T x T matrix for each head, constant over a cell."""
    _, height, width, _ = x.shape
    rows, cols = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    dy, dx = (
        (c[None] - c[:, None]).double()
        for c in (rows.flatten() // norm.cell, cols.flatten() // norm.cell)
    )
    tokens, heads = x.flatten(1, 2), []
    own_var, own_mean = torch.var_mean(tokens, -1, correction=0, keepdim=True)
    for (a, b, c), (g, h), part in zip(
        norm.pos, norm.gate.sigmoid().T, tokens.split(32, -1), strict=True
    ):
        scores = a * dx + b * dy + c * (dx**2 + dy**2)
        p = scores.masked_fill((dx.abs() > 6) | (dy.abs() > 6), -torch.inf).softmax(1)
        mean = g * own_mean + (1 - g) * (p @ part)
        var = h * own_var + (1 - h) * (p @ part**2 - (p @ part) ** 2)
        heads.append((part - mean) / (var + 1e-5).sqrt())
    return (torch.cat(heads, -1) * norm.weight + norm.bias).view_as(x)


@pytest.mark.parametrize(
    ("height", "width", "cell"), [(7, 7, 1), (8, 12, 4), (22, 26, 2), (1, 1, 1)]
)
def test_equals_the_dense_formula(height, width, cell):
    norm, x = random_norm(96, cell), torch.randn(2, height, width, 96).double() + 1
    torch.testing.assert_close(norm(x), dense(norm, x))


def test_is_layer_norm_with_its_gates_at_one():
    norm, x = random_norm(64, 2), torch.randn(2, 8, 6, 64).double()
    norm.gate.data.fill_(50)
    torch.testing.assert_close(norm(x), F.layer_norm(x, (64,), norm.weight, norm.bias))


def test_stays_local_on_a_long_strip():
    norm, x = random_norm(64, 1), torch.randn(1, 2, 200, 64).double()
    norm.pos.data[:, 2] = 0.01  # a head that prefers what is far
    changed = x.clone()
    changed[:, :, 100] += 5
    moved = (norm(changed) - norm(x)).abs().amax((0, 1, 3)) > 1e-12
    assert moved.nonzero().flatten().tolist() == list(range(94, 107))


def test_keeps_its_statistics_in_full_precision_under_autocast():
    norm, x = random_norm(32, 1).float(), 20 + torch.randn(1, 7, 7, 32)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = norm(x)
    torch.testing.assert_close(mixed, norm(x))


def test_constants_are_kept_only_while_asked_for():
    norm, x = DynamicTokenNorm(64, 2), torch.randn(1, 8, 6, 64)
    with torch.no_grad():
        before = norm(x)
        with precomputed(norm):
            assert norm(x).equal(before) and norm(x).equal(before)
        norm.gate += 1
        assert not norm(x).allclose(before)
