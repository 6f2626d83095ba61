"""One thing's way through one sequence."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from clap_pyro.analysis.summaries import under_untrained_law
from clap_pyro.analysis.table_laws import Family
from clap_pyro.concepts import Concept, Concepts
from clap_pyro.laws.readable.summary import Summary

FEWEST_VALUES = 8
"""A file needs so many for its laws, and so do a circle and a path's lawful stretches."""
SLIGHT = 0.04
"""An axis along which a thing goes less than this share of its whole travel has no law."""


def axis_and_owner(concept: Concept) -> tuple[str, str]:
    """A place's axis, and what its name or its number calls its thing: x and "red" for x_red."""
    found = re.fullmatch(r"(?:[a-z]+[_ ])??([xyz])(\d+|_.+)?", concept.name, re.IGNORECASE)
    if not found:
        return concept.name, str(concept.thing or "")
    return found[1].lower(), (found[2] or "").removeprefix("_") or str(concept.thing or "")


@dataclass(frozen=True)
class Path:
    """:param times: rising.

    :param places: ``(point, axis)``, with their ``deviations``, which are NaN where unknown.
    :param concepts: one for each axis.
    """

    times: np.ndarray
    places: np.ndarray
    deviations: np.ndarray
    concepts: tuple[Concept, ...]

    @classmethod
    def of(cls, axes: list[Concepts], row: int) -> Self:
        """From tables of one number each, at the frames that show them all."""
        places = np.stack([one.values[row, :, 0, 0] for one in axes], 1)
        deviations = np.stack([one.deviations[row, :, 0, 0] for one in axes], 1)
        times = axes[0].inputs[row, :, 0]
        order = times.argsort(kind="stable")
        whole = cls(times, places, deviations, tuple(one.concepts[0] for one in axes))
        return whole[order[np.isfinite(places[order]).all(1)]]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, points: np.ndarray | slice) -> Self:
        arrays = ("times", "places", "deviations")
        return replace(self, **{name: getattr(self, name)[points] for name in arrays})

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.ptp(self.places, axis=0)

    @property
    def travel(self) -> float:
        return float(np.linalg.norm(self.ranges))

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(axis_and_owner(concept)[0] for concept in self.concepts)

    def read(self, axis: int, family: Family, seed: int) -> Summary:
        values, deviations = (v[None, :, [axis]] for v in (self.places, self.deviations))
        one = Concepts(values, self.times, self.concepts[axis : axis + 1], deviations)
        return under_untrained_law(one, family, seed)[0][0]
