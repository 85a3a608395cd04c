"""The .dht file: a zip archive of a manifest, its graphs and their checksums."""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from dht.core import storage
from dht.core.errors import DHTError
from dht.runtime.manifest import FORMAT, Manifest
from dht.runtime.migrations import read_manifest

MANIFEST, CHECKSUMS = "manifest.json", "SHA256SUMS"
BACKBONE, HEAD = "backbone.onnx", "head.onnx"
REFINER = "refiner.onnx"  # where outlines were learnt
WEIGHTS = "weights.safetensors"  # in format 1 only
OPTIONAL = {REFINER: 10**8, WEIGHTS: 10**9}
MAX_BYTES = {MANIFEST: 10**8, BACKBONE: 10**9, HEAD: 10**8, CHECKSUMS: 1000} | OPTIONAL
_by_backbone: WeakValueDictionary[str, ModelFile] = WeakValueDictionary()


@dataclass(frozen=True)
class ModelFile:
    members: dict[str, bytes]

    @classmethod
    def build(cls, manifest: Manifest, members: dict[str, bytes]) -> ModelFile:
        return cls(members | {MANIFEST: manifest.model_dump_json().encode()})

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.members[MANIFEST])

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self.members.items()}

    @cached_property
    def checksums(self) -> bytes:
        return "".join(f"{self.digests[name]}  {name}\n" for name in sorted(self.digests)).encode()

    def write(self, path: Path) -> None:
        with storage.atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in (self.members | {CHECKSUMS: self.checksums}).items():
                archive.writestr(zipfile.ZipInfo(name), data)

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        if not path.is_file():
            raise DHTError(f"{path} is not a file. Name a model that `dht train` wrote.")
        with path.open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    stated = json.loads(_member(archive, MANIFEST, path))["format"]
                    if stated > FORMAT:
                        raise DHTError(
                            f"{path} has format {stated}, and this release reads up to {FORMAT}. "
                            "Upgrade dht-vision."
                        )
                    names = [n for n in MAX_BYTES if n not in OPTIONAL or n in archive.namelist()]
                    members = {name: _member(archive, name, path) for name in names}
                checksums, model = members.pop(CHECKSUMS), cls(members)
                if model.checksums != checksums or not model.manifest:
                    raise ValueError("checksums differ")
            except DHTError:
                raise
            except Exception as error:  # zipfile, json and pydantic each raise their own kinds
                raise DHTError(
                    f"{path} is damaged, or is not a DHT model. Copy it again, or train it again."
                ) from error
        if other := _by_backbone.get(digest := model.digests[BACKBONE]):
            members[BACKBONE] = other.members[BACKBONE]  # one copy in memory, for all products
        _by_backbone[digest] = model
        return model


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> bytes:
    if archive.getinfo(name).file_size > MAX_BYTES[name]:
        raise DHTError(f"{path}: {name} is past the limit of {MAX_BYTES[name]:,} bytes.")
    with archive.open(name) as member:
        return member.read(MAX_BYTES[name])
