"""One form's posterior and evidence, under each kind of residual.

Constants that enter linearly are integrated out exactly. The others, and the noise's level, get
Laplace's approximation about the best mode that the search finds.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from clap_pyro.laws.points import LawSpec
from clap_pyro.laws.readable.curves import Curve, products, sweep
from clap_pyro.laws.readable.residuals import Whitening
from clap_pyro.laws.readable.series import Series

NOISE_SPREAD = 1.5
"""The prior deviation of the noise's logarithm."""

NEVER = -1e30
"""The log of zero, kept finite."""

_POSTERIOR = ("mean", "covariance", "noise", "noise_spread")
_PSEUDO_POINTS = 0.5 / NOISE_SPREAD**2
_CANDIDATES = 3


@dataclass(frozen=True)
class Fit:
    """Tensors end in ``(batch, concept, kind)``, over the form's own ``kinds`` of residual.

    :param log_joint: log p(z, kind | form).
    :param mean: of the curve's coordinates, with their ``covariance``, given the ``noise``.
    :param noise_spread: the deviation of the noise's logarithm.
    :param columns: the whitened Jacobian, and ``error`` what it leaves. Both end in the points.
    """

    curve: Curve
    kinds: Tensor
    log_joint: Tensor
    mean: Tensor
    covariance: Tensor
    noise: Tensor
    noise_spread: Tensor
    columns: Tensor
    error: Tensor

    def among(self, concepts: Tensor, curve: Curve) -> "Fit":
        """This fit of some ``concepts``, laid out for all, with the form ruled out elsewhere."""
        places = (concepts.cumsum(0) - 1).clamp(min=0)
        return replace(
            self,
            curve=curve,
            log_joint=self.log_joint[:, places].where(concepts.unsqueeze(-1), NEVER),
            **{name: getattr(self, name)[..., places, :] for name in _POSTERIOR},
        )

    @property
    def evidence(self) -> Tensor:
        return self.log_joint.logsumexp(-1)

    @property
    def likeliest(self) -> dict[str, Tensor]:
        """The constants under the likeliest kind, ``(batch, concept, 1)``."""
        best = self.log_joint.argmax(-1, keepdim=True)
        return self.curve.constants(self.mean.take_along_dim(best.unsqueeze(0), -1))

    @property
    def least_squares(self) -> dict[str, Tensor]:
        """The same under the first kind, which for a named form is white noise."""
        return self.curve.constants(self.mean[..., :1])


@dataclass(frozen=True)
class Posterior:
    """Each form's fit, and log p(z, form), ``(batch, concept, form)``."""

    fits: list[Fit]
    log_joint: Tensor
    whitening: Whitening | None


Constants = Mapping[str, Tensor]


class Form(Protocol):
    """What inference needs of a :class:`~clap_pyro.laws.readable.Readable`."""

    name: ClassVar[str]
    spec: LawSpec
    kinds: Tensor
    curve: Callable[..., Tensor]

    def pin(self, values: Constants) -> None: ...

    def tuned(self, concepts: Tensor | slice = ...) -> Curve: ...

    def kind_logits(self) -> Tensor: ...

    def starts(self, series: Series, typical: Constants) -> Mapping[str, Tensor | float]: ...

    def shows(self, series: Series, constants: Constants) -> Tensor | bool: ...

    def tune(self, found: Fit, share: Tensor, inertia: float) -> None: ...

    def sample_constants(self) -> Constants: ...

    def sample_posterior(
        self, found: Fit, site: Callable[[Tensor], Tensor]
    ) -> tuple[Constants, Tensor, Tensor]: ...


def whitened(columns: Tensor, series: Series, whitening: Whitening | None) -> Tensor:
    """``(batch, concept, kind or 1, column, point)``, as if its points had white, equal noise."""
    columns = series.weighted(columns)
    return whitening(columns) if whitening else columns


