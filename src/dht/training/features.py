"""Cell features of training images. Each is computed once and kept on disk, so that memory stays
bounded, a run that was killed resumes, and retraining pays only for new images."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from dht import __version__
from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.parallel import cores, ordered_map
from dht.data.decode import decode
from dht.data.preprocess import Preprocessing
from dht.data.survey import Picture, digest_of
from dht.models.backbones.network import DHT
from dht.models.backbones.timm_models import TimmBackbone
from dht.models.extractor import FeatureExtractor, unpack
from dht.runtime import engines, tiling
from dht.training.graphs import trace
from dht.training.labelled import ChangedPicture, WarpedPicture

GPU_BATCH_PIXELS = 64 * 224 * 224
CHUNK_CELLS = 1024


def canvas_of(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    if isinstance(picture, WarpedPicture):
        return picture.warp(canvas_of(picture.original, preprocessing), is_lit=True)
    path = picture.sample.path
    expected = picture.original if isinstance(picture, ChangedPicture) else picture.digest
    if digest_of(pixels := decode(path)) != expected:
        raise DHTError(f"{path} changed during training. Run again when it is complete.")
    if isinstance(picture, ChangedPicture):
        rng = np.random.default_rng(list(picture.digest.encode()))
        span = 255 if preprocessing.depth == "uint8" else preprocessing.high - preprocessing.low
        pixels = preprocessing.changed(pixels, lambda x: picture.change.apply(x, span, rng))
    return preprocessing.canvas(pixels, str(path))


class Features:
    """One backbone's features at one input size."""

    def __init__(
        self,
        backbone: DHT | TimmBackbone,
        preprocessing: Preprocessing,
        device: torch.device,
        *,
        with_patches: bool,
    ) -> None:
        if isinstance(backbone, TimmBackbone):
            backbone = backbone.for_size(*preprocessing.tile_shape[:2])
        self.backbone, self.preprocessing, self.device = backbone, preprocessing, device
        self.extractor = FeatureExtractor(backbone, preprocessing.channels, with_patches)
        self.dim, self.cell_dim = self.extractor.dim, self.extractor.cell_dim
        self.cells = preprocessing.grid[0] * preprocessing.grid[1]
        self._checked: set[str] = set()  # digests whose stored features are known to be whole

    @cached_property
    def graph(self) -> bytes:
        weights = save({k: v.contiguous() for k, v in self.backbone.state_dict().items()})
        identity = hashlib.sha256(weights + repr(self.extractor).encode()).hexdigest()
        arch, shape = getattr(self.backbone, "arch", None), self.preprocessing.tile_shape
        key = __version__, torch.__version__, identity, self.dim, arch, shape
        if not (graph := storage.cached("graphs", key)):
            graph = trace(self.extractor, (1, *shape), "tile", ["cells"])
            storage.keep("graphs", key, graph)
        return graph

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
                stored = torch.from_numpy(cells).half().numpy().data
                file.writelines((stored, zlib.crc32(stored).to_bytes(4)))
            self._checked.add(picture.digest)

    def _is_stored(self, picture: Picture) -> bool:
        """A power cut can leave a file of the right length and the wrong content."""
        path = self.folder / picture.digest
        if picture.digest not in self._checked and path.is_file():
            stored = memoryview(path.read_bytes())
            if len(stored) > 4 and zlib.crc32(stored[:-4]).to_bytes(4) == stored[-4:]:
                path.touch()  # recently used, so the last to be trimmed
                self._checked.add(picture.digest)
        return picture.digest in self._checked

    def chunks(
        self, pictures: Sequence[Picture], rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
        """A few of `rows` at a time, with their grids of cells and of patches."""
        step, down = max(1, CHUNK_CELLS // self.cells), self.preprocessing.grid[0]
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            yield some, *self.unpacked([self.band(pictures[row], 0, down) for row in some])

    def band(self, picture: Picture, top: int, bottom: int) -> np.ndarray:
        """Those rows of its cells, as they are stored."""
        line, path = self.preprocessing.grid[1] * self.dim, self.folder / picture.digest
        values = np.fromfile(path, np.float16, (bottom - top) * line, offset=2 * top * line)
        return values.reshape(bottom - top, -1, self.dim)

    def unpacked(self, stored: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        cells, patches = unpack(torch.from_numpy(np.stack(stored)), self.cell_dim)
        return cells.float(), patches.float()
