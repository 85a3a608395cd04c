import numpy as np
import torch
from dht.models.heads.memory import Memory
from helpers import picture, write_set

import dht
from dht.training.estimators import memory


def test_strangeness_is_the_smoothed_distance_to_the_nearest_visible_cell():
    torch.manual_seed(0)
    basis, cells, grid = torch.randn(12, 5), torch.randn(1100, 5), torch.randn(2, 3, 4, 12)
    hidden = torch.rand(2, 1100) < 0.5
    found = Memory(basis, cells, torch.tensor(0.5))(grid, hidden).view(2, 3, 4)
    for image, masked, ours in zip(grid, hidden, found, strict=True):
        x = (image - image.mean((0, 1))) @ basis
        far = (x[:, :, None] - cells[~masked]).square().sum(-1).amin(-1).log1p().numpy()
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(far, 1, "edge"), (3, 3))
        np.testing.assert_allclose(ours, 0.5 * (far + windows.mean((2, 3))), atol=1e-3)


def test_rare_cells_are_remembered(monkeypatch):
    monkeypatch.setattr(memory, "REMEMBERED", 64)
    torch.manual_seed(0)
    cells = torch.randn(5000, 8)
    cells[:8] = 30 * torch.eye(8)
    chosen = memory._spread_out(cells, torch.Generator().manual_seed(0)).tolist()
    assert len(set(chosen)) == 64 and set(range(8)) <= set(chosen)


def test_the_memory_needs_two_good_parts(model, tmp_path):
    assert "strange" in model.manifest.settings.head
    lone = dht.train(write_set(tmp_path, {"good": 1, "pit": 4}), size=96)
    assert "strange" not in lone.manifest.settings.head
    assert lone.predict_one(picture("pit", 1)).label == "pit"
