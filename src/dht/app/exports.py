"""A selection of the log as files, made piece by piece so that any size fits in memory."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator

from dht.core.spreadsheets import as_text
from dht.data.decode import TIFF_MAGIC
from dht.data.formats import jpeg, png
from dht.store.answers import standing
from dht.store.history import Search
from dht.store.log import Log

FIELDS = (
    *("id", "time", "part", "lot", "station", "view", "cycle", "product", "model", "image"),
    *("decision", "label", "confidence", "reason", "defect_score", "anomaly_score", "novelty"),
    *("queued", "key", "correction"),
)
SUFFIXES: dict[bytes | tuple[bytes, ...], str] = {
    png.MAGIC: ".png",
    jpeg.MAGIC: ".jpg",
    TIFF_MAGIC: ".tif",
    b"BM": ".bmp",
    b"RIFF": ".webp",
    b"GIF8": ".gif",
    (b"P2", b"P5"): ".pgm",
    (b"P3", b"P6"): ".ppm",
    (b"P1", b"P4"): ".pbm",
}


def table(log: Log, search: Search) -> Iterator[bytes]:
    """CSV, with the mark by which Excel knows UTF-8."""
    yield f"{','.join([*FIELDS, 'reviewed', 'operator'])}\r\n".encode("utf-8-sig")
    for batch in log.history.all(search):
        writer = csv.writer(text := io.StringIO())
        for each in batch:
            answer = standing(log.answers.of(each.id)) if each.reviewed else None
            cells = *map(each.to_dict().get, FIELDS), each.reviewed, answer and answer.operator
            writer.writerow(map(as_text, cells))
        yield text.getvalue().encode()


class _Pipe(io.RawIOBase):
    """Holds what was written until it is taken."""

    held = b""

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.held += data
        return len(data)

    def take(self) -> bytes:
        data, self.held = self.held, b""
        return data


def archive(log: Log, search: Search) -> Iterator[bytes]:
    """A ZIP file. Each name starts with the ID of its row in the table."""
    with zipfile.ZipFile(pipe := _Pipe(), "w") as files:
        for each in (each for batch in log.history.all(search, with_image=True) for each in batch):
            if not (image := log.images.get(each.id)):  # it has just made room for another
                continue
            words = each.id, each.tags.part, each.tags.view, each.decision
            name = "_".join(re.sub(r"[^\w-]+", "-", str(word))[:40] for word in words if word)
            suffixes = (s for magic, s in SUFFIXES.items() if image.content.startswith(magic))
            files.writestr(name + next(suffixes, ""), image.content)
            yield pipe.take()
    yield pipe.take()
