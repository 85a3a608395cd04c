"""Cell features of training images. Each is computed once and kept on disk, so that memory stays
bounded, a run that was killed resumes, and retraining pays only for new images."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dht import __version__
from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.parallel import cores, ordered_map
from dht.data.decode import decode
from dht.data.preprocess import Preprocessing
from dht.data.survey import Picture, digest_of
from dht.models.backbones.dht import DHT, backbone_bytes
from dht.models.extractor import FeatureExtractor
from dht.runtime import engines, tiling
from dht.training.graphs import trace

GPU_BATCH_PIXELS = 64 * 224 * 224
CHUNK_CELLS = 4096
_graphs: dict[tuple[str, tuple[int, int, int]], bytes] = {}  # the last few traced


def canvas_of(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    path = picture.sample.path
    if digest_of(pixels := decode(path)) != picture.digest:
        raise DHTError(f"{path} changed during training. Run again when it is complete.")
    return preprocessing.canvas(pixels, str(path))


class Features:
    """`extractor` takes tiles to cells of `dim` features, and `identity` names its weights."""

    def __init__(
        self,
        extractor: nn.Module,
        dim: int,
        identity: str,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        self.extractor, self.dim, self.identity = extractor, dim, identity
        self.preprocessing, self.device = preprocessing, device
        self.cells = preprocessing.grid[0] * preprocessing.grid[1]

    @classmethod
    def of(cls, backbone: DHT, preprocessing: Preprocessing, device: torch.device) -> "Features":
        extractor = FeatureExtractor(backbone)
        identity = hashlib.sha256(backbone_bytes(backbone) + repr(backbone.arch).encode())
        dim = extractor.dim(preprocessing.channels)
        return cls(extractor, dim, identity.hexdigest(), preprocessing, device)

    @property
    def backbone(self) -> DHT:
        assert isinstance(self.extractor, FeatureExtractor)
        return self.extractor.backbone

    @cached_property
    def graph(self) -> bytes:
        key = self.identity, self.preprocessing.tile_shape
        if key not in _graphs:
            for stale in list(_graphs)[:-5]:
                del _graphs[stale]
            _graphs[key] = trace(self.extractor, (1, *key[1]), "tile", ["cells"])
        return _graphs[key]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.graph).hexdigest()

    @cached_property
    def folder(self) -> Path:
        key = f"{__version__} {self.digest} {self.preprocessing.model_dump_json()}"
        return storage.cache_folder() / "features" / hashlib.sha256(key.encode()).hexdigest()

    @cached_property
    def engine(self) -> engines.Engine:
        return engines.compile_graph(self.graph, "throughput", digest=self.digest)

    def describe(self, canvases: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Each canvas's (rows, columns, features)."""
        if self.device.type != "cpu":
            return self.describe_in_torch(canvases)
        engine, preprocessing = self.engine, self.preprocessing

        def one(canvas: np.ndarray) -> np.ndarray:
            tiles = tiling.cut(canvas, preprocessing)
            return tiling.stitch((engine(tile)[0][0] for tile in tiles), preprocessing)

        return ordered_map(one, canvases, cores() + 1)

    def describe_in_torch(self, canvases: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The same, in batches of tiles, for a GPU."""
        extractor = deepcopy(self.extractor).to(self.device).eval()
        tiles = (tile for canvas in canvases for tile in tiling.cut(canvas, self.preprocessing))
        height, width, _ = self.preprocessing.tile_shape

        def described() -> Iterator[np.ndarray]:
            while batch := list(islice(tiles, max(1, GPU_BATCH_PIXELS // (height * width)))):
                with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                    cells = extractor(torch.from_numpy(np.concatenate(batch)).to(self.device))
                yield from cells.cpu().numpy()

        stream, count = described(), len(list(self.preprocessing.tiles()))
        while of_one := list(islice(stream, count)):
            yield tiling.stitch(of_one, self.preprocessing)

    def compute(self, pictures: Sequence[Picture]) -> None:
        """Describes those that are not on disk yet."""
        missing = [p for p in {p.digest: p for p in pictures}.values() if not self._is_stored(p)]
        if not missing:
            return
        canvases = ordered_map(
            lambda p: canvas_of(p, self.preprocessing), missing, max(1, cores() // 2)
        )
        title = f"Features at {self.preprocessing.width}x{self.preprocessing.height}"
        described = progress.track(self.describe(canvases), len(missing), title)
        for picture, cells in zip(missing, described, strict=True):
            with storage.atomic(self.folder / picture.digest, durable=False) as file:
                file.write(torch.from_numpy(cells).half().numpy().data)

    def _is_stored(self, picture: Picture) -> bool:
        path = self.folder / picture.digest
        if whole := path.is_file() and path.stat().st_size == 2 * self.cells * self.dim:
            path.touch()  # recently used, so the last to be trimmed
        return whole

    def chunks(self, pictures: Sequence[Picture]) -> Iterator[tuple[slice, torch.Tensor]]:
        """Rows of `pictures`, and their (images, cells, features), a few at a time."""
        step = max(1, CHUNK_CELLS // self.cells)
        for start in range(0, len(pictures), step):
            some = pictures[start : start + step]
            cells = np.stack([np.fromfile(self.folder / p.digest, np.float16) for p in some])
            chunk = torch.from_numpy(cells).float().view(len(some), self.cells, self.dim)
            yield slice(start, start + len(some)), chunk
