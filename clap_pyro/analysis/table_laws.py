"""A table of concepts with a law for each: a model's own, or untrained ones at its scale."""

import inspect
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyro
import torch
from torch import Tensor

from clap_pyro.analysis.concepts import clap_of, concept_table, descriptions
from clap_pyro.concepts import Concepts
from clap_pyro.data.scaling import InputScaling, unshared_clocks
from clap_pyro.errors import InputError, warn
from clap_pyro.laws import Forces, LawSpec, Points, RandomFunction
from clap_pyro.laws.base import JointLaw, ProgramLaw, defines, mistake, served_by
from clap_pyro.laws.forces.law import DOUBT
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.points import excess
from clap_pyro.laws.readable import Auto
from clap_pyro.laws.readable.mixture import FormMixture
from clap_pyro.laws.shared_group import SharedGroup, law_group
from clap_pyro.laws.values import side_by_side
from clap_pyro.registry import LAWS
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.runtime.windows import windows

Source = TrainedModel | Concepts
"""A model, which needs data beside it, or a table alone."""

Family = str | type[RandomFunction]

_LAW_DRAWS, _VALUE_DRAWS = 12, 16
_CLEAR = 0.1
"""The quantile of a concept's deviations that stands for its clear frames."""
_LEAST_NOISE, _LEAST_UNIT = 2e-5, 30
"""The least noise, as a share of the priors' width, and the least width, in clear deviations.
Under priors as narrow as the noise, nothing would tell a constant from a curve."""
_MOSTLY_JITTER = 0.6
_FEWEST_PAIRS, _MOST_LAG, _RETURNS = 12, 24, 0.25
"""Noise differs from itself by its whole variance at any lag, and seldom seems to by a quarter."""
_NONE_ODDS = 20.0
"""Multiplies the prior weight of "none", which a random walk then seldom overcomes."""


