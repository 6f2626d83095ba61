"""Sequences from the arrays of a file: which holds the frames, and what the others add."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clap_pyro.data import pixels, stores, validation
from clap_pyro.data.generators.matrices import GRID
from clap_pyro.data.readers.account import Account, Found, some
from clap_pyro.data.readers.containers import StoredArray
from clap_pyro.data.readers.frames import Regrouped, open_images
from clap_pyro.data.readers.layout import (
    CANONICAL,
    canonical_shape,
    check_layout,
    find_layout,
    unflatten,
)
from clap_pyro.data.readers.options import ReadOptions, SizeRule
from clap_pyro.data.sequences import Sequences
from clap_pyro.data.writing import FORMAT_VERSION
from clap_pyro.errors import InputError, warn

Arrays = Mapping[str, StoredArray]

_AUTHORS_KEYS = ("video", "panel", "image")
_SIDE_KEYS = ("inputs", "observed", "lengths", "factors", "factor_names", "source", "input_unit")


def read_arrays(arrays: Arrays, options: ReadOptions, size: SizeRule) -> Found:
    is_ours = "format_version" in arrays
    if is_ours and arrays["format_version"].load().tolist() not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"the file's format is newer than {FORMAT_VERSION}. Upgrade clap_pyro.")
    key = find_key(arrays, options.key)
    if 0 in arrays[key].shape or len(arrays[key].shape) < 2 or arrays[key].dtype.kind in "USV":
        raise InputError(
            f"'{key}' {arrays[key].shape} is empty, or holds no pictures. Give frames."
        )
    group = key[: key.rfind("/") + 1]
    side = {
        name: arrays[group + name] for name in _SIDE_KEYS if group + name in set(arrays) - {key}
    }
    array, given = unflatten(arrays[key], options)
    if not given and key == "images" and array.shape[4:] in ((1,), (3,)):
        layout = CANONICAL
    else:
        layout = find_layout(array, given, side)
    count, length, height, width, _ = canonical_shape(array.shape, layout)
    if count == 1 and "lengths" in side and math.prod(side["lengths"].shape) > 1:
        options = replace(options, cut=options.cut or group + "lengths")
    pixels.check_limits(0 if options.cut else length, height, width)

    grid = count, length
    values: dict[str, Any] = {name: stored.load() for name, stored in side.items()}
    lengths = validation.as_lengths(None if options.cut else values.get("lengths"), grid)
    observed = validation.as_observed(values.get("observed"), lengths, grid)
    inputs = values["inputs"] if "inputs" in values else _authors_inputs(arrays, key, length)
    inputs = validation.as_inputs(inputs, grid)
    names = tuple(np.ravel(values.get("factor_names", ())).astype(str).tolist())
    factors = validation.as_factors(values.get("factors"), names, grid)
    array = array.ready(options.stream)
    images = open_images(array, layout, observed, options, size)
    if not (is_ours or options.layout or side or array.fills):
        check_layout(array, layout, images)
    if not is_ours and type(images) is np.ndarray and images.shape[4] == 3:
        blocks = stores.blocks(observed, images.shape[2:])
        images = (
            images[..., :1].copy() if all(pixels.is_grey(images[i]) for i in blocks) else images
        )

    used = {key, options.cut, "format_version", "fps", *(group + name for name in side)}
    ignored = [name for name in arrays if name not in used]
    if options.cut:
        rows, lengths = _cut(arrays, str(options.cut), grid)
        is_held = type(images) is np.ndarray
        images, observed = Regrouped(images, rows), observed[0, rows]
        if is_held:
            images = stores.materialise(images, np.arange(rows.shape[1]) < lengths[:, None])
        inputs, factors = (
            a if a is None else a.reshape(length, -1)[rows] for a in (inputs, factors)
        )
    elif (
        count == 1 and not is_ours and (marks := [n for n in ignored if _may_mark_clips(arrays[n])])
    ):
        warn(
            f"Reading {length:,} frames as one sequence, and ignoring {some(marks)}. If they are "
            f"clips joined end to end, give --cut {marks[0]}, or --cut and a clip's length."
        )
    source = str(values["source"]) if is_ours and "source" in values else None
    unit = "s" if "inputs" not in values and key == "video" else str(values.get("input_unit", ""))
    data = Sequences(images, inputs, observed, factors, names, source, lengths, unit)
    return data, Account(f"axes {layout} of '{key}'", ignored=ignored)


def find_key(arrays: Arrays, given: str | None) -> str:
    listing = some([f"{key} {array.shape}" for key, array in arrays.items()])
    if given and given.strip("/") not in arrays:
        raise InputError(f"--key {given}: there is no such array. Choose from {listing}.")
    if given or "images" in arrays:
        return (given or "images").strip("/")
    shapes = {k: a.shape for k, a in arrays.items() if k.rpartition("/")[2] not in _SIDE_KEYS}
    keys = [key for key, shape in shapes.items() if len(shape) in (4, 5)]
    keys = [key for key in keys if key in _AUTHORS_KEYS] or keys
    keys = keys or [key for key, shape in shapes.items() if len(shape) == 3]
    keys = keys or [k for k, shape in shapes.items() if shape[1:] >= (64,) and shape[0] > 1]
    if len(keys) == 1:
        return keys[0]
    if keys:
        raise InputError(f"several arrays could be the images: {listing}. Name one with --key.")
    raise InputError(
        f"no array looks like images; the file holds {listing or 'nothing'}. "
        "Save them under 'images', as (sequences, frames, height, width, channels)."
    )


def _authors_inputs(arrays: Arrays, key: str, length: int) -> np.ndarray | None:
    if key == "video" and "fps" in arrays:
        fps = arrays["fps"].load()
        if fps.size != 1 or fps.dtype.kind not in "uif" or not 0 < fps.item() < math.inf:
            raise InputError("'fps' is not one positive number. Correct it, or give 'inputs'.")
        return np.arange(length) / fps.item()
    return GRID if key == "panel" and length == len(GRID) else None


def _may_mark_clips(array: StoredArray) -> bool:
    is_whole = array.dtype.kind in ("buif" if array.is_matlab else "bui")  # MATLAB counts in floats
    return is_whole and 1 < math.prod(array.shape) <= 10**6


def _cut(arrays: Arrays, cut: str, grid: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's positions in the one long sequence, and its length."""
    count, total = grid
    starts = np.array([-1])
    if cut in arrays:
        marks = validation.numbers(arrays[cut].load(), cut).ravel()
        if marks.size == total and marks.dtype == bool:  # true at each first or each last frame
            starts = np.flatnonzero(marks) + (not marks[0])
        elif marks.size == total:  # a label for each frame
            starts = np.flatnonzero(np.diff(marks)) + 1
        elif marks.sum() == total and marks.all():  # lengths
            starts = marks.cumsum()
        elif (marks[1:] > marks[:-1]).all() and (0 in marks or total in marks):  # starts or ends
            starts = marks
    elif cut.isdecimal() and int(cut):
        starts = np.arange(0, total, min(int(cut), total))
    edges = np.union1d(starts, [0, total]).astype(int)
    if count > 1 or edges[0] < 0 or edges[-1] > total:
        raise InputError(
            f"--cut {cut} does not divide {count} sequence(s) of {total:,} frames. For one long "
            "sequence, give a clip's length, or an array of labels, lengths, starts or ends."
        )
    lengths = np.diff(edges)
    return (edges[:-1, None] + np.arange(lengths.max())).clip(max=total - 1), lengths
