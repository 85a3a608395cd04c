"""What a model file records of its training: the data, what was chosen, and the checks made."""

from typing import Literal

from pydantic import Field

from dht.core.frozen import Frozen
from dht.core.options import Options


class FindingCount(Frozen):
    kind: str
    message: str
    files: int


class DataRecord(Frozen):
    source: str | None
    layout: str
    split: str
    validation: str
    images: int
    parts: int
    findings: list[FindingCount]


class Branch(Frozen):
    """One pooling of the classifier."""

    share: float
    setting: str


class SizeTried(Frozen):
    height: int
    width: int
    balanced_accuracy: float
    loss: float


class GradientRun(Frozen):
    """Fine-tuning, or training from random weights."""

    kept: bool = True
    why: str = ""
    steps: int = 0
    scores: list[float] = Field(default_factory=list)  # the validation loss at each check
    last_loss: float | None = None
    augmentation: list[str] = Field(default_factory=list)
    loss_gain: float | None = None
    noise: float | None = None


class Drift(Frozen):
    """The most that bfloat16 moved each score of a training image."""

    log_odds: float = Field(ge=0)  # of the confidence
    defect_score: float = Field(ge=0)
    novelty: float = Field(ge=0)
    anomaly_score: float = Field(default=0, ge=0)


class Settings(Frozen):
    options: Options
    data: DataRecord
    torch: str
    parameters: int
    macs: int
    head: dict[str, Branch]
    sizes_tried: list[SizeTried] = Field(default_factory=list)
    fine_tuning: GradientRun | None = None
    from_scratch: GradientRun | None = None
    bfloat16_drift: Drift | None = None


class Suspect(Frozen):
    """A training image that is filed as good, and is unlike the other good parts."""

    image: str
    anomaly_score: float


class CameraTrial(Frozen):
    """What one camera change did to some held-out images. The first trial changes nothing."""

    change: str  # in words, such as "15% darker"
    good_images: int
    good_passed: int
    defect_images: int
    defects_passed: int


class FlawTrial(Frozen):
    """Synthetic flaws of one size and contrast, implanted in held-out good images."""

    size_px: int  # across, in the image's own pixels
    contrast: float  # as a share of the model's intensity range
    images: int
    caught: int


class DetectionCurve(Frozen):
    synthetic: Literal[True] = True
    trials: list[FlawTrial]

    def smallest_caught(self) -> dict[float, int | None]:
        """By contrast, the least size from which every size tried is caught 9 times in 10."""
        found: dict[float, int | None] = {}
        for contrast in sorted({trial.contrast for trial in self.trials}):
            found[contrast] = None
            ours = (trial for trial in self.trials if trial.contrast == contrast)
            for trial in sorted(ours, key=lambda trial: -trial.size_px):
                if trial.caught < 0.9 * trial.images:
                    break
                found[contrast] = trial.size_px
        return found


class Checks(Frozen):
    """Measured at training, under the first thresholds. Empty where it could not be."""

    suspects: list[Suspect] = Field(default_factory=list)  # the most unlike first
    camera: list[CameraTrial] = Field(default_factory=list)
    detection: DetectionCurve | None = None
    advice: list[str] = Field(default_factory=list)  # sentences; what would help most is first
