"""A law with some points, and the ways in which the contract runs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyro
import torch
from torch import Tensor

from clap_pyro.conditional import UseMeans
from clap_pyro.elbo import ClapELBO
from clap_pyro.laws import Points, RandomFunction
from clap_pyro.laws.base import defines
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.shared_group import law_group
from clap_pyro.laws.values import centre, marginals, side_by_side

BATCH, POINTS, TARGETS = 4, 6, 5


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


@dataclass(frozen=True)
class Case:
    make: Callable[[], LawGroup]
    group: LawGroup
    points: Points
    x_target: Tensor

    @classmethod
    def of(cls, make_law: Callable[[], RandomFunction]) -> "Case":
        def make() -> LawGroup:
            law = make_law()
            return law_group(law, range(law.spec.concepts)).eval()

        group = make()
        spec, shape = group.function.spec, (BATCH, POINTS, len(group.concepts))
        with torch.no_grad():  # Weights that start at zero could hide a fault.
            for parameter in group.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))
        x = 2 * torch.rand(BATCH, POINTS + TARGETS, spec.concepts, spec.input_size) - 1
        z, mask = torch.randn(*shape, spec.concept_size), torch.ones(shape, dtype=torch.bool)
        return cls(make, group, Points(x[:, :POINTS], z, mask), x[:, POINTS:, 0])

    @property
    def law(self) -> RandomFunction:
        return self.group.function

    @property
    def target(self) -> Points:
        """The targets, with values that depend on their inputs alone."""
        spec = self.law.spec
        x = self.x_target.unsqueeze(-2).expand(*self.x_target.shape[:-1], spec.concepts, -1)
        z = x[..., :1].sin().expand(*x.shape[:-1], spec.concept_size)
        return Points(x, z, torch.ones(x.shape[:-1], dtype=torch.bool))

    def with_points(self, change: Callable[[Tensor], Tensor]) -> "Case":
        return replace(self, points=self.points.map(change))

    def with_mask(self, mask: Tensor) -> "Case":
        return replace(self, points=replace(self.points, mask=mask))

    def run(self) -> Tensor:
        """The targets' centres and log densities, and what the law makes of the points.

        The result is ``(..., batch, target, concept, feature)``.
        """
        with self._batch(), UseMeans():
            if isinstance(self.group, ProgramGroup):
                latent, summary = self._run_program(self.group)
            else:
                parsed = self.group.parse(self.points, self.x_target)
                latent = None if parsed is None else centre(parsed)
                summary = torch.zeros(()) if parsed is None else parsed.log_prob(latent)
        targets = self._targets(latent)
        density = marginals(targets).log_prob(self.target.z).unsqueeze(-1)
        summary = summary.to(density).unsqueeze(-1).expand_as(density)
        result = torch.cat([targets.mean, density, summary], -1)
        require(bool(result.isfinite().all()), "the result is not finite")
        return result

    def draws(self, count: int) -> Tensor:
        """Predictions as the model makes them, ``(draw, batch, target, concept, dim)``."""
        with torch.no_grad(), pyro.plate("draw", count, dim=-4), self._batch():
            targets = self._targets(self.group.model(self.points, self.target, None))
        return targets.expand((count, *self.target.mask.shape)).sample()

    def loss(self) -> Tensor:
        """The law's share of the objective."""
        group, context, target = self.group, self.points, self.target

        def model() -> None:
            with self._batch():
                latent = group.prior(context, target)
                pyro.factor("z_target", self._targets(latent).log_prob(target.z).sum((1, 2), True))
                group.observe(latent, context, target)

        def guide() -> None:
            with self._batch():
                group.guide(context.join(target), self.x_target)

        return ClapELBO(closed_form=False).differentiable_loss(model, guide)

    def _batch(self) -> pyro.plate:
        return pyro.plate("batch", self.points.z.shape[-4], dim=-3)

    def _targets(self, latent: Any) -> Any:
        part = self.group.predict(latent, self.points, self.x_target)
        return side_by_side([part], self.group.columns)

    def _run_program(self, group: ProgramGroup) -> tuple[Any, Tensor]:
        points = group.own_points(self.points)
        summary = torch.zeros_like(points.z[..., :1, :, 0])
        if defines(self.law, "guide"):
            latent = group.model(self.points, self.target, None)
        else:
            # Our search is not the law's to answer for, and rounding may sway it between modes.
            with group.plate():
                own = group.own_points(self.points.join(self.target))
                joint = group.joint(own, program=group.with_every_site)
                u = torch.zeros_like(joint.draws[0])
                for number, slot in enumerate(joint.slots.values()):
                    u[..., slot.at] = 0.3 + 0.1 * (number % 5)
                choice = torch.full(u.shape[:-1], joint.choices - 1)
                values = joint.run(u, choice)[1].values
                for name, rank in getattr(group, "shared_sites", {}).items():
                    values[name] = values[name].flatten(0, -2 - rank)[0]
            latent = group.given(self.points, self.target, values, group.plate())
            count, fn = points.mask.shape[-2], latent.values.fn
            density = fn.log_prob(joint.observed(fn).to(points.z))[..., :count, :]
            summary = torch.where(points.mask, density, 0).sum(-2, keepdim=True)
        if defines(self.law, "evidence"):
            with group.plate():
                summary = summary + group.call("evidence", points)
        return latent, summary.unflatten(-1, (len(group.concepts), -1)).sum(-1)
