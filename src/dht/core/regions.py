"""One defect in an image: where it is, what it is and how big."""

from typing import NotRequired, TypedDict


class Region(TypedDict):
    """In the upright image's pixels, whose edges are whole numbers."""

    label: str
    score: float  # from 0 to 1
    polygon: list[list[float]]  # of [x, y]
    box: list[float]  # x0, y0, x1, y1
    area: float
    length: float  # along its course, however that curves
    width: float
    area_error: float  # how far the true figure may lie to either side
    length_error: float
    area_mm2: NotRequired[float]
    length_mm: NotRequired[float]
    width_mm: NotRequired[float]


def size_in_words(region: Region) -> str:
    if "length_mm" in region:
        return f"{rounded(region['length_mm'])} mm"
    return f"{rounded(region['length'])} px"


def in_words(region: Region) -> str:
    x0, y0, x1, y1 = region["box"]
    return f"{region['label']} {size_in_words(region)} at {(x0 + x1) / 2:.0f},{(y0 + y1) / 2:.0f}"


def rounded(size: float) -> str:
    """To three digits, and never with an exponent."""
    return f"{float(f'{size:.3g}'):.6f}".rstrip("0").rstrip(".")
