"""The times that ImageJ and OME state for the frames of a TIFF stack."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np

from clap_pyro.data.readers.units import SECONDS, symbol


def stated_seconds(file: Any, series: int, length: int) -> Sequence[float | None]:
    """Each frame's second, from the first frame's. All are None unless the file is clear."""
    with suppress(LookupError, ValueError, ElementTree.ParseError):
        times = _ome(file.ome_metadata, series, length) if file.is_ome else _imagej(file, length)
        if np.isfinite(times).all() and np.ptp(times) > 0:
            return (times - times[0]).tolist()
    return [None] * length


def _imagej(file: Any, length: int) -> np.ndarray:
    """Its ``fps`` is only the speed at which it plays a stack."""
    stated = file.imagej_metadata or {}
    return np.arange(length) * _seconds(stated["finterval"], stated.get("tunit"))


def _ome(description: str, series: int, length: int) -> np.ndarray:
    """The planes' own times where every frame has one, and else the interval."""
    stack = ElementTree.fromstring(description).findall(".//{*}Pixels")[series]
    times = np.full(length, np.inf)
    for plane in stack.findall("{*}Plane[@DeltaT]"):
        frame = int(plane.get("TheT", 0))  # Its channels and depths are taken one after another.
        times[frame] = min(times[frame], _seconds(plane.get("DeltaT"), plane.get("DeltaTUnit")))
    if np.isfinite(times).all() and np.ptp(times) > 0:
        return times
    step = _seconds(stack.attrib["TimeIncrement"], stack.get("TimeIncrementUnit"))
    return np.arange(length) * step if int(stack.attrib["SizeT"]) == length else np.zeros(length)


def _seconds(value: Any, unit: Any) -> float:
    return float(value) * SECONDS[symbol(str(unit or "s")) or ""]
