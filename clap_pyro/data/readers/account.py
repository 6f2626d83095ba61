"""What a reader found out, to tell the user and to match a table's rows to frames."""

from dataclasses import dataclass, field
from pathlib import PurePath

from clap_pyro.data.sequences import Sequences


@dataclass(frozen=True)
class SequenceName:
    folder: PurePath  # relative to the data
    stem: str  # what its files' names share; empty where the folder alone tells it apart
    frames: dict[str, int] = field(default_factory=dict, compare=False)  # by file, less its suffix

    @property
    def label(self) -> str:
        return self.stem.strip("#_-. ") or self.folder.name.casefold()


@dataclass
class Account:
    order: str  # what put the frames in order
    inputs: str = "the data's own"  # where they came from, if there are any
    ignored: list[str] = field(default_factory=list)  # arrays, pictures and tables
    names: tuple[SequenceName, ...] = ()
    first_number: int | None = None  # in frame 0's file name, where names count frames
    size: tuple[int, ...] = ()  # the frames' own, before any resizing
    sizes: list[tuple[int, ...]] = field(default_factory=list)  # the same, where each has its own
    stretches: list[tuple[int, int]] = field(default_factory=list)
    """For each trimmed clip, how many of its file's frames were skipped, and how many counted."""

    def source_of_inputs(self, data: Sequences) -> str:
        return "the frame index" if data.inputs is None else self.inputs

    def line(self, data: Sequences) -> str:
        lengths = dict.fromkeys((data.lengths.min(), data.lengths.max()))
        missing = data.lengths.sum() - data.observed.sum()
        return (
            f"{len(data):,} sequence(s) of {' to '.join(f'{n:,}' for n in lengths)} frames"
            + (f" ({missing:,} missing)" if missing else "")
            + f", {self.size[0]} × {self.size[1]} {'grey' if data.shape[4] == 1 else 'RGB'}"
            + f"; order: {self.order}; inputs: {self.source_of_inputs(data)}"
            + (f", in {data.input_unit}" if data.inputs is not None and data.input_unit else "")
            + (f"; ignored: {some(self.ignored)}" if self.ignored else "")
        )


Found = tuple[Sequences, Account]


def some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if names[6:] else "")
