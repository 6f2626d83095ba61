"""Frames as pictures: a contact sheet, or an animation."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from clap_pyro.files import PathLike, check_output, write_atomically

MOST_SEQUENCES = 4
_MOST_COLUMNS = 24
_MOST_ANIMATED = 200
_GAP, _PAD = 12, 3
_PAPER, _INK, _PLAIN, _DRAWN, _BLANK = "#ffffff", "#222222", "#c8c8c8", "#e8590c", "#ececec"


@dataclass(frozen=True)
class Strip:
    """One labelled row of frames.

    :param frames: uint8 ``(N, H, W, C)``.
    :param drawn: ``(N,)`` or one flag: the frames that a model drew, which get an orange border.
    :param shown: ``(N,)`` or one flag: the others are left blank.
    """

    label: str
    frames: np.ndarray
    drawn: np.ndarray | bool = False
    shown: np.ndarray | bool = True


def save_picture(
    path: PathLike, blocks: Sequence[Sequence[Strip]], titles: Sequence[str] | None = None
) -> None:
    """Write blocks of strips as a ``.png`` sheet, or as a ``.gif`` that plays their frames.

    :param titles: one for each frame, in place of its number.
    """
    suffix = check_output(path, (".png", ".gif")).suffix.lower()
    write_atomically(Path(path), (sheet if suffix == ".png" else animation)(blocks, titles))


def sheet(blocks: Sequence[Sequence[Strip]], titles: Sequence[str] | None = None) -> bytes:
    """A PNG with a row for each strip. Of a long sequence, it shows the drawn frames first."""
    strips = [strip for block in blocks for strip in block]
    columns = _columns(strips)
    width, height = _tile_size(strips[0])
    font = ImageFont.load_default(13)
    left = int(max(font.getlength(strip.label) for strip in strips)) + 2 * _GAP
    size = (
        left + len(columns) * width + _GAP,
        2 * _GAP + len(strips) * height + len(blocks) * _GAP,
    )
    picture = Image.new("RGB", size, _PAPER)
    pen, top = ImageDraw.Draw(picture), 2 * _GAP
    for place, frame in enumerate(columns):
        title = titles[frame] if titles else str(frame)
        pen.text((left + (place + 0.5) * width, _GAP), title, _INK, font, "mm")
    for block in blocks:
        for strip in block:
            pen.text((left - _GAP, top + height / 2), strip.label, _INK, font, "rm")
            for place, frame in enumerate(columns):
                picture.paste(_tile(strip, frame), (left + place * width, top))
            top += height
        top += _GAP
    return png(picture)


def animation(blocks: Sequence[Sequence[Strip]], titles: Sequence[str] | None = None) -> bytes:
    """A GIF with a column for each block, and a row for each of its strips."""
    font = ImageFont.load_default(13)
    width, height = _tile_size(blocks[0][0])
    left = int(max(font.getlength(strip.label) for strip in blocks[0])) + 2 * _GAP
    size = (left + len(blocks) * width + _GAP, 3 * _GAP + len(blocks[0]) * height)
    pictures = []
    for frame in _animated([block[0] for block in blocks]):
        picture = Image.new("RGB", size, _PAPER)
        pen = ImageDraw.Draw(picture)
        pen.text(
            (left, _GAP), f"at {titles[frame]}" if titles else f"frame {frame}", _INK, font, "lm"
        )
        for column, block in enumerate(blocks):
            for row, strip in enumerate(block):
                top = 2 * _GAP + row * height
                picture.paste(_tile(strip, frame), (left + column * width, top))
                if column == 0:
                    pen.text((left - _GAP, top + height / 2), strip.label, _INK, font, "rm")
        pictures.append(picture)
    return _gif(pictures)


def side_by_side(strips: Sequence[Strip]) -> bytes:
    """A GIF that plays the strips in one row, at twice their size, each under its label."""
    font = ImageFont.load_default(15)
    width, height = (2 * side for side in _tile_size(strips[0]))
    pitch = max(width, *(int(font.getlength(strip.label)) + _GAP for strip in strips))
    pictures = []
    for frame in _animated(strips):
        picture = Image.new("RGB", (len(strips) * pitch, 2 * _GAP + height), _PAPER)
        for column, strip in enumerate(strips):
            ImageDraw.Draw(picture).text(
                ((column + 0.5) * pitch, _GAP), strip.label, _INK, font, "mm"
            )
            tile = _tile(strip, frame).resize((width, height), Image.Resampling.NEAREST)
            picture.paste(tile, (column * pitch + (pitch - width) // 2, 2 * _GAP))
        pictures.append(picture)
    return _gif(pictures)


def _animated(strips: Sequence[Strip]) -> range:
    length = max(len(strip.frames) for strip in strips)
    return range(0, length, -(-length // _MOST_ANIMATED))


def png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()


def _gif(pictures: Sequence[Image.Image]) -> bytes:
    buffer, (first, *rest) = io.BytesIO(), pictures
    milliseconds = int(np.clip(3600 / len(pictures), 60, 400))
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return buffer.getvalue()


def prediction_blocks(
    truth: np.ndarray, known: np.ndarray, context: np.ndarray, predictions: dict[str, np.ndarray]
) -> list[list[Strip]]:
    """For the first few sequences: the context, the truth where known, and each prediction."""
    has_truth = (known & ~context).any()
    return [
        [
            Strip("context", truth[row], shown=context[row]),
            *([Strip("truth", truth[row], shown=known[row])] if has_truth else []),
            *(Strip(name, frames[row], ~context[row]) for name, frames in predictions.items()),
        ]
        for row in range(min(len(truth), MOST_SEQUENCES))
    ]


def input_titles(inputs: np.ndarray, digits: int = 5) -> list[str]:
    """A heading for each frame, from its inputs ``(N, X)``."""
    # A long number, such as a Unix time, would not fit above its frame.
    shown = inputs - inputs[0] * (far := np.abs(inputs).max() >= 1e5)
    return [", ".join(f"{value:{'+' * int(far)}.{digits}g}" for value in x) for x in shown]


def _columns(strips: Sequence[Strip]) -> list[int]:
    length = max(len(strip.frames) for strip in strips)
    if length <= _MOST_COLUMNS:
        return list(range(length))

    def spread(frames: np.ndarray, count: int) -> list[int]:
        places = np.linspace(0, len(frames) - 1, min(count, len(frames))).round().astype(int)
        return frames[places].tolist()

    drawn = np.zeros(length, bool)
    for strip in strips:
        drawn[: len(strip.frames)] |= strip.drawn
    plain = spread(np.flatnonzero(~drawn), max(_MOST_COLUMNS // 3, _MOST_COLUMNS - drawn.sum()))
    return sorted(plain + spread(np.flatnonzero(drawn), _MOST_COLUMNS - len(plain)))


def _zoom(strip: Strip) -> int:
    return max(64 // max(strip.frames.shape[1:3]), 1)


def _tile_size(strip: Strip) -> tuple[int, int]:
    height, width = strip.frames.shape[1:3]
    return width * _zoom(strip) + 2 * _PAD, height * _zoom(strip) + 2 * _PAD


def _tile(strip: Strip, frame: int) -> Image.Image:
    width, height = _tile_size(strip)
    tile = Image.new("RGB", (width, height), _PAPER)
    count = len(strip.frames)
    if frame >= count:
        return tile
    pen = ImageDraw.Draw(tile)
    if not np.broadcast_to(strip.shown, count)[frame]:
        pen.rectangle((_PAD, _PAD, width - _PAD - 1, height - _PAD - 1), _BLANK)
        pen.text((width / 2, height / 2), "?", "#888888", ImageFont.load_default(16), "mm")
        return tile
    edge, colour = (1, _DRAWN) if np.broadcast_to(strip.drawn, count)[frame] else (2, _PLAIN)
    pen.rectangle((edge, edge, width - edge - 1, height - edge - 1), colour)
    pixels = strip.frames[frame].repeat(_zoom(strip), 0).repeat(_zoom(strip), 1)
    tile.paste(Image.fromarray(pixels.repeat(3 // pixels.shape[-1], 2)), (_PAD, _PAD))
    return tile
