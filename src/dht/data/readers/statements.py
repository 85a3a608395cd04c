"""What label files say of images, and how that becomes one label for each."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.sample import Annotation, Sample, Split
from dht.data.names import DEFECT, GOOD, UNNAMED, good_classes, is_good_name, key
from dht.data.outlines import extent


@dataclass(frozen=True)
class Statement:
    """`source` has looked at `image` and found just this. With no annotation, it is good.

    A reader makes no statement about an image that nobody looked at.
    """

    image: Path
    source: Path
    annotations: tuple[Annotation, ...] = ()
    split: Split | None = None

    @property
    def defects(self) -> set[str]:
        return {key(each.label) for each in self.annotations if not is_good_name(each.label)}

    def sample(self) -> Sample:
        return Sample(self.image, label_of(self.annotations), self.split, None, self.annotations)


def label_of(annotations: Iterable[Annotation]) -> str:
    """The defect class whose bounding boxes cover the most area."""
    classes = defaultdict(list)
    for each in annotations:
        classes[key(each.label)].append(each)
    areas = {
        each[0].label: sum(map(extent, each)) if len(classes) > 1 else 0  # masks are slow to read
        for each in classes.values()
    }
    return max(sorted(areas), key=lambda name: (not is_good_name(name), areas[name]), default=GOOD)


def defects_first(samples: list[Sample], good: str | None) -> list[Sample]:
    """`label_of` cannot know a good class such as `Good Weld`, which only its company shows."""
    labels = {sample.label for sample in samples}
    names = labels | {each.label for sample in samples for each in sample.annotations}
    found = [good] if good else good_classes(sorted(labels)) + good_classes(sorted(names))
    goods = set(map(key, found))

    def relabelled(sample: Sample) -> Sample:
        label = label_of(each for each in sample.annotations if key(each.label) not in goods)
        return sample if is_good_name(label) else replace(sample, label=label)

    return [relabelled(each) if key(each.label) in goods else each for each in samples]


def merged(statements: Iterable[Statement]) -> dict[Path, Statement]:
    """One for each image. The first stands, and the others must agree with it."""
    found: dict[Path, Statement] = {}
    for statement in statements:
        _check_alone(statement)
        first = found.setdefault(statement.image, statement)
        if not _agree(first.defects, statement.defects):
            raise DHTError(
                f"{first.source} and {statement.source} disagree about {first.image}: "
                f"{_in_words(first)}, or {_in_words(statement)}. Keep the right one."
            )
        if statement.split and statement.split != first.split:
            found[first.image] = replace(first, split=one_split(first.split, statement.split))
    return found


def one_split(*splits: Split | None) -> Split | None:
    """An image that is listed for training is no test image, wherever else it is listed."""
    order: tuple[Split, ...] = ("train", "test", "val")
    return next((split for split in order if split in splits), None)


def _check_alone(statement: Statement) -> None:
    if not all(each.label.strip() for each in statement.annotations):
        raise DHTError(f"{statement.source} marks {statement.image} without a class. Name one.")
    tags = [each.label for each in statement.annotations if each.shape is None]
    if statement.defects and any(map(is_good_name, tags)):
        raise DHTError(
            f"{statement.source} calls {statement.image} both good and {_in_words(statement)}. "
            "Keep the right one."
        )


def _agree(one: set[str], other: set[str]) -> bool:
    if any(name == DEFECT or name.startswith(UNNAMED) for name in one | other):
        return bool(one) == bool(other)
    return one == other


def _in_words(statement: Statement) -> str:
    return " and ".join(f"'{name}'" for name in sorted(statement.defects)) or "no defect"
