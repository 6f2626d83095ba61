"""What a file or folder reads as: a description, a contact sheet, or a clean sequence file."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from clap_pyro.data.readers.dispatch import load_with_account
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.sequences import Sequences
from clap_pyro.data.writing import SUFFIXES
from clap_pyro.errors import ClapWarning
from clap_pyro.files import PathLike, atomic_path, check_output

logger = logging.getLogger(__name__)

_ROWS, _COLUMNS, _SIDE, _GAP = 8, 12, 128, 4


def inspect_data(
    source: Any, out: PathLike | None = None, options: ReadOptions | None = None
) -> dict[str, Any]:
    """Read ``source`` as every command would, and say what was read.

    :param out: an ``.npz`` or HDF5 file for the clean sequences, at the data's own size, or a
        ``.png`` for a contact sheet.
    """
    options = options or ReadOptions()
    path = check_output(out, (*SUFFIXES, ".png"), [source, options.csv]) if out else None
    is_sheet = bool(path and path.suffix.lower() == ".png")
    with warnings.catch_warnings(record=True) as caught, _without_resizing_notes():
        warnings.simplefilter("always", ClapWarning)
        size = None if path and not is_sheet else _thumbnail_size
        data, account = load_with_account(source, "test", options, size)
        if path and is_sheet:
            _save_sheet(data, [name.label for name in account.names], path)
        elif path:
            data.save(path)
    doubts = {str(warning.message): warning.category for warning in caught}
    for message, category in doubts.items():
        warnings.warn(message, category, stacklevel=2)
    if isinstance(source, str | os.PathLike):
        logger.info("Read %s: %s.", source, account.line(data))
    inputs = data.inputs
    if inputs is not None:
        inputs = np.broadcast_to(inputs, (*data.shape[:2], inputs.shape[-1]))[data.observed]
    return {
        "sequences": len(data),
        "frames": data.shape[1],
        "shortest": int(data.lengths.min()),
        "missing": int(data.lengths.sum() - data.observed.sum()),
        "height": account.size[0],
        "width": account.size[1],
        "channels": data.shape[4],
        "order": account.order,
        "inputs": account.source_of_inputs(data),
        "input_unit": data.input_unit,
        "input_ranges": [] if inputs is None else np.c_[inputs.min(0), inputs.max(0)].tolist(),
        "factors": list(data.factor_names),
        "names": [str(name.folder / name.stem) for name in account.names],
        "ignored": account.ignored,
        "warnings": list(doubts),
    }


@contextmanager
def _without_resizing_notes() -> Iterator[None]:
    """Frames are reduced here only to spare memory, which says nothing about the data."""
    notes = logging.getLogger(Sequences.__module__)
    was, notes.disabled = notes.disabled, True
    try:
        yield
    finally:
        notes.disabled = was


def _thumbnail_size(native: tuple[int, int]) -> tuple[int, int]:
    scale = min(_SIDE / max(native), 1)
    return max(round(native[0] * scale), 1), max(round(native[1] * scale), 1)


def _save_sheet(data: Sequences, labels: list[str], path: PathLike) -> None:
    """Sequences and frames from first to last, evenly spread. A missing frame is left blank."""
    rows, columns = (
        np.linspace(0, count - 1, min(count, most)).round().astype(int)
        for count, most in zip(data.shape[:2], (_ROWS, _COLUMNS), strict=True)
    )
    width, height = (side * max(64 // max(data.shape[2:4]), 1) for side in data.shape[3:1:-1])
    # The sheet's font has only ASCII letters.
    names = [f"{s} {labels[s][:24] if labels and labels[s].isascii() else ''}" for s in rows]
    font = ImageFont.load_default(13)
    left, top = int(max(map(font.getlength, names))) + 2 * _GAP, 6 * _GAP
    across, down = max(width, 40) + _GAP, max(height, 16) + _GAP
    sheet = Image.new("RGB", (left + len(columns) * across, top + len(rows) * down), "white")
    pen = ImageDraw.Draw(sheet)
    for x, frame in enumerate(columns):
        pen.text((left + x * across + width / 2, top / 2), str(frame), "black", font, "mm")
    for y, (row, name) in enumerate(zip(rows, names, strict=True)):
        pen.text((_GAP, top + y * down + height / 2), name, "black", font, "lm")
        for x in np.flatnonzero(data.observed[row, columns]).tolist():
            pixels = np.broadcast_to(data.frames(row, columns[x])[0], (*data.shape[2:4], 3))
            tile = Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (left + x * across, top + y * down))
    with atomic_path(path) as scratch:
        sheet.save(scratch, "PNG")
