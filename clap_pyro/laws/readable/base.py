"""A readable law: named constants with priors, and the curve that they describe."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

import pyro
import torch
from pydantic import PositiveFloat
from pyro.distributions import LogNormal, Normal
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.errors import InputError
from clap_pyro.laws.points import LawSpec
from clap_pyro.laws.readable.curves import Curve
from clap_pyro.laws.readable.fit import Constants, Fit
from clap_pyro.laws.readable.mixture import FormMixture
from clap_pyro.laws.readable.residuals import Residuals
from clap_pyro.laws.readable.series import Series
from clap_pyro.laws.readable.sites import Choice, TunedPriors, WrittenPriors, never_zero

_SMALL_RESIDUAL = 1e3
_NARROWEST, _WIDEST = 0.003, 30.0


class Readable(FormMixture):
    """Subclass it, and write :meth:`prior` and :meth:`curve`. Inference comes with it.

    Training moves and narrows each prior, for each concept, toward what the sequences share.
    """

    name: ClassVar[str]
    """What ``laws`` calls the form."""

    equation: str = ""
    """The curve as text, with each constant of :meth:`report` in braces."""

    needs_time: ClassVar[bool] = True
    """False if the curve takes any number of inputs, and periodic ones."""

    weight: ClassVar[float] = 1.0
    """Its prior weight in a mixture, before any is learnt."""

    headline: ClassVar[str] = ""
    """The reported constant that matters most, which is also fitted to each half of the points."""

    averages: ClassVar[tuple[str, ...]] = ()
    """Which of the curve's mean ``slope`` and ``acceleration`` over the points are reported too."""

    tolerance: ClassVar[float] = 0.03
    """The share of a concept's spread by which real motions of this form usually depart from it."""

    kinds: Tensor
    written: Tensor
    priors: Tensor
    kind_weights: Tensor

    def __init__(self, spec: LawSpec, *, centre: float = 0.0, unit: PositiveFloat = 1.0) -> None:
        super().__init__(spec, centre=centre, unit=unit)
        if self.needs_time and not self.clock.is_time:
            raise InputError(
                f"The law {self.name} needs one input that does not repeat, such as time. For "
                "these inputs use --law auto, line or constant."
            )
        self.span = self.clock.spans[0]
        with WrittenPriors() as priors:
            self.prior()
        self._names, self._pinned = tuple(priors.found), dict[str, Tensor]()
        self._positive = tuple(isinstance(p, LogNormal) for p in priors.found.values())
        written = [[float(p.loc), float(p.scale)] for p in priors.found.values()]
        self.register_buffer("written", torch.tensor(written).T[..., None], persistent=False)
        self.register_buffer("priors", self.written.repeat(1, 1, spec.numbers))
        self.take_residuals(self.residuals, self.residual_kinds(self.residuals.ratio))

    def take_residuals(self, residuals: Residuals, allowed: Tensor) -> None:
        """Have those of these kinds of residual that are ``allowed``, with untuned weights."""
        self.residuals, kinds = residuals, allowed.nonzero().flatten()
        self.register_buffer("kinds", kinds, persistent=False)
        # White noise starts as likely as all other kinds together.
        weights = torch.where(kinds == 0, float(len(kinds)), 1.0)
        self.register_buffer("kind_weights", (weights / weights.sum()).repeat(self.spec.numbers, 1))

    @abstractmethod
    def prior(self) -> None:
        """Sample each constant from a Normal or a LogNormal. ``self.span`` is the trained range."""

    curve: Callable[..., Tensor]
    """``curve(t, **constants)``, with ``t`` in the user's unit from the trained range's start."""

    def starts(self, series: Series, typical: Constants) -> Mapping[str, Tensor | float]:
        """Values to try, side by side on the last axis, of the constants that are not linear.

        The curve must be a weighted sum of the constants that are left out.

        :param typical: the medians of the priors, as they have been tuned.
        """
        return {}

    def report(self, constants: Constants) -> Constants:
        """What a user reads, from the sites' values."""
        return constants

    def shows(self, series: Series, constants: Constants) -> Tensor | bool:
        """Whether the points cover what sets this form apart from simpler ones, as a bounce does.

        When laws are read, the form's prior holds only the constants for which this is true.
        """
        return True

    def suits(self, angles: Tensor) -> Tensor:
        """Which concepts a mixture may give this form, knowing which are angles."""
        return torch.ones_like(angles)

    def residual_kinds(self, ratios: Tensor) -> Tensor:
        """Which kinds of residual it may have, by their variance over the noise's."""
        return (ratios <= _SMALL_RESIDUAL) | (not self.clock.is_time)

    def forms(self) -> Sequence[Self]:
        return [self]

    def tuned(self, concepts: Tensor | slice = slice(None)) -> Curve:
        """The curve, under the priors as training has left them."""
        loc, scale = self.priors[:, :, concepts].double()[:, :, None, :, None]
        curve = Curve(self.curve, self._names, self._positive, loc, scale)
        known = {name: value[:, concepts] for name, value in self._pinned.items()}
        return curve.pinning(known) if known else curve

    def pin(self, values: Constants) -> None:
        """Take these sites' values as known, if they are constants, until it is called again."""
        shape = (1, 1, self.spec.numbers)
        self._pinned = {
            name: (values[name].double() + self.priors.new_zeros(shape)).flatten(0, -3).mT
            for name in self._names
            if name in values
        }

    def kind_logits(self) -> Tensor:
        return never_zero(self.kind_weights).log()

    def tune(self, found: Fit, share: Tensor, inertia: float) -> None:
        """One step of empirical Bayes: move the priors toward the sequences' posteriors.

        This is MacKay's update, in which a sequence counts as far as it fixes the constant.

        :param share: how far each sequence follows this form, ``(batch, concept)``.
        :param inertia: how many sequences the present priors are worth.
        """
        weight = share.unsqueeze(-1) * found.log_joint.softmax(-1)
        fixed = (1 - found.covariance.diagonal().movedim(-1, 0)).clamp(0, 1)

        def total(values: Tensor) -> Tensor:
            return (weight * values).nan_to_num(0).sum((1, 3))

        count = total(fixed) + inertia
        shift = total(found.mean) / count
        spread = total((found.mean - fixed * shift[:, None, :, None]).square()) + inertia
        (loc, scale), written = self.priors, self.written[1]
        loc += scale * shift
        scale.mul_((spread / count).sqrt()).clamp_(_NARROWEST * written, _WIDEST * written)
        if len(found.kinds) > 1:
            seen = F.pad(weight.nan_to_num(0).sum(0), (0, len(self.kinds) - len(found.kinds)))
            self.kind_weights.copy_(F.normalize(inertia * self.kind_weights + seen, p=1, dim=-1))

    def sample_constants(self) -> Constants:
        """Run :meth:`prior`, tuned."""
        with TunedPriors(self.tuned()) as sites:
            self.prior()
        return sites.values

    def sample_posterior(
        self, found: Fit, site: Callable[[Tensor], Tensor]
    ) -> tuple[Constants, Tensor, Tensor]:
        """The guide of this form's sites: the kind of residual, the noise, then each constant.

        :param site: lays ``(batch, concept, ...)`` out for the plates.
        """
        logits = F.pad(found.log_joint, (0, len(self.kinds) - len(found.kinds)), value=-torch.inf)
        kind = pyro.sample("kind", Choice(logits=site(logits.log_softmax(-1))))

        def given_kind(values: Tensor) -> Tensor:
            lead = values.dim() - 3
            values = site(values.movedim(tuple(range(lead)), tuple(range(2, 2 + lead))))
            weights = kind[..., : len(found.kinds)].unflatten(-1, (*[1] * lead, -1))
            return (values * weights).sum(-1)

        fitted = given_kind(found.noise)
        noise = pyro.sample("noise", LogNormal(fitted.log(), given_kind(found.noise_spread)))
        # A constant that the points fix scales with the noise, which makes its tails Student's.
        mean, covariance = given_kind(found.mean), given_kind(found.covariance)
        widening, curve, constants = noise / fitted, found.curve, {}
        for i, name in enumerate(curve.names):
            loc, scale = curve.loc[i].mT, curve.scale[i].mT
            variance = covariance[..., i, i].clamp(1e-14, 1)
            spread = (widening * variance.sqrt()).clamp(max=1)
            family = LogNormal if curve.positive[i] else Normal
            constants[name] = pyro.sample(name, family(loc + scale * mean[..., i], scale * spread))
            u = ((constants[name].log() if curve.positive[i] else constants[name]) - loc) / scale
            gain = covariance[..., i] / variance.unsqueeze(-1)
            mean = mean + gain * (u - mean[..., i]).unsqueeze(-1)
            covariance = covariance - gain.unsqueeze(-1) * covariance[..., i].unsqueeze(-2)
        return constants, kind, noise
