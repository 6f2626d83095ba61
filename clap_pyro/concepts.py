"""The table in the middle. Whatever reads frames fills it, and laws read nothing else."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from clap_pyro.data.readers.units import symbol
from clap_pyro.errors import InputError

__all__ = ["Concept", "Concepts"]

Kind = Literal["place", "angle", "size", "light", "look", "camera", "learnt"]

HALF_TURNS = "half turns"
"""The unit of a model's angles, which wrap from 1 to -1."""

_TURNS = {"rad": math.tau, "°": 360.0, "turns": 1.0, "turn": 1.0, "rev": 1.0, HALF_TURNS: 2.0}


def whole_turn(unit: str) -> float:
    """Zero for a unit that is not an angle's."""
    return _TURNS.get(symbol(unit) or unit.casefold(), 0.0)


class Scale(BaseModel):
    """From a concept's numbers to the user's unit: a weighted sum, then a polynomial of it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    weights: list[float]
    coefficients: list[float]
    """From the constant term up."""
    span: tuple[float, float] | None = None
    """The sums that the labels covered. Beyond them, the polynomial goes on straight."""
    wrap: tuple[float, float] | None = None
    """For an angle, its least value and its period."""

    def __call__(self, concept: np.ndarray) -> np.ndarray:
        total, curve = concept @ self.weights, np.polynomial.Polynomial(self.coefficients)
        inside = total.clip(*self.span) if self.span else total
        values = curve(inside) + curve.deriv()(inside) * (total - inside)
        return self.wrap[0] + (values - self.wrap[0]) % self.wrap[1] if self.wrap else values

    def deviation(self, concept: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """That of the result, to first order."""
        total, curve = concept @ self.weights, np.polynomial.Polynomial(self.coefficients)
        slope = curve.deriv()(total.clip(*self.span) if self.span else total)
        return np.abs(slope) * np.linalg.norm(deviation * self.weights, axis=-1)


@dataclass(frozen=True)
class Concept:
    """What one column of the table means.

    :param kind: ``place``, ``angle``, ``size``, ``light``, ``look``, ``camera``, or ``learnt`` for
        any other. A look is taken to hold through a sequence.
    :param thing: the number of the thing that owns it, if one does.
    :param unit: of its values, after ``scale`` if it has one.
    :param scale: from a model's own numbers to the unit.
    :param period: for an angle, the whole turn with which its values wrap; by default, its unit's.
    :param still: whether it stays the same through a sequence.
    """

    name: str
    kind: Kind = "learnt"
    thing: int | None = None
    unit: str = ""
    scale: Scale | None = None
    period: float = 0.0
    still: bool = False

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise InputError(
                f"{self.kind!r} is no kind of concept. Use one of {', '.join(get_args(Kind))}, and "
                "give a unit as unit=."
            )
        if self.kind == "angle" and not (self.period or self.scale):
            object.__setattr__(self, "period", whole_turn(self.unit))

    @property
    def stem(self) -> str:
        """Its name without its thing's number: ``x`` for ``x2``."""
        name, thing = self.name, self.thing
        if thing is None:
            return name
        stems = name.removesuffix(f"_{thing}"), name.removesuffix(str(thing))
        return next((stem for stem in stems if stem and owned_name(stem, thing) == name), name)


