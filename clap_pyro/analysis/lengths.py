"""From pixels to a unit of length, with y pointing up."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

from numpy.polynomial import Polynomial

from clap_pyro.concepts import Concepts, Scale
from clap_pyro.errors import InputError

_LENGTH = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d_]*)\s*", re.IGNORECASE)
_PIXELS = ("", "px", "pixel", "pixels")


@dataclass(frozen=True)
class Ruler:
    """:param pixel: the length of one pixel, in the ``unit``."""

    pixel: float
    unit: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """From a text such as ``168px=1m``."""
        sides = [_LENGTH.fullmatch(side) for side in str(text).split("=")]
        lengths = [
            (side[2].lower() not in _PIXELS, float(side[1]), side[2]) for side in sides if side
        ]
        if len(sides) == len(lengths) == 2:
            (first_is_real, pixels, _), (is_real, length, unit) = sorted(lengths)
            if is_real and not first_is_real and pixels and 1e-30 < length / pixels < math.inf:
                return cls(length / pixels, unit)
        raise InputError(
            f"--scale {text}: give a length in pixels and the same length in a unit, both above "
            "zero, as in 168px=1m."
        )

    def applied(self, table: Concepts, height: float = 0.0) -> Concepts:
        """:param height: the row of pixels at which y is to be zero."""
        concepts, zoom = list(table.concepts), table.zoom.copy()
        for a, concept in enumerate(concepts):
            power = {"px": 1, "px²": 2, "": int(concept.kind == "place")}.get(concept.unit, 0)
            if not power:
                continue
            scale = concept.scale or Scale(weights=[1], coefficients=[0, 1])
            line = Polynomial(scale.coefficients) * zoom[0, a]
            if re.match(r"(.*[_ ])?y(pos|[^a-z]|$)", concept.name, re.IGNORECASE):
                line = height * (concept.kind == "place") - line
            scale = scale.model_copy(
                update={"coefficients": (line * self.pixel**power).coef.tolist()}
            )
            concepts[a] = replace(concept, unit=self.unit + "²" * (power == 2), scale=scale)
            zoom[:, a] = 1
        return table.replace(concepts=concepts, zoom=zoom)