@dataclass(frozen=True)
class TableLaws:
    """:param x: the inputs as the laws take them, ``(sequence, frame, input)``."""

    table: Concepts
    groups: list[LawGroup]
    x: Tensor

    @classmethod
    def of(cls, source: Source, data: Data | Concepts | None, law: Family | None = None) -> Self:
        if isinstance(source, Concepts):
            if data is not None:
                raise InputError("A table of concepts needs no data. Name the other arguments.")
            return cls.untrained(source, law or "auto").fitted()
        if not isinstance(source, TrainedModel):
            raise InputError("Give a model or a table of concepts. read_tracks reads a CSV file.")
        if data is None or law is not None:
            raise InputError("A model needs data, and has its own laws. `law` is for a table.")
        table = data if isinstance(data, Concepts) else concept_table(source, data)
        if list(table.concepts) != descriptions(source):
            raise InputError(
                "This table is not in the model's own numbers, as concept_table gives them. To "
                "use it as it is, leave the model out."
            )
        x = _features(table, source.domain.scaling, source.domain.from_start)
        return cls(table, clap_of(source).law_groups(), x.to(source.device))

    @classmethod
    def untrained(cls, table: Concepts, law: Family) -> Self:
        """Each concept gets its own law, in its unit, unless that is joint.

        Those that it does not serve get ``auto``, under which a still concept is constant.
        """
        family = LAWS.find(name := LAWS.name(law), [law])
        table = _with_controls_in_order(table, family)
        scaling, from_start = _scaling(table)
        if table.values.shape[-1] == 1:
            table = table.in_units()
        concepts, is_joint = table.concepts, issubclass(family, JointLaw)
        offered = [a for a, c in enumerate(concepts) if family.serves or not (is_joint and c.still)]
        served = served_by(family, concepts, offered)
        shares = [(family, served)] if is_joint else []
        for a, concept in enumerate(concepts):
            if a not in served or name == "auto":
                shares.append((LAWS.find("constant" if concept.still else "auto"), [a]))
            elif not is_joint:
                shares.append((family, [a]))
        x = _features(table, scaling, from_start).double()
        groups = [
            law_group(_untrained(kind, table.select(*own), scaling, x), own, f"law_{own[0]}")
            for kind, own in shares
        ]
        return cls(table, groups, x)

    def fitted(self) -> Self:
        """With the constants that its sequences share inferred from them."""
        for group in self.groups:
            if isinstance(group, SharedGroup):
                group.fit(points := group.own_points(self.points(group, slice(None))))
                law, constants = group.function, group.constants(points.z)
                is_forced = isinstance(law, Forces) and law.terms
                if is_forced and not group.call("beats_independent_laws", points, **constants):
                    warn(DOUBT)
        return self

    def points(self, group: LawGroup, index: Any, chosen: np.ndarray | bool = True) -> Points:
        """The table's points at an ``index`` of its sequences and frames, as ``group`` takes them.

        :param chosen: ``(batch, point)``; the other points are masked.
        """
        return _points(self.table, self.x, group.function.spec.sigma_z, index, chosen)

    def predicted(
        self, group: LawGroup, known: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of the group's values, ``(sequence, frame, concept, dim)``.

        They come from draws of the law given the ``known`` frames, and are NaN unless ``wanted``.
        """
        shape = (2, *known.shape, len(group.concepts), self.table.values.shape[-1])
        found, x = np.full(shape, np.nan), self.x.cpu().numpy()
        for (seen,), target in windows([(x, known)], (x, wanted), group.function.context_points):
            context = self.points(group, seen.padded, seen.mask)
            real = torch.from_numpy(target.mask).to(self.x.device).unsqueeze(-1)
            both = _moments(group, context, self.x[target.padded].unsqueeze(-2), real)
            found[:, *target.packed] = both.cpu().numpy()[:, target.mask]
        return found[0], found[1]


def untrained_form(one: Concepts, family: Family) -> tuple[FormMixture, Points, np.ndarray] | None:
    """A readable law for one number, its points, and each sequence's input at ``t`` = 0.

    It is None for any other law. This is far quicker than :class:`TableLaws`, which checks a
    law's sites.
    """
    kind = LAWS.find(LAWS.name(family), [family])
    if not issubclass(kind, FormMixture):
        return None
    scaling, from_start = _scaling(one)
    x = _features(one, scaling, from_start).double()
    law = _untrained(kind, one, scaling, x)
    origins = scaling.low[0] + np.fmax.reduce((one.inputs - _counted(one, from_start))[..., 0], 1)
    return law, _points(one, x, law.spec.sigma_z, slice(None)), origins


def _points(
    table: Concepts, x: Tensor, sigma_z: float, index: Any, chosen: np.ndarray | bool = True
) -> Points:
    z, deviation = (torch.tensor(part[index]).to(x) for part in (table.values, table.deviations))
    extra = excess(deviation, sigma_z)
    assert extra is not None
    mask = z[..., 0].isfinite() & torch.tensor(chosen, device=z.device).unsqueeze(-1)
    return Points(x[index].unsqueeze(-2), z.nan_to_num(0), mask, extra if extra.any() else None)


@torch.no_grad()
def _moments(group: LawGroup, context: Points, x: Tensor, real: Tensor) -> Tensor:
    """The mean, then the variance, of draws at ``x``, which is ``(batch, target, 1, input)``."""
    z = context.z.new_zeros(*x.shape[:2], *context.z.shape[2:])
    asked = Points(x, z, real.expand(z.shape[:-1]))
    with pyro.plate("draws", _LAW_DRAWS, dim=-4), pyro.plate("batch", len(x), dim=-3):
        latent = group.model(context, asked, None)
    in_order = torch.arange(len(group.concepts), device=x.device)
    values = side_by_side([group.predict(latent, context, x[..., 0, :])], in_order)
    values = values.expand((_LAW_DRAWS, *values.batch_shape[-3:]))
    variance = values.sample((_VALUE_DRAWS,)).var((0, 1)).clamp(min=1e-12)
    return torch.stack([values.mean.mean(0), variance])


def _with_controls_in_order(table: Concepts, family: Any) -> Concepts:
    """Inputs that have names go to the controls of those names."""
    names, controls = table.input_names, getattr(family, "controls", ())
    if not (names and controls):
        return table
    if sorted(names) != sorted(controls):
        raise InputError(
            f"The law {family.__name__} has the controls {', '.join(controls)}, but the table's "
            f"inputs after time are {', '.join(names)}. Make the names agree."
        )
    order = [0, *(1 + names.index(name) for name in controls)]
    return table.replace(inputs=table.inputs[..., order], input_names=controls)


def _untrained(
    family: type[RandomFunction], some: Concepts, scaling: InputScaling, x: Tensor
) -> Any:
    """A law for these concepts. If it takes a ``centre`` and a ``unit``, they are theirs."""
    concepts = some.concepts
    centres, units, floors = np.array([_scale_of(some.select(a)) for a in range(len(concepts))]).T
    reach = (units + np.abs(centres - centres.mean())).max()
    scale = {"centre": float(centres.mean()), "unit": float(reach) or 1.0}
    sizes = len(concepts), some.values.shape[-1], scaling.feature_size
    noise = float(np.maximum(floors, _LEAST_NOISE * np.where(units, units, 1)).min())
    spec = LawSpec(*sizes, noise, scaling, tuple(bool(c.period) for c in concepts), concepts)
    takes_scale = scale.keys() <= inspect.signature(family).parameters.keys()
    options = scale if takes_scale else {}
    if issubclass(family, ProgramLaw):
        points = _points(some, x, noise, slice(None))
        points = Points(points.x.expand(*points.mask.shape, -1), points.z, points.mask)
        options = family.options_for(spec, points, **options)
    law = family(spec, **options).double().eval()
    if not defines(law, "model"):
        raise mistake(law, "it must be trained first. For a table, use a law with priors")
    if isinstance(law, Auto):
        law.weights[:, -1] *= _NONE_ODDS
        law.weights /= law.weights.sum()
    return law


def _scale_of(one: Concepts) -> tuple[float, float, float]:
    """A concept's middle, how far it reaches from that, and the deviation of its clear frames."""
    (concept,), values = one.concepts, one.values[one.present]
    deviations = np.nan_to_num(one.deviations[one.present])
    floor = float(np.quantile(deviations, _CLEAR)) if values.size else 0.0
    if concept.period or not values.size:
        return 0.0, concept.period / 2, floor
    values = values[deviations <= max(values.std(), np.median(deviations))]  # Not wild guesses.
    return values.mean(), max(2 * values.std(), _LEAST_UNIT * (floor or _jitter(one))), floor


def _jitter(one: Concepts) -> float:
    """The deviation that the steps suggest, if that is most of the values' spread; else zero."""
    steps = np.abs(np.diff(one.values, axis=1))
    if not np.isfinite(steps).any():
        return 0.0
    jitter = float(np.nanmedian(steps))  # For white noise, this is 0.95 deviations.
    return jitter if jitter > _MOSTLY_JITTER * np.nanstd(one.values) and not _repeats(one) else 0.0


def _repeats(one: Concepts) -> bool:
    """A fast oscillation has steps as large as noise has, but comes back after some lag."""
    z = np.ma.masked_invalid(one.values[:, :, 0, 0])
    lags = range(2, min(z.shape[1] - _FEWEST_PAIRS, _MOST_LAG) + 1)
    if not lags:
        return False
    gaps = np.ma.stack([np.ma.mean((z[:, lag:] - z[:, :-lag]) ** 2, 1) for lag in lags])
    return bool(np.median((gaps.min(0) / 2 / z.var(1)).filled(1)) < _RETURNS)


def _scaling(table: Concepts) -> tuple[InputScaling, list[int]]:
    """Equations count from the start of the inputs' range, so that is made a round number."""
    seen = np.where(table.observed[..., None], table.inputs, np.nan)
    if not table.observed.any():
        raise InputError("No frame is observed, so there is no law to read.")
    from_start = unshared_clocks(seen[table.observed.any(1)], table.input_periods)
    scaling = InputScaling.fit(_counted(table, from_start)[table.observed], table.input_periods)
    spans = np.subtract(scaling.high, scaling.low)
    steps = 10 ** np.floor(np.log10(np.where(spans > 0, spans, 1)) - 1)
    low = (np.floor(scaling.low / steps + 1e-6) * steps).clip(max=scaling.low)
    return scaling.model_copy(update={"low": low.tolist()}), from_start


def _counted(table: Concepts, from_start: list[int]) -> np.ndarray:
    """The inputs, of which ``from_start`` are counted from each sequence's own start."""
    inputs = table.inputs.copy()
    inputs[..., from_start] -= np.fmin.reduce(inputs[..., from_start], 1, keepdims=True)
    return inputs


def _features(table: Concepts, scaling: InputScaling, from_start: list[int]) -> Tensor:
    inputs = _counted(table, from_start)
    first = np.take_along_axis(inputs, np.isfinite(inputs[..., :1]).argmax(1, keepdims=True), 1)
    inputs = np.where(np.isnan(inputs), np.where(np.isnan(first), scaling.low, first), inputs)
    return torch.from_numpy(scaling.features(inputs))