class Concepts:
    """Each concept's value in each frame of each sequence, with its deviation and its presence.

    ``table[2]`` is one sequence, and ``table.select("x", "y")`` some of the concepts.

    :param values: ``(sequence, frame, concept)``, or with a last axis for concepts of several
        numbers. NaN is an absent value.
    :param inputs: ``(frame,)``, ``(frame, input)`` or ``(sequence, frame, input)``, such as times.
    :param concepts: a :class:`Concept`, or just a name, for each.
    :param deviations: standard deviations that broadcast to ``values``; NaN where unknown.
    :param observed: ``(sequence, frame)``: false for a frame that was not read at all.
    :param sequences: their names; by default, their numbers.
    :param input_periods: for each input, its period, or 0 if it does not repeat.
    :param input_names: those of the inputs after the first, by which a law's controls find them.
    :param zoom: ``(sequence, concept)``: multiplies the scaled values, since a place's pixels
        depend on the size of its clip.
    """

    def __init__(
        self,
        values: ArrayLike,
        inputs: ArrayLike,
        concepts: Sequence[Concept | str],
        deviations: ArrayLike = np.nan,
        *,
        observed: ArrayLike = True,
        input_unit: str = "",
        sequences: Sequence[str] = (),
        input_periods: Sequence[float] = (),
        input_names: Sequence[str] = (),
        zoom: ArrayLike = 1.0,
    ) -> None:
        self.concepts = tuple(Concept(c) if isinstance(c, str) else c for c in concepts)
        given, x = np.asarray(values, float), np.asarray(inputs, float)
        if given.ndim not in (3, 4) or given.shape[2] != len(self.concepts) or not given.size:
            raise InputError(
                f"The values are {given.shape}, but {len(self.concepts)} concept(s) need "
                f"(sequence, frame, {len(self.concepts)}). Give one sequence as values[None]."
            )
        count, length = given.shape[:2]
        x = x[:, None] if x.ndim == 1 else x
        self.inputs = _spread(x, (count, length, *x.shape[-1:]), "inputs")
        self.observed = _spread(np.asarray(observed, bool), (count, length), "observed flags")
        spread = _spread(np.asarray(deviations, float), given.shape, "deviations")
        if given.ndim == 3:
            given, spread = given[..., None], spread[..., None]
        present = np.isfinite(given) & ~np.isposinf(spread)
        present = present.all(-1, keepdims=True) & self.observed[..., None, None]
        self.values, self.deviations = (np.where(present, v, np.nan) for v in (given, spread))
        if (self.deviations < 0).any() or not np.isfinite(self.inputs[self.observed]).all():
            raise InputError("No deviation may be negative, and every frame needs finite inputs.")
        self.input_unit, self.input_periods = input_unit, tuple(input_periods)
        self.input_names = tuple(input_names)
        self.sequences = tuple(sequences) or tuple(map(str, range(count)))
        if len(self.sequences) != count:
            raise InputError(f"Give a name for each of the {count} sequence(s), or none.")
        self.zoom = _spread(np.asarray(zoom, float), (count, len(self.concepts)), "zooms")

    @property
    def present(self) -> np.ndarray:
        """``(sequence, frame, concept)``: false where a frame gives no evidence of a concept."""
        return np.isfinite(self.values[..., 0])

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.concepts]

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Concepts(sequences={len(self)}, frames={self.values.shape[1]}, {self.names})"

    def __getitem__(self, sequences: Any) -> Self:
        if isinstance(sequences, str):
            raise InputError(f"Give a sequence's number. For a concept, use select({sequences!r}).")
        rows = np.atleast_1d(np.arange(len(self))[sequences])
        arrays = ("values", "inputs", "deviations", "observed", "zoom")
        changes = {name: getattr(self, name)[rows] for name in arrays}
        return self.replace(**changes, sequences=[self.sequences[row] for row in rows])

    def index(self, concept: int | str) -> int:
        """The number of a concept that is given by its name or its number."""
        if concept in self.names:
            return self.names.index(str(concept))
        if isinstance(concept, str) or not 0 <= concept < len(self.concepts):
            raise InputError(
                f"There is no concept {concept!r}. Use 0 to {len(self.concepts) - 1}, or one of "
                f"{', '.join(self.names)}."
            )
        return int(concept)

    def select(self, *concepts: int | str) -> Self:
        """These concepts alone."""
        at = list(map(self.index, concepts))
        return self.replace(
            values=self.values[:, :, at],
            deviations=self.deviations[:, :, at],
            concepts=[self.concepts[a] for a in at],
            zoom=self.zoom[:, at],
        )

    def in_unit(self, concept: int | str) -> Self:
        """One concept alone, with its scale applied if it has one."""
        one = self.select(concept)
        if (scale := (old := one.concepts[0]).scale) is None:
            return one
        period = scale.wrap[1] if scale.wrap else old.period * abs(scale.coefficients[1])
        return one.replace(
            values=scale(one.values) * one.zoom[:, None],
            deviations=scale.deviation(one.values, one.deviations) * one.zoom[:, None],
            concepts=[replace(old, scale=None, period=period)],
            zoom=1.0,
        )

    def in_units(self) -> Self:
        """Every concept in its unit. One that still holds several numbers becomes ``name.0``, …"""
        parts = [self.in_unit(a) for a in range(len(self.concepts))]
        return self.replace(
            values=np.concatenate([part.values[:, :, 0] for part in parts], -1),
            deviations=np.concatenate([part.deviations[:, :, 0] for part in parts], -1),
            concepts=[
                c for part in parts for c in _numbered(part.concepts[0], part.values.shape[-1])
            ],
            zoom=1.0,
        )

    def beside(self, other: "Concepts") -> Self:
        """These concepts and then the other's, which are of the same frames."""
        return self.replace(
            values=np.concatenate([self.values, other.values], 2),
            deviations=np.concatenate([self.deviations, other.deviations], 2),
            concepts=self.concepts + other.concepts,
            zoom=np.concatenate([self.zoom, other.zoom], 1),
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with these arguments changed."""
        return type(self)(**vars(self) | changes)


def _numbered(concept: Concept, size: int) -> list[Concept]:
    if size == 1:
        return [concept]
    return [replace(concept, name=f"{concept.name}.{dim}") for dim in range(size)]


def _spread(array: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"The {name} are {array.shape}, which does not fit {shape}.") from None


def default_name(concept: int, still: bool) -> str:
    """For a concept that only a network knows the meaning of."""
    return f"{'look' if still else 'concept'}_{concept}"


def owned_name(name: str, thing: int | str) -> str:
    """What a concept is called where several things have one of that name, such as ``x2``."""
    runs_together = name[-1:].isdigit() or not str(thing).isdigit()
    return f"{name}_{thing}" if runs_together else f"{name}{thing}"


def numbers_of(
    concepts: Sequence[Concept], wanted: Iterable[int | str], keeps_order: bool = False
) -> list[int]:
    """The numbers of the concepts that have these numbers, names or kinds."""
    found: list[int] = []
    for item in wanted:
        named = [a for a, concept in enumerate(concepts) if item == concept.name]
        of_kind = [a for a, concept in enumerate(concepts) if item == concept.kind]
        if isinstance(item, str) and not named + of_kind:
            known = dict.fromkeys([c.kind for c in concepts] + [c.name for c in concepts[:12]])
            raise InputError(f"No concept is called {item!r}. Use a number, or {', '.join(known)}.")
        found += (named or of_kind) if isinstance(item, str) else [int(item)]
    return found if keeps_order else sorted(found)
