"""What settles the ambiguities of a file."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from clap_pyro.data.pixels import PixelRange, Size
from clap_pyro.data.validation import as_size
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

SizeRule = Size | Callable[[Size], Size] | None

STREAM_ABOVE_BYTES = 2 * 10**9


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. By default everything is worked out from the file itself.

    :param key: the array that holds the images, in a file of several.
    :param layout: its axes, from S (sequence), N (frame), H, W and C; for example ``"NCHW"``.
    :param pixel_range: the values of black and white.
    :param csv: a table of the frames' inputs, or ``False`` to ignore one beside the images.
    :param csv_columns: its input columns, by name or by number from 1.
    :param csv_frame_column: its column of file names or frame numbers.
    :param csv_sequence_column: its column that tells sequences apart.
    :param csv_decimal: its decimal mark.
    :param stream: leave frames on disk (``True``) or load them (``False``), whatever their size.
    :param mpi3d_split: the way in which ``load_data`` divides an MPI3D file.
    :param seconds: take the inputs from a video's, GIF's or TIFF's own times. With ``"auto"``, a
        table beside it comes first.
    :param start: read such a file from this second on, as a player shows it. Times still count
        from its start.
    :param end: stop before this second.
    :param frame_shape: the sizes that an array's last axis was flattened from, such as (28, 28).
    :param cut: divide an array's one long sequence into clips: of this length, or as the array
        of this name says.
    :param pattern: the files of a folder to read, such as ``"img_t#_*.png"``. ``*`` is any text,
        and ``#`` is the frame's number.
    :param day_first: whether 01/02/2024 is in February.
    :param fps: the frames were taken this many a second, whatever the file says.
    """

    key: str | None = None
    layout: str | None = None
    pixel_range: PixelRange | None = None
    csv: PathLike | Literal[False] | None = None
    csv_columns: tuple[str, ...] = ()
    csv_frame_column: str | None = None
    csv_sequence_column: str | None = None
    csv_decimal: Literal[".", ","] | None = None
    stream: bool | None = None
    mpi3d_split: Literal["paper", "leak-free"] | None = None
    seconds: bool | Literal["auto"] | None = None
    start: float | None = None
    end: float | None = None
    frame_shape: tuple[int, ...] | None = None
    cut: int | str | None = None
    pattern: str | None = None
    day_first: bool | None = None
    fps: float | None = None

    def streams(self, size: int) -> bool:
        return size > STREAM_ABOVE_BYTES if self.stream is None else self.stream

    @property
    def divides(self) -> bool:
        """Whether the file is read as training, validation and test parts."""
        return self.mpi3d_split is not None

    @property
    def stretch(self) -> tuple[float, float]:
        return self.start or 0, math.inf if self.end is None else self.end

    @property
    def is_trimmed(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def uses_clock(self) -> bool:
        return self.is_trimmed or bool(self.seconds)

    @property
    def counts_frames(self) -> bool:
        """Whether inputs may go by a frame's number in its file, which a seek would lose."""
        return bool(self.fps) or self.csv is not False

    def __post_init__(self) -> None:
        if self.layout is not None:
            axes = self.layout.upper()
            if len(set(axes)) < len(axes) or not set("HW") <= set(axes) <= set("SNHWC"):
                raise InputError(
                    f"--layout {self.layout}: give one letter for each axis, from S (sequence), "
                    "N (frame), H, W and C (channel), with H and W among them."
                )
        if self.pixel_range is not None:
            low, high = self.pixel_range
            if not -math.inf < low < high < math.inf:
                raise InputError(
                    f"--pixel-range {low:g} {high:g}: give black, then a higher white."
                )
        if not 0 <= self.stretch[0] < self.stretch[1]:
            raise InputError("--start and --end: give seconds from 0 on, with the end the later.")
        if self.fps is not None and not 1e-9 <= self.fps <= 1e15:
            raise InputError(
                f"--fps {self.fps:g}: give the frames in a second, such as 240 or 0.5."
            )
        if self.fps and (self.csv or self.csv_columns or self.seconds is False):
            other = "--no-seconds" if self.seconds is False else "a table"
            raise InputError(f"--fps and {other} both set the inputs. Give only one of them.")
        if self.frame_shape and (len(self.frame_shape) not in (2, 3) or min(self.frame_shape) < 1):
            raise InputError("--frame-shape: give two or three sizes, as in 28,28 or 3,32,32.")
        if isinstance(self.csv_columns, str):
            object.__setattr__(self, "csv_columns", (self.csv_columns,))
        if self.csv_decimal not in (None, ".", ","):
            raise InputError(f"--csv-decimal {self.csv_decimal}: give '.' or ','.")
        if self.mpi3d_split not in (None, "paper", "leak-free"):
            raise InputError(f"--mpi3d-split {self.mpi3d_split}: give paper or leak-free.")


@dataclass(frozen=True)
class AlsoFiner:
    """A size rule that has a video's ``finer`` frames kept as it is decoded, and not read again.

    :param frames: about how many there are, which sets their size.
    """

    rule: SizeRule
    frames: int

    def __call__(self, native: tuple[int, ...]) -> Size:
        return wanted_size(self.rule, native)


def wanted_size(rule: SizeRule, native: tuple[int, ...]) -> Size:
    native = as_size(native)
    return native if rule is None else as_size(rule(native) if callable(rule) else rule)
