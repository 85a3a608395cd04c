"""The NEU surface set, whose file names are its labels."""

import re
from pathlib import Path

from dht.data.readers.folder import Folder

NAME = re.compile(
    r"(Cr|In|Pa|PS|RS|Sc|crazing|inclusion|patches|pitted_surface|rolled-in_scale|scratches)_\d+"
)


def read(folder: Folder) -> dict[Path, str]:
    names = {image: found[1] for image in folder.images if (found := NAME.fullmatch(image.stem))}
    return names if len(names) == len(folder.images) else {}
