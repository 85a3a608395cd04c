"""Pascal VOC: an XML file for each image."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon, Shape
from dht.core.sample import Annotation
from dht.data.names import DEFECT
from dht.data.readers import masks, split_lists
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement
from dht.data.readers.text import parsing, read_bytes

DECLARED = re.compile(rb"""^\s*<\?xml[^>]*encoding=["']([\w.-]+)""")
SIGNS = re.compile(rb"<annotation>|<object>|\0{4}|^$")


def read(folder: Folder) -> list[Statement]:
    found = []
    for path in folder.with_suffix(".xml"):
        try:
            root = _parsed(path)
        except DHTError:
            if folder.may_hold_labels(path, SIGNS):
                raise
            continue
        if root.tag == "annotation":
            found.append(_statement(folder, path, root))
    if not found:
        return []
    return split_lists.applied(found, split_lists.in_files(folder))


def _parsed(path: Path) -> Element:
    data = read_bytes(path)
    with parsing(path, "Pascal VOC"):
        declared = DECLARED.match(data)  # the parser itself takes no multi-byte encoding
        return ElementTree.fromstring(data.decode(declared[1].decode()) if declared else data)


def _statement(folder: Folder, path: Path, root: Element) -> Statement:
    image = folder.image_beside(path, root.findtext("filename", "").strip())
    with parsing(path, "Pascal VOC"):
        width, height = (float(root.findtext(f"size/{s}") or 0) for s in ("width", "height"))
        size = (width, height) if width > 0 and height > 0 else None
        marks = tuple(
            Annotation(item.findtext("name", "").strip(), _shape(item), size)
            for item in root.iter("object")
        )
    if not marks and root.findtext("segmented", "").strip() == "1":
        drawn = [mask for mask in folder.masks if masks.stem_of_image(mask) == image.stem]
        if not drawn:
            raise DHTError(
                f"{path} says that its image is segmented, but has no object and no mask. "
                "Add one, or set <segmented> to 0 if the part is good."
            )
        marks = (Annotation(DEFECT),) if any(map(masks.is_marked, drawn)) else ()
    return Statement(image, path, marks)


def _shape(item: Element) -> Shape | None:
    outline = [
        float(each.text or "")
        for each in item.iterfind("polygon//*")
        if re.fullmatch(r"[xy]\d*", each.tag)
    ]
    if len(outline) >= 6:
        return Polygon.of(outline)
    if (box := item.find("bndbox")) is None:
        return None
    return Box.between(*(float(box.findtext(c, "")) for c in ("xmin", "ymin", "xmax", "ymax")))
