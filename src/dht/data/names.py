"""What people call their splits and their good class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from dht.core.errors import DHTError
from dht.core.sample import Split

GOOD, DEFECT = "good", "defect"  # for layouts that do not name their classes
UNNAMED = "defect_"  # before the number of a class that has no name
UNLABELLED = {"unlabelled", "unlabeled", "unsorted", "testprivate", "testprivatemixed"}
SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "testpublic"), "test"),
}
GOOD_NAMES = {
    *"good ok okay normal free defectfree flawless faultless pass passed clean intact".split(),
    *"undamaged conforming nominal accept accepted gut io bon conforme".split(),
    *"良品 正常 合格 양품 정상".split(),
}
NEGATIONS = ("no", "non", "not", "without")
KINDS = ("crack", "cracked", "scratch", "dent", "rust")
FAULTS = ("defect", "defects", "defective", "fault", "faulty", "anomaly", "damage", "flaw")
SURELY_GOOD = GOOD_NAMES | {no + fault for no in NEGATIONS for fault in FAULTS}
NOT_GOOD = {no + good for no in NEGATIONS for good in GOOD_NAMES}
DEFECT_WORDS = {
    *KINDS,
    *FAULTS,
    *"bad ng nok nio ko fail reject scrap abnormal anomalous anomalies damaged broken".split(),
    *"bent burr chip contamination corrosion hole inclusion pit pitted pitting stain".split(),
    *"schlecht defekt ausschuss 不良 不良品 缺陷 异常 不合格 불량".split(),
}


@lru_cache(4096)
def key(name: str) -> str:
    """Two names with the same key are one: `Scratch` and `scratch.`, or `12` and `12.0`."""
    tidy = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"(?<=\d)\.0+$|\.$", "", tidy)


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", key(name))


@lru_cache(4096)
def split_named(name: str) -> Split | None:
    return SPLITS.get(re.sub(r"20\d\d$", "", "".join(words(name))))  # as COCO's val2017


def is_unlabelled_name(name: str) -> bool:
    return "".join(words(name)) in UNLABELLED


def match(name: str, classes: Iterable[str]) -> str | None:
    return next((known for known in classes if key(known) == key(name)), None)


def require(name: str, classes: Sequence[str]) -> str:
    if (found := match(name, classes)) is None:
        raise DHTError(f"there is no class '{name}'. The classes are: {', '.join(classes)}.")
    return found


def _plain_words(name: str) -> list[str]:
    return [word for word in words(name) if not word.isdigit()]


@lru_cache(4096)
def is_good_name(name: str) -> bool:
    """Whether the name says "good" whatever the other classes are."""
    return "".join(_plain_words(name)) in SURELY_GOOD


def is_defect_name(name: str) -> bool:
    """Whether the name plainly speaks of a defect, as `NG`, `not ok` and `deep_scratches` do."""
    parts = _plain_words(name)
    if "".join(parts) in NOT_GOOD:
        return True
    if is_good_name(name) or {*parts} & {*NEGATIONS}:
        return False
    stems = {word.removesuffix(end) for word in parts for end in ("s", "es", "ed")}
    return bool(stems & DEFECT_WORDS)


def good_class(classes: Sequence[str], named: str | None = None) -> str | None:
    """The class that may pass. `named` overrides the usual names; `none` says there is none."""
    if named is not None:
        return (
            None if key(named) == "none" and not match(named, classes) else require(named, classes)
        )
    found = good_classes(classes)
    if len(found) > 1:
        raise DHTError(f"{' and '.join(found)} could each be the good class. Name it with --good.")
    return found[0] if found else None


def good_classes(classes: Sequence[str]) -> list[str]:
    """Those whose names say "good" in this company."""
    if not classes:
        return []
    parts = [_plain_words(name) for name in classes]
    shared = set(parts[0]).intersection(*parts) - {*NEGATIONS}  # as in MT_Free and MT_Crack
    if all(set(part) - shared for part in parts):
        parts = [[word for word in part if word not in shared] for part in parts]
    bare = ["".join(part) for part in parts]
    usual = set(SURELY_GOOD)
    if len(classes) <= 2:  # "no crack" is good only where cracks are the one defect
        usual |= {no + kind for no in NEGATIONS for kind in KINDS}
    return [name for name, word in zip(classes, bare, strict=True) if word in usual]
