"""The figures of an evaluation, as `dht evaluate --json` prints them and a model stores them.

Intervals are 95%, and count parts. None stands for what could not be measured.
"""

from typing import Literal, NotRequired, TypedDict

Status = Literal["fit", "provisional", "not fit"]
Decisions = dict[str, int]  # images, by decision


class Rate(TypedDict):
    count: int
    parts: int
    rate: float | None
    bound: float  # one-sided, at 95%


class ClassMetrics(TypedDict):
    precision: float | None
    recall: float | None
    f1: float | None
    recall_interval: list[float] | None
    support: int  # images
    parts: int


class Classification(TypedDict):
    accuracy: float | None
    accuracy_interval: list[float] | None
    balanced_accuracy: float | None
    balanced_accuracy_interval: list[float] | None
    per_class: dict[str, ClassMetrics]
    classes: list[str]  # the matrix's rows
    labels: NotRequired[list[str]]  # its columns: the classes, then "anomaly" if any was so called
    confusion_matrix: list[list[int]]


class CalibrationBin(TypedDict):
    confidence: float
    accuracy: float
    images: int


class Calibration(TypedDict):
    calibration_error: float | None
    calibration: list[CalibrationBin]


class LineOutcomes(TypedDict, total=False):
    """Only with a good class. Any other class, taught or not, counts as a defect."""

    good_class: str  # as the data names it
    escapes: Rate
    escapes_of: dict[str, Rate]
    overkill: Rate
    good_passed: float | None  # of the good images
    good_images: int
    tolerable: int  # defective images drawn within the tolerances; neither good nor escapes
    tolerable_passed: int
    auroc: float | None  # of the defect score, by image


class SizeRecall(TypedDict):
    from_px: int  # of length
    to_px: int | None
    defects: int
    found: int


class RegionMetrics(TypedDict):
    """Where the data has boxes or outlines. Only AP asks for the right class."""

    images: int  # the good ones and the drawn ones
    defects: int
    recall: float
    false_per_image: float
    dice: float | None  # the mean over the images that have outlines
    ap50: float  # COCO's, of the boxes
    ap: float
    mask_ap50: float | None
    mask_ap: float | None
    by_length: list[SizeRecall]


class Verdict(TypedDict):
    status: Status
    causes: list[str]  # sentences, the gravest first; never empty


class Metrics(Classification, Calibration, LineOutcomes):
    """Model files of releases 0.1 and 0.2 hold only the required keys, and three of the line's."""

    scope: str  # which images, in words
    images: int  # those that were scored, of the model's classes
    parts: int
    decisions: Decisions
    unknown_classes: dict[str, Decisions]
    trained_on: int  # images with the very pixels of a training image
    leaked: NotRequired[int]  # test images whose part or copy was trained on; training knows this
    errors: list[str]
    regions: NotRequired[RegionMetrics]
    verdict: NotRequired[Verdict]
