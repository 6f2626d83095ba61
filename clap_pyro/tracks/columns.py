"""What a column's title says of its concept."""

import math
import re
from collections.abc import Collection

from clap_pyro.concepts import HALF_TURNS, Concept, Kind
from clap_pyro.data.readers.units import symbol

DEVIATION = "_sd"

_TURNS = {"rad": math.tau, "°": 360.0, "turns": 1.0, "turn": 1.0, HALF_TURNS: 2.0}
_KINDS: dict[Kind, str] = {
    "look": r"look_.*",
    "camera": r"camera_.*",
    "place": r"[xyz](\d+|_\d+)?",
    "size": r"size",
    "light": r"brightness|red|green|blue|grey|tint_.*",
}


def split_title(title: str) -> tuple[str, str]:
    """'angle [rad]' and 'angle (rad)' alike give angle, rad."""
    title = re.sub(r"^'(?=[=+\-@])", "", title)  # as files.as_text wrote it
    found = re.fullmatch(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))", title)
    return (found[1], (found[2] or found[3] or "").strip()) if found else (title, "")


def whole_turn(unit: str) -> float:
    """Zero for a unit that is not an angle's."""
    return _TURNS.get(symbol(unit) or unit.casefold(), 0.0)


def described(name: str, unit: str, names: Collection[str]) -> Concept:
    """:param names: those of all the columns. A height is a size only beside a width."""
    if period := whole_turn(unit):
        return Concept(name, "angle", unit=unit, period=period)
    kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name.casefold()))
    is_size = name in (sides := {"width", "height"}) and sides <= set(names)
    kind: Kind = next(kinds, "size" if is_size else "learnt")
    return Concept(name, kind, unit=unit, still=kind == "look")
