"""The mixtures under which a track's form is read. They are never trained."""

import copy
from collections.abc import Sequence
from typing import ClassVar, Self

from pydantic import PositiveFloat
from torch import Tensor, nn

from clap_pyro.laws.points import LawSpec
from clap_pyro.laws.readable.auto import Auto, Drag, Mixture, Repeating
from clap_pyro.laws.readable.base import Readable
from clap_pyro.laws.readable.cycles import Pendulum
from clap_pyro.laws.readable.residuals import Residuals
from clap_pyro.laws.readable.trends import Constant, Flexible, Growth, Line, Parabola

_NONE_ODDS = 6.0
"""Multiplies the prior weight of "none", which then has about half of the prior."""


class AnyForm(Mixture):
    """The forms of ``auto`` and those too dear to train with, against smoother random paths."""

    choices: ClassVar[Sequence[type[Readable]]] = (
        *Auto.choices[:-1],
        *Drag.choices,
        *Repeating.choices,
        Growth,
        Pendulum,
        Flexible,
    )

    def __init__(self, spec: LawSpec, *, centre: float = 0.0, unit: PositiveFloat = 1.0) -> None:
        super().__init__(spec, centre=centre, unit=unit)
        self.weights[:, -1] *= _NONE_ODDS
        self.weights /= self.weights.sum(-1, keepdim=True)
        if self.clock.is_time:
            kinds = self.residuals = Residuals(self.clock.spans, self.clock.inputs, True)
            is_matern = ~kinds.gaussian[kinds.kernel]
            for form in self.forms():
                own = form.residual_kinds(kinds.ratio) if isinstance(form, Constant) else is_matern
                form.take_residuals(kinds, own)

    def among(self, chosen: Tensor) -> Self:
        """A copy with the ``chosen`` forms alone, and "none"."""
        kept = [i for i, form in enumerate(self.forms()) if chosen[i] or form.name == "none"]
        law = copy.copy(self)
        law._modules, law._buffers = dict(self._modules), dict(self._buffers)
        law.members = nn.ModuleList(self.members[i] for i in kept)
        law.weights, law.allowed = self.weights[:, kept], self.allowed[:, kept]
        return law

    def _possible(self) -> list[type[Readable]]:
        """Growth starts from nothing, which neither a place nor an angle has."""
        has_zero = not any(c.kind in ("place", "angle", "camera") for c in self.spec.descriptions)
        return [kind for kind in super()._possible() if has_zero or kind is not Growth]


class Polynomial(AnyForm):
    """The forms that are quick to fit."""

    choices = (Constant, Line, Parabola, Flexible)
