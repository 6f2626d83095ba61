"""Numbers as people read them: rounded to their errors, and with their units."""

import math
from collections.abc import Mapping
from typing import Any

_MOST_DIGITS = 6
_LENGTHS = ("level", "start", "amplitude", "centre", "centre_x", "centre_y", "radius", "length")


def plus_minus(value: float, margin: float) -> str:
    """Both numbers, down to the margin's first digit, or its second after a 1."""
    if not (margin := max(margin, abs(value) * 10.0 ** (1 - _MOST_DIGITS))):
        return "0"
    decimals = -math.floor(math.log10(margin / 1.95))
    if not -6 < decimals < 8:
        power = math.floor(math.log10(max(abs(value), margin)))
        return f"({plus_minus(value / 10.0**power, margin / 10.0**power)}) × 10^{power}"
    return " ± ".join(f"{round(v, decimals) + 0:.{max(decimals, 0)}f}" for v in (value, margin))


def rounded(constant: Mapping[str, float]) -> str:
    """A constant, with half the width of its 90% interval."""
    return plus_minus(constant["mean"], (constant["high"] - constant["low"]) / 2)


def rounded_like(value: float, constant: Mapping[str, float]) -> str:
    """Another estimate of that constant, to the same digits."""
    first, _, rest = rounded({**constant, "mean": value}).partition(" ± ")
    return first.removeprefix("(") + rest.partition(")")[2]


def three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}') + 0:g}"


def unit_of(constant: str, law: Mapping[str, Any], time: str) -> str:
    """Empty where the constant has none, or it is not known."""
    length, constant = law.get("unit", ""), constant.rpartition("/")[2]
    per = {"frames": "frame"}.get(time, time) or "(unit of time)"
    if constant.startswith("angular"):
        length = "°"
    elif constant in ("length", "gravity"):
        length = law.get("length_unit", length)
    if constant.endswith(("period", "time", "half_life", "time_constant")):
        return time
    if constant in ("decay", "rate") and law["form"] != "rotation":
        return f"/{per}" * bool(time)
    if constant.endswith(("slope", "speed", "velocity", "rate")):
        return f"{length}/{per}" * bool(length)
    if constant.endswith(("acceleration", "gravity")):
        return f"{length}/{per}²" * bool(length)
    return length * (constant in (*_LENGTHS, "floor", "height", "limit") or "wall" in constant)
