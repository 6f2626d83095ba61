"""What a column's title says of its concept."""

import re
from collections.abc import Collection

from clap_pyro.concepts import Concept, Kind, whole_turn
from clap_pyro.data.readers.columns import role, words

DEVIATION = "_sd"

_KINDS: dict[Kind, str] = {
    "look": r"look_.*",
    "camera": r"camera_.*",
    "place": r"((pos|position|centre|center|centroid)[_ ])?[xyz](\d+|_.+)?",
    "size": r"size",
    "light": r"brightness|red|green|blue|grey|tint_.*",
}
_KEYS = {
    "time": r"time|input( (?!unit$).+)?",
    "thing": r"(thing|particle|track|object|obj)( (id|no|number))?|id",
    "counter": r"unnamed \d+",  # pandas's index, saved twice
}


def key_of(name: str) -> str | None:
    """What a column tells apart: time, thing, sequence, frame or counter. None for a concept."""
    keys = (key for key, pattern in _KEYS.items() if re.fullmatch(pattern, " ".join(words(name))))
    return next(keys, None if role(name) == "input" else role(name))


def measured_by(name: str, names: Collection[str]) -> str | None:
    """The one among ``names`` whose deviation this column is."""
    if not name.casefold().replace(" ", "_").endswith(DEVIATION):
        return None
    stem = name[: -len(DEVIATION)]
    alike = (other for other in names if other.casefold() == stem.casefold())
    return stem if stem in names else next(alike, None)


def split_title(title: str) -> tuple[str, str]:
    """'angle [rad]' and 'angle (rad)' alike give angle, rad."""
    title = re.sub(r"^'(?=[=+\-@])", "", title)  # as files.as_text wrote it
    found = re.fullmatch(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))", title)
    return (found[1], (found[2] or found[3] or "").strip()) if found else (title, "")


def described(name: str, unit: str, names: Collection[str]) -> Concept:
    """:param names: those of all the columns. A height is a size only beside a width."""
    unit = unit or "".join(re.findall(r"_(px|mm|cm|deg|rad)$", name))
    if period := whole_turn(unit):
        is_cameras = name.startswith("camera_")
        return Concept(name, "camera" if is_cameras else "angle", unit=unit, period=period)
    kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name.casefold()))
    is_size = name in (sides := {"width", "height"}) and sides <= set(names)
    kind: Kind = next(kinds, "size" if is_size else "learnt")
    return Concept(name, kind, unit=unit, still=kind == "look")