def fit(
    form: Form,
    series: Series,
    whitening: Whitening | None,
    typical: Tensor,
    quick: bool,
    concepts: Tensor | slice,
) -> Fit:
    """Fit ``form`` to these ``concepts``, with white noise alone if there is no ``whitening``.

    :param typical: the prior median of each concept's noise, ``(concept, 1)``.
    :param quick: take one Gauss-Newton step from the best start, where otherwise several starts
        are followed to their modes.
    """
    series, typical, curve = series.only(concepts), typical[concepts], form.tuned(concepts)
    kinds = form.kinds[:1]
    if whitening is not None:
        kinds = form.kinds[form.kinds < whitening.rows.shape[2]]
        whitening = whitening.only(kinds, concepts)
    whiten = partial(whitened, series=series, whitening=whitening)
    floor = form.spec.sigma_z

    with torch.no_grad():
        start = series.z.new_zeros(len(curve.names), *series.z.shape[:2], 1)
        usual = curve.constants(start[:, :1])
        if starts := form.starts(series, usual):
            starts = {k: usual[k] if k in curve.pinned else v for k, v in starts.items()}
            start = curve.scan(series, starts, floor, 1 if quick else _CANDIDATES)
            if not quick:
                start = curve.descend(series, start, floor)
        columns = curve.linearised(series, start)
        columns[..., -1, :] += (columns[..., :-1, :] * start.movedim(0, -1).unsqueeze(-1)).sum(-2)
        columns = whiten(columns)
        gram = products(columns)

        variance = typical.square().clamp(min=floor**2).expand_as(gram[0, 0])
        for remaining in reversed(range(2 if quick else 3)):
            system = gram / variance
            log_det = sweep(system)
            mean, variances = system[:-1, -1], -system.diagonal()[..., :-1].movedim(-1, 0)
            spare = (series.count - (1 - variances).sum(0)).clamp(min=1e-6)
            freedom = spare + _PSEUDO_POINTS
            if remaining:
                squares = (system[-1, -1] - mean.square().sum(0)) * variance
                found = (squares / spare).clamp(min=floor**2)
                variance = typical.square() * (found / typical.square()) ** (spare / freedom)
                variance = variance.clamp(min=floor**2)

        fitted = (columns[..., :-1, :] * mean.movedim(0, -1).unsqueeze(-1)).sum(-2)
        error = linear_error = columns[..., -1, :] - fitted
        if starts and not quick:
            # The linear step may cross a kink, so it is taken only where it really helps.
            tried = torch.stack([mean, start.expand_as(mean)])
            misses = [series.z.unsqueeze(2) - curve.at(series, curve.constants(u)) for u in tried]
            errors = whiten(torch.stack(misses, -2))
            costs = errors.square().sum(-1) / variance.unsqueeze(-1)
            stay = (costs + tried.square().sum(1).movedim(0, -1)).argmin(-1).bool()
            mean = start.where(stay, mean)
            error = errors[..., 1, :].where(stay.unsqueeze(-1), errors[..., 0, :])
        noise, noise_spread = variance.sqrt(), (2 * freedom).rsqrt()
        cost = mean.square().sum(0) + log_det + series.count * (2 * math.pi * variance).log()
        cost = cost + error.square().sum(-1) / variance
        cost = cost - 2 * series.weight.where(series.mask, 1).log().sum(-1, keepdim=True)
        cost = cost + (whitening.log_variances.sum(-1) if whitening else 0)
        log_joint = (noise_spread / NOISE_SPREAD).log() - cost / 2

    if series.z.requires_grad and torch.is_grad_enabled():
        # The evidence's gradient is the posterior mean of the likelihood's, so nothing above is
        # differentiated.
        z = whiten(series.z[:, :, None, None]).squeeze(-2)
        pull = (z * (error / -variance.unsqueeze(-1))).sum(-1)
        log_joint = log_joint + (pull - pull.detach())
    log_joint = log_joint - ((noise / typical).log() / NOISE_SPREAD).square() / 2
    if len(kinds) > 1:
        log_joint = log_joint + form.kind_logits()[concepts, : len(kinds)].log_softmax(-1)
    posterior = mean, -system[:-1, :-1], noise, noise_spread
    return Fit(curve, kinds, log_joint, *posterior, columns[..., :-1, :], linear_error)
