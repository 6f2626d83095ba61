"""How the frames of a data set are named, so that a table's rows can be matched to them."""

import re
from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True)
class SequenceName:
    folder: PurePath  # relative to the data
    stem: str  # what its files' names share; empty where the folder alone tells it apart

    @property
    def label(self) -> str:
        return self.stem.strip("#_-. ") or self.folder.name.casefold()


@dataclass(frozen=True)
class Catalogue:
    """``first_number`` is the number in frame 0's file name; None where frames have no files."""

    names: tuple[SequenceName, ...] = ()
    first_number: int | None = None


def split_number(stem: str) -> tuple[str, int] | None:
    """The rest of a name, in one case and with "#" for its last number, and that number."""
    match = re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", stem.casefold(), re.DOTALL)
    return (f"{match[1]}#{match[3]}", int(match[2])) if match else None


def natural_key(text: str) -> list[str | int]:
    """Sorts obj2 before obj10."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
