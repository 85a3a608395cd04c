"""Pascal VOC, YOLO and COCO annotations, reduced to one label an image."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from dht.core.errors import DHTError
from dht.data.names import GOOD, GOOD_NAMES, key
from dht.data.tables import read_text

Boxes = list[tuple[str, float]]  # class and area
RULE = "An image takes the defect class whose boxes cover the most area; one with no box is good."


def label_of(boxes: Boxes) -> str:
    areas: dict[str, float] = defaultdict(float)
    for name, area in boxes:
        areas[name] += area
    return max(sorted(areas), key=lambda n: (key(n) not in GOOD_NAMES, areas[n]), default=GOOD)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, SyntaxError, RecursionError) as e:
        raise DHTError(f"{path} is not valid {kind} ({e!r:.100}). Export it again.") from e


def _pair(images: list[Path], annotations: list[Path]) -> dict[Path, Path]:
    """Each image's file of the same stem; among several, the one whose folders agree most."""
    by_stem = defaultdict(list)
    for path in annotations:
        by_stem[path.stem].append(path)
    claims = defaultdict(list)
    for image in images:
        for path in by_stem.get(image.stem, ()):
            claims[path].append(image)
    pairs = {}
    for path, rivals in claims.items():
        agreement = Counter({i: len(set(i.parent.parts) & set(path.parent.parts)) for i in rivals})
        (image, best), *others = agreement.most_common(2)
        if (others and others[0][1] == best) or image in pairs:
            raise DHTError(f"{path} cannot be matched to one image. Give each its own name.")
        pairs[image] = path
    return pairs


def read_voc(images: list[Path], files: list[Path]) -> dict[Path, Boxes]:
    """Only images that have an XML file: one without was not annotated."""
    found = {}
    for image, path in _pair(images, [f for f in files if f.suffix.lower() == ".xml"]).items():
        with _reading(path, "Pascal VOC"):
            root, boxes = ElementTree.parse(path).getroot(), []
            if root.tag != "annotation":
                continue
            for item in root.findall("object"):
                corners = ("xmin", "ymin", "xmax", "ymax")
                x0, y0, x1, y1 = (float(item.findtext(f"bndbox/{c}", "")) for c in corners)
                if not (name := item.findtext("name", "").strip()):
                    raise ValueError("a box has no name")
                boxes.append((name, abs((x1 - x0) * (y1 - y0))))
            found[image] = boxes
    return found


def _yolo_names(files: list[Path]) -> dict[int, str]:
    import yaml

    for path in files:
        if path.suffix.lower() in (".yaml", ".yml"):
            try:
                settings = yaml.safe_load(read_text(path))
            except yaml.YAMLError as error:
                raise DHTError(f"{path} is not valid YAML. Export it again.") from error
            if isinstance(settings, dict) and (names := settings.get("names")):
                with _reading(path, "YOLO"):
                    pairs = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(index): str(name) for index, name in pairs}
        if path.name.lower() in ("classes.txt", "obj.names"):
            return dict(enumerate(line.strip() for line in read_text(path).splitlines()))
    return {}


def read_yolo(images: list[Path], files: list[Path]) -> dict[Path, Boxes]:
    """All images: to YOLO, one without a text file is background."""
    texts = [f for f in files if f.suffix.lower() == ".txt"]
    in_labels = [f for f in texts if "labels" in (part.lower() for part in f.parts[-3:-1])]
    names = _yolo_names(files) if texts else {}
    pairs = _pair(images, texts if names else in_labels)
    found: dict[Path, Boxes] = {image: [] for image in images} if pairs else {}
    for image, path in pairs.items():
        with _reading(path, "YOLO"):
            for index, *fields in filter(None, map(str.split, read_text(path).splitlines())):
                numbers = [float(field) for field in fields]
                if len(numbers) in (4, 5):
                    area = numbers[2] * numbers[3]
                elif len(numbers) >= 6:  # a polygon
                    xs, ys = numbers[::2], numbers[1::2]
                    area = (max(xs) - min(xs)) * (max(ys) - min(ys))
                else:
                    raise ValueError("a line has too few numbers")
                found[image].append((names[int(index)] if names else f"defect_{int(index)}", area))
    return found


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json" and b'"categories"' in path.read_bytes()


def read_coco(path: Path, images: list[Path]) -> dict[Path, Boxes]:
    by_name = defaultdict(list)
    for image in images:
        by_name[image.name].append(image)
    with _reading(path, "COCO JSON"):
        document = json.loads(read_text(path))
        names = {item["id"]: item["name"].strip() for item in document["categories"]}
        paths = {}
        for item in document["images"]:
            name = item["file_name"].replace("\\", "/")
            rivals = [p for p in by_name[Path(name).name] if p.as_posix().endswith(name)]
            rivals = [p for p in rivals if p == path.parent / name] or rivals
            rivals = rivals or by_name[Path(name).name]
            if len(rivals) != 1:
                raise DHTError(f"{path} names {name}, which fits {len(rivals)} images, not one.")
            paths[item["id"]] = rivals[0]
        found: dict[Path, Boxes] = {image: [] for image in paths.values()}
        for item in document["annotations"]:
            _, _, width, height = item.get("bbox") or (0, 0, 1, 1)
            box = names[item["category_id"]], float(width) * float(height)
            found[paths[item["image_id"]]].append(box)
    return found
