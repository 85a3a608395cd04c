import pytest
import torch
import torch.nn.functional as F

from dht.models.backbones.block import Block


def block(dim_in, dim, cell, is_global):
    torch.manual_seed(0)
    return Block(dim_in, dim, cell, is_global, "dtn").double()


def dense(block, q, k, v, allowed=None):
    """Eq. 2 on whole maps."""
    heads = []
    for qh, kh, vh in zip(*(t.flatten(1, 2).split(32, -1) for t in (q, k, v)), strict=True):
        scores = qh @ kh.mT / 32**0.5
        heads.append(
            (scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)).softmax(-1)
            @ vh
        )
    return block.proj(torch.cat(heads, -1)).flatten(0, 1)


def pooled(x, stride):
    return F.avg_pool2d(x.permute(0, 3, 1, 2), stride, ceil_mode=True).permute(0, 2, 3, 1)


def same_window(height, width):
    window = torch.tensor([(y // 7) * 99 + x // 7 for y in range(height) for x in range(width)])
    return window[:, None] == window


@pytest.mark.parametrize(("height", "width"), [(14, 21), (9, 16), (3, 10), (2, 5)])
def test_windows_equal_masked_dense_attention(height, width):
    ours, x = block(64, 64, 1, False), torch.randn(3, height, width, 64).double()
    expected = dense(ours, ours.q(x), *ours.kv(x).chunk(2, -1), same_window(height, width))
    torch.testing.assert_close(ours.attention(x), expected)


@pytest.mark.parametrize(("height", "width", "stride"), [(16, 8, (4, 4)), (8, 64, (4, 5))])
def test_pooling_keys_before_projecting_equals_equation_1(height, width, stride):
    ours, x = block(64, 64, 4, True), torch.randn(2, height, width, 64).double()
    k, v = (pooled(t, stride) for t in ours.kv(x).chunk(2, -1))
    torch.testing.assert_close(ours.attention(x), dense(ours, ours.q(x), k, v))


def test_pooling_queries_before_projecting_equals_equation_1():
    ours, x = block(32, 64, 2, False), torch.randn(2, 20, 16, 32).double()
    q, k, v = (pooled(t, 2) for t in (ours.q(x), *ours.kv(x).chunk(2, -1)))
    torch.testing.assert_close(ours.attention(x), dense(ours, q, k, v, same_window(10, 8)))
