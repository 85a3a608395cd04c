"""What every table of the station file is built on."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, ValidationInfo

from dht.core.frozen import Frozen


class KeyMistake(ValueError):
    """`key` is within the table that raises it, and `problem` goes on from the key's name."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Table(Frozen):
    model_config = ConfigDict(strict=True)

    def only_if(self, applies: bool, condition: str, *keys: str) -> None:
        """A key that would be ignored is a mistake: its writer counts on it."""
        for key in keys:
            if key in self.model_fields_set and not applies:
                raise KeyMistake(key, f"has no effect without {condition}. Remove it.")


def located(text: object, info: ValidationInfo) -> Path:
    """A relative path starts at the station file's folder."""
    if not isinstance(text, str) or not text:
        raise ValueError("must be a path, in quotes.")
    if any(character < " " for character in text):
        raise ValueError("holds a backslash in double quotes. Use single quotes for such a path.")
    path = os.path.expanduser(text)  # noqa: PTH111 (Path's raises for a folder such as ~old)
    return (info.context or Path()) / path


def _is_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"names {path}, which is not a file.")
    return path


def _is_folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"names {path}, which is not a folder.")
    return path


Place = Annotated[Path, BeforeValidator(located)]
File = Annotated[Place, AfterValidator(_is_file)]
Folder = Annotated[Place, AfterValidator(_is_folder)]
