"""What a person means by a label, given the model's own."""

from collections.abc import Iterable
from contextlib import suppress

from dht.core.errors import DHTError
from dht.core.result import ANOMALY
from dht.data.names import good_class, match
from dht.runtime.manifest import Manifest


def resolve(name: str, manifest: Manifest, others: Iterable[str] = ()) -> str:
    """The model's spelling, or else that of `others`. "OK" and its like are the good class."""
    if known := match(name, [*manifest.labels, ANOMALY]):
        return known
    if manifest.good and means_good(name, manifest):
        return manifest.good
    return match(name, others) or name.strip()


def means_good(name: str, manifest: Manifest) -> bool:
    if known := match(name, manifest.labels):
        return known == manifest.good
    defects = [each for each in manifest.classes if each != manifest.good]
    with suppress(DHTError):  # a defect has a name that usually means good, so names say nothing
        return good_class([name, *defects]) == name
    return False
