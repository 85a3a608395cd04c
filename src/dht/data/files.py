"""Finding the image files in a folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = {
    *".bmp .dib .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split(),
    # Not decoded, but listed: an image that cannot be judged gets an error, not silence.
    *".avif .dng .exr .heic .heif .jp2 .jxl .raw".split(),
}
CLUTTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in CLUTTER


def is_image(name: str | Path) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES  # noqa: PTH122 (hot; no Path)


def walk(
    folder: str | Path,
    apart: Iterable[str | Path] = (),
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[str]:
    """Every file under `folder`, in order, except clutter and the folders `apart`.

    Links are followed, but not in circles. Without `on_error`, a folder that cannot be listed
    raises, so that no image is passed over in silence.
    """
    real, closed = os.path.realpath(folder), [os.path.realpath(each) for each in apart]
    if real in closed:
        return
    try:
        with os.scandir(folder) as entries:
            listed = sorted((e.path, e.is_dir()) for e in entries if not is_clutter(e.name))
    except OSError as error:
        if on_error is None:
            raise
        return on_error(error)
    for path, is_folder in listed:
        yield from walk(path, [*closed, real], on_error) if is_folder else (path,)


def find_images(paths: Iterable[str | Path]) -> Iterator[str]:
    """A folder gives the images under it; anything else is passed on as it was given."""
    for path in paths:
        yield from filter(is_image, walk(path)) if Path(path).is_dir() else (str(path),)
