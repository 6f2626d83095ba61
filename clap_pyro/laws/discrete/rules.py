"""The ``rules`` law: each concept of a 3 × 3 grid follows one of a few row rules."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.laws.base import ProgramLaw
from clap_pyro.laws.discrete.forecast import Forecast
from clap_pyro.laws.discrete.row_rules import (
    CELLS,
    ROW_RULES,
    UNKNOWNS,
    Rule,
    nearest_cell,
    require_grid,
)
from clap_pyro.laws.points import LawSpec, Points

_SPEED = 6.0  # These few weights must move faster than a network's, under the same Adam.
_WIDEST_LOG_SCALE = 4.0  # An unused rule's scale would otherwise grow without limit.


class _Posterior(NamedTuple):
    """Under each rule. Every field is float64 and starts ``(..., batch, concept, rule)``."""

    log_joint: Tensor
    unknowns: Tensor
    covariance: Tensor


class Rules(ProgramLaw):
    """rule ~ Categorical, unknowns ~ Normal, z ~ Normal(rule(unknowns) at its cell, noise).

    Given the rule a grid is Gaussian, so the unknowns are integrated and the rule is summed out,
    both exactly. Each concept learns its rules' weights, the mean and spread of their unknowns,
    and its noise. To add a rule, subclass::

        class WithMirror(Rules):
            rules = (*Rules.rules, Rule("mirror", lambda a, b, c, k: (a, b, a)))
    """

    rules: ClassVar[Sequence[Rule]] = ROW_RULES
    matrices: Tensor

    def __init__(self, spec: LawSpec) -> None:
        super().__init__(spec)
        require_grid(spec, "rules")
        matrices = torch.stack([rule.matrix() for rule in self.rules])
        self.register_buffer("matrices", matrices, persistent=False)
        weights = torch.tensor([rule.weight for rule in self.rules])
        self.logits = nn.Parameter(weights.log().repeat(spec.numbers, 1))
        # The last axis: the levels, then k.
        self.centres = nn.Parameter(torch.zeros(spec.numbers, len(self.rules), 2))
        self.spreads = nn.Parameter(torch.zeros(spec.numbers, len(self.rules), 2))
        self.misfit = nn.Parameter(torch.zeros(spec.numbers))

    def model(self, x: Tensor) -> dist.Normal:
        rule = pyro.sample("rule", dist.Categorical(logits=self.logits))
        unknowns = pyro.sample("unknowns", dist.Normal(x.new_zeros(UNKNOWNS), 1.0).to_event(1))
        mean, basis = self._prior()
        where = (torch.arange(len(mean), device=x.device), rule, nearest_cell(x))
        return dist.Normal(mean[where] + (basis[where] * unknowns).sum(-1), self._noise())

    def guide(self, points: Points) -> None:
        """The exact posterior."""
        log_joint, mean, covariance = self._posterior(points)
        rule = pyro.sample("rule", dist.Categorical(logits=log_joint.unsqueeze(-3).to(points.z)))
        chosen = F.one_hot(rule, len(self.rules)).to(mean).unsqueeze(-1)
        mean = (chosen * mean.unsqueeze(-4)).sum(-2)
        root = torch.linalg.cholesky((chosen.unsqueeze(-1) * covariance.unsqueeze(-5)).sum(-3))
        posterior = dist.MultivariateNormal(mean.to(points.z), scale_tril=root.to(points.z))
        pyro.sample("unknowns", posterior)

    def evidence(self, points: Points) -> Tensor:
        return self._posterior(points).log_joint.logsumexp(-1).unsqueeze(-2).to(points.z)

    def explain(self, points: Points) -> dict[str, Tensor]:
        """Each rule's posterior probability, ``(..., batch, concept)``, by name."""
        shares = self._posterior(points).log_joint.softmax(-1).unbind(-1)
        totals: dict[str, Tensor] = {}
        for rule, share in zip(self.rules, shares, strict=True):
            totals[rule.name] = totals.get(rule.name, 0) + share
        return totals

    def held_out(self, points: Points) -> Forecast:
        """The predictive density of each point, masked or not, given the unmasked others."""
        log_joint, unknowns, covariance = self._posterior(points)
        mean, basis = (part.double() for part in self._prior())
        noise = self._noise().double().square()[:, None, None]
        at_points = F.one_hot(nearest_cell(points.x), CELLS).movedim(-3, -1).double()
        fit = (mean + (basis * unknowns.unsqueeze(-2)).sum(-1)) @ at_points
        doubt = ((basis @ covariance) * basis).sum(-1) @ at_points
        seen = points.mask.mT.unsqueeze(-2)
        # A point's own pull on the fit is its leverage, which is taken back in closed form.
        variance = torch.where(seen, noise / (1 - seen * doubt / noise), noise + doubt)
        error = seen * (points.z[..., 0].mT.unsqueeze(-2) - fit) * variance / noise
        own = seen * -0.5 * (error.square() / variance + variance.log())
        weight = self.logits.softmax(-1).unsqueeze(-1) / CELLS
        usual = (weight * mean).sum((-2, -1), keepdim=True)
        scatter = weight * ((mean - usual).square() + basis.square().sum(-1))
        return Forecast(
            (log_joint.unsqueeze(-1) - own).log_softmax(-2),
            fit - error * doubt / noise,
            variance,
            usual,
            scatter.sum((-2, -1), keepdim=True) + noise,
        )

    def _noise(self) -> Tensor:
        return self.spec.sigma_z + 0.5 * torch.sigmoid(_SPEED * self.misfit + 1)

    def _prior(self) -> tuple[Tensor, Tensor]:
        """The cells' means ``(concept, rule, cell)``, and their weights on standard unknowns."""

        def each_unknown(pair: Tensor) -> Tensor:
            return torch.cat([pair[..., :1].expand(-1, -1, CELLS), pair[..., 1:]], -1).unsqueeze(-2)

        log_spreads = _WIDEST_LOG_SCALE * torch.tanh(_SPEED / _WIDEST_LOG_SCALE * self.spreads)
        mean = (self.matrices * each_unknown(_SPEED / 2 * self.centres)).sum(-1)
        return mean, self.matrices * each_unknown(log_spreads.exp())

    def _posterior(self, points: Points) -> _Posterior:
        """Bayesian linear regression on each cell's count and sum."""
        mean, basis = (part.double() for part in self._prior())
        noise = self._noise().double().square()[:, None]
        z = points.z.double() * points.mask.unsqueeze(-1)
        in_cell = F.one_hot(nearest_cell(points.x), CELLS) * points.mask.unsqueeze(-1)
        counts, sums = in_cell.sum(-3).unsqueeze(-2), (in_cell * z).sum(-3).unsqueeze(-2)
        if counts.is_cpu and counts.dim() == 4 and (counts == counts[:1]).all():
            counts = counts[:1]  # Whole grids share one factorisation.
        gram = basis.mT @ (basis * (counts / noise.unsqueeze(-1)).unsqueeze(-1))
        root = torch.linalg.cholesky_ex(gram + torch.eye(UNKNOWNS, device=z.device)).L
        covariance = torch.cholesky_inverse(root)
        pull = (basis * (sums - counts * mean).unsqueeze(-1)).sum(-2) / noise.unsqueeze(-1)
        unknowns = (covariance * pull.unsqueeze(-2)).sum(-1)
        squares = z.square().sum(-3) + (mean * (counts * mean - 2 * sums)).sum(-1)
        cost = (
            squares / noise - (pull * unknowns).sum(-1) + counts.sum(-1) * (math.tau * noise).log()
        )
        log_likelihood = -cost / 2 - root.diagonal(0, -2, -1).log().sum(-1)
        return _Posterior(self.logits.log_softmax(-1) + log_likelihood, unknowns, covariance)
