"""A law's values, fit, residuals and forecast, as shapes for a page to stretch.

Coordinates run from 0 to 1000, across and down.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clap_pyro.analysis.motion.path import Path
from clap_pyro.laws.readable.constants import Z_90
from clap_pyro.laws.readable.summary import Segment, Summary
from clap_pyro.vision.frames import evenly

_AHEAD = 0.25
"""How far a forecast runs, as a share of the stretch that its law was fitted to."""
_MOST_DOTS, _CURVE_POINTS, _CYCLE_POINTS = 900, (120, 1500), 16


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def around(cls, values: np.ndarray, margin: float = 0.06) -> "Axis":
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        room = margin * (high - low) if high > low else abs(low) / 100 or 1.0
        return cls(low - room, high + room)

    def __call__(self, values: Any) -> Any:
        return np.clip(1000 * (values - self.low) / (self.high - self.low), -1e4, 1e4)

    def ticks(self, count: int = 4) -> list[tuple[float, str]]:
        """Each one's place, in hundredths, and its label."""
        from matplotlib.ticker import MaxNLocator

        values = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        inside = (v for v in values if self.low <= v <= self.high)
        return [(round(self(v) / 10, 2), f"{v + 0:.10g}") for v in inside]


def polyline(x: np.ndarray, y: np.ndarray) -> str:
    """An SVG path, with a break at each NaN."""
    real = np.isfinite(x + y)
    pens = np.where(np.r_[False, real[:-1]], "L", "M")
    return "".join(
        f"{p}{a:.1f} {b:.1f}" for p, a, b in zip(pens[real], x[real], y[real], strict=True)
    )


def fit_chart(
    path: Path, law: Summary, forecasts: bool, stretch: tuple[float, float]
) -> dict[str, Any]:
    """:param stretch: the times that the sequence's charts cover, so that they line up."""
    times, values, turn = path.times, path.places[:, 0].copy(), path.concepts[0].period
    segments = law.segments or [Segment(times[0], times[-1], law)]
    misses, lines = np.full_like(values, np.nan), []
    for start, end, own in segments:
        inside = (times >= start) & (times <= end)
        fitted = _curves(own, times[inside], times)[0]
        if turn and np.isfinite(fitted).all():
            values[inside] -= turn * np.round((values[inside] - fitted) / turn)
        misses[inside] = values[inside] - fitted
        at = _times(start, end, own)
        lines += [np.stack([at, _curves(own, at, times)[0]]), np.full((2, 1), np.nan)]
    (start, end, last), ahead = segments[-1], np.zeros((4, 0))
    if forecasts and last.curve and not last.doubt:
        at = _times(end, end + _AHEAD * (end - start), last)
        middle, *draws = last.curve(at)
        reach = Z_90 * np.hypot(np.std(draws, 0), np.sqrt(np.nanmean(misses[times >= start] ** 2)))
        ahead = np.stack([at, middle, middle - reach, middle + reach])
    first, last_time = stretch if np.ptp(times) > _AHEAD * np.ptp(stretch) else times[[0, -1]]
    x = Axis.around(np.array([first, last_time + _AHEAD * (last_time - first)]), 0.01)
    # A forecast may leave the chart, so that the values keep half of its height.
    near = ahead[1].clip(values.min() - np.ptp(values) / 2, values.max() + np.ptp(values) / 2)
    y, shown = Axis.around(np.r_[values, near]), evenly(len(times), _MOST_DOTS)
    curve, edge = np.hstack(lines), np.hstack([ahead[[0, 2]], ahead[[0, 3], ::-1]])
    chart = {
        "x": x,
        "y": y,
        "dots": _dots(x(times[shown]), 1000 - y(values[shown])),
        "dot_size": 5 if len(times) < 100 else 3,
        "curve": polyline(x(curve[0]), 1000 - y(curve[1])),
        "forecast": polyline(x(ahead[0]), 1000 - y(ahead[1])),
        "band": polyline(x(edge[0]), 1000 - y(edge[1])),
        "events": [round(x(segment.start), 1) for segment in segments[1:]],
        "end": round(x(times[-1]), 1),
    }
    if np.isfinite(misses).any():
        reach = np.nanmax(np.abs(misses))
        residual = Axis.around(np.array([-reach, reach]))
        chart |= {
            "residual": residual,
            "misses": _dots(x(times[shown]), 1000 - residual(misses[shown])),
        }
    return chart


def comparison(constants: Sequence[dict[str, float]]) -> dict[str, Any]:
    """One constant's intervals in several sequences, in hundredths of a common axis."""
    ends = np.array([[own["low"], own["mean"], own["high"]] for own in constants])
    axis = Axis.around(ends, 0.1)
    return {"axis": axis, "bars": (axis(ends) / 10).round(2).tolist()}


def _curves(law: Summary, times: np.ndarray, measured_at: np.ndarray) -> np.ndarray:
    if law.curve:
        return law.curve(times)
    if len(law.fitted) == len(measured_at):
        return np.interp(times, measured_at, law.fitted)[None]
    level = law.constants["level"]["mean"] if law.form == "constant" else np.nan
    return np.full((1, len(times)), level)


def _times(start: float, end: float, law: Summary) -> np.ndarray:
    """Enough that the line does not beat against a short period."""
    cycles = (end - start) / law.constants.get("period", {"mean": np.inf})["mean"]
    return np.linspace(start, end, int(np.clip(_CYCLE_POINTS * cycles, *_CURVE_POINTS)))


def _dots(x: np.ndarray, y: np.ndarray) -> str:
    return "".join(f"M{a:.1f} {b:.1f}h0" for a, b in zip(x, y, strict=True) if np.isfinite(b))
