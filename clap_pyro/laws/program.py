"""Running a law that is a Pyro program, as one part of CLAP's model and guide."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions.torch_distribution import TorchDistributionMixin
from pyro.ops.provenance import detach_provenance
from torch import Tensor
from torch.distributions import Distribution

from clap_pyro.errors import warn
from clap_pyro.laws.base import JointLaw, ProgramLaw, defines
from clap_pyro.laws.default_guide import DefaultGuide
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.joint import Joint, Program, Unseen
from clap_pyro.laws.law import Law
from clap_pyro.laws.points import Points
from clap_pyro.laws.process import Correlated
from clap_pyro.laws.sites import Scope, Tag, conditions
from clap_pyro.laws.structure import couples_concepts, structure_of
from clap_pyro.laws.values import Values

_MOST_PROCESS_POINTS = 512
_COUPLES = (
    "one concept's values depend on another's sites, but each concept is inferred alone, so its "
    "posterior would be wrong. Subclass JointLaw"
)


class _Drawn(NamedTuple):
    """A draw of the function: its values at the targets, and the plate that its sites are in."""

    values: Values
    plate: pyro.plate


class ProgramGroup(LawGroup):
    """The program sees context and targets as one set of points."""

    @property
    def sampled(self) -> bool:
        return True

    @property
    def is_conditional(self) -> bool:
        return defines(self.function, "evidence") or defines(self.function, "log_predictive")

    @property
    def site_names(self) -> list[str]:
        return list(self.structure.event_dims)

    @property
    def is_joint(self) -> bool:
        return isinstance(self.function, JointLaw)

    @property
    def plate_size(self) -> int:
        """How many sets of sites a sequence has."""
        spec = self.function.spec
        return (
            1 if self.is_joint else spec.concepts if self.function.whole_concepts else spec.numbers
        )

    @property
    def has_prior(self) -> bool:
        return True

    def from_prior(self, empty: Points, target: Points, shared: Mapping[str, Tensor]) -> _Drawn:
        return self.given(empty, target, shared, self.plate())

    def check_trainable(self) -> None:
        if self._couples:
            raise self._mistake(_COUPLES)

    def model(self, context: Points, target: Points, laws: Sequence[Law] | None) -> _Drawn:
        """Each site takes its value from the context's posterior, unless a handler gives one."""
        points = self.for_inference(context, target)
        plate = self.plate()
        with plate:
            values = self.posterior(self.own_points(points))
        return self.given(context, target, values, plate)

    def for_inference(self, context: Points, target: Points) -> Points:
        """The context and, where a site has a value for each point, the targets under a mask."""
        if self.structure.in_plates or self.function.latent_at_targets:
            return context.join(replace(target, mask=torch.zeros_like(target.mask)))
        return context

    def given(
        self,
        context: Points,
        target: Points,
        values: Mapping[str, Tensor],
        plate: pyro.plate,
    ) -> _Drawn:
        """The function whose sites have these values."""
        context, target = self.own_points(context), self.own_points(target)
        x = context.join(target).x
        with plate, Scope(self.name, values):
            fn = self._sampled(x)
        if isinstance(fn, Correlated):
            fn = fn.given(context, target, partial(self.under, values, x))
        return _Drawn(self._values(fn, context, target, fn.batch_shape[:-2], True), plate)

    def prior(self, context: Points, target: Points) -> _Drawn:
        context, target, plate = self.own_points(context), self.own_points(target), self.plate()
        points = context.join(target)
        if self.is_conditional:  # Its sites are integrated out, so this only stands in for draws.
            fn: Distribution = dist.Normal(points.z, self.function.spec.sigma_z).to_event(1)
        else:
            with plate, Scope(self.name, sum_out=True):
                fn = self._sampled(points.x)
        return _Drawn(self._values(fn, context, target, points.z.shape[:-3], False), plate)

    def observe(self, latent: _Drawn, context: Points, target: Points) -> None:
        """Score p(z_T | z_C) where the law can give it, and otherwise p(z_C, z_T | f)."""
        context, target = self.own_points(context), self.own_points(target)
        with latent.plate, Tag(role="target", law=self.name):
            if self.is_conditional:
                pyro.factor(f"{self.name}_evidence", self.log_predictive(context, target))
                return
            points = context.join(target)
            fn, mask = latent.values.fn, poutine.mask(mask=points.mask)  # type: ignore[call-overload]
            fn = fn.observing(points) if isinstance(fn, Correlated) else fn
            z = points.z if fn.event_shape else points.z.squeeze(-1)
            with pyro.plate(f"{self.name}_point", points.mask.shape[-2], dim=-2):
                if self.is_joint:  # The plate has one entry, which all the concepts' terms go to.
                    terms = fn.log_prob(z).where(points.mask, 0)
                    pyro.factor(f"{self.name}_values", terms.sum(-1, keepdim=True))
                    return
                with mask:
                    pyro.sample(f"{self.name}_values", fn, obs=z)  # type: ignore[arg-type]

    def log_predictive(self, context: Points, target: Points) -> Tensor:
        if isinstance(self.function, ProgramLaw) or defines(self.function, "log_predictive"):
            return self.call("log_predictive", context, target, **self.constants(target.z))
        return self.call("evidence", context.join(target)) - self.call("evidence", context)

    def constants(self, like: Tensor) -> Mapping[str, Tensor]:
        """Any that all sequences share, at the middle of their posterior."""
        return {}

    def tune_priors(self, points: Points, encoder_is_fixed: bool) -> None:
        if defines(self.function, "tune_priors"):
            self.call("tune_priors", self.own_points(points), encoder_is_fixed)

    def guide(self, points: Points, x_target: Tensor) -> None:
        if not self.is_conditional:
            self.check_trainable()
            with self.plate(), Scope(self.name):
                self._guide(self.own_points(points), False, {})

    def parse(self, points: Points, x_target: Tensor) -> None:
        """A program has no one latent, so its :class:`Law` holds points alone."""

    def predict(self, latent: _Drawn, context: Points, x_target: Tensor) -> Values:
        return latent.values

    def plate(self) -> pyro.plate:
        return pyro.plate(f"{self.name}_concept", self.plate_size, dim=-1)

    def own_points(self, points: Points) -> Points:
        """The group's points as the program sees them: by number, or by whole concept."""
        points, _ = self._select(points, points.x[..., 0, :], points.z.shape[:-3])
        size = self.function.spec.concept_size
        if self.function.whole_concepts or size == 1:
            return points
        x, mask = points.x.repeat_interleave(size, -2), points.mask.repeat_interleave(size, -1)
        deviation = None if points.deviation is None else points.deviation.flatten(-2)[..., None]
        return Points(x, points.z.flatten(-2).unsqueeze(-1), mask, deviation)

    def program(self, x: Tensor, shared: Mapping[str, Tensor] | None = None) -> Distribution:
        """The law's ``model``, with its result checked and broadcast to the points."""
        with nullcontext() if x.is_cpu else x.device:  # So that Normal(0.0, 1.0) is made there.
            fn = self.call("model", x, **shared or {})
        event = (self.function.spec.concept_size,) if self.function.whole_concepts else ()
        if not isinstance(fn, TorchDistributionMixin):
            raise self._mistake("model must return one of pyro.distributions, of its values at x")
        ends = zip(fn.batch_shape[::-1], x.shape[-2:-5:-1], strict=False)
        if fn.event_shape != event or any(size not in (1, wanted) for size, wanted in ends):
            raise self._mistake(
                f"model's result has batch shape {tuple(fn.batch_shape)} and event shape "
                f"{tuple(fn.event_shape)}. It needs (..., batch, point, concept) = "
                f"{tuple(x.shape[:-1])} and {event}: x[..., 0] is the first input, and "
                "whole_concepts = True makes the event a concept. For values that are joint over "
                "the points, return a GaussianProcess"
            )
        if fn.batch_shape[-(x.dim() - 1) :] == x.shape[:-1]:
            return fn
        return fn.expand(torch.broadcast_shapes(fn.batch_shape, x.shape[:-1]))

    def joint(
        self,
        points: Points,
        given: Mapping[str, Tensor] | None = None,
        draws: int = 1,
        program: Program | None = None,
    ) -> Joint:
        """The density of the sites that are not ``given``, at the group's own points."""
        structure = self.structure
        if structure.is_process and (count := points.mask.shape[-2]) > _MOST_PROCESS_POINTS:
            raise self._mistake(
                f"an exact process takes at most {_MOST_PROCESS_POINTS} points, not {count}. Trim "
                "or thin the sequence"
            )
        is_costly = (structure.is_process or self._unfolds) and not structure.in_plates
        how = self.is_joint, self._unfolds, is_costly
        return Joint(program or self.program, self.joint_points(points), given, draws, *how)

    def joint_points(self, points: Points) -> Points:
        """Without their gradients, and in the precision that the search needs."""
        dtype = torch.float64 if self._unfolds else points.z.dtype
        plain = points.map(lambda value: detach_provenance(value).detach())
        return plain.map(lambda value: value.to(dtype) if value.is_floating_point() else value)

    def _sampled(self, x: Tensor) -> Distribution:
        """The program, as the model runs it."""
        return self.program(x)

    def with_every_site(self, x: Tensor) -> Distribution:
        """The program, with any shared sites among each sequence's own."""
        return self.program(x)

    def under(self, values: Mapping[str, Tensor], x: Tensor) -> Distribution:
        """The program, with these values at its sites, and hidden from every handler."""
        with Unseen(lambda site: (values[site["name"]], 0.0)):
            return self.with_every_site(x)

    def _site_ranks(self) -> dict[str, int]:
        return self.structure.event_dims

    def _guide(self, points: Points, predicting: bool, held: Mapping[str, Tensor]) -> None:
        """:param held: sites on whose values the others are to be conditioned."""
        law = self.function
        adapts = held and hasattr(law, "conditioned")
        if not defines(law, "guide") or (held and not adapts and self.structure.is_searchable):
            self._default_guide(partial(self.joint, points, held), predicting)
            return
        if held and not adapts:
            warn(str(self._mistake("only its own guide can serve it, so a condition acts as `do`")))
        device = nullcontext() if points.x.is_cpu else points.x.device
        with law.conditioned(held) if adapts else nullcontext(), device:  # type: ignore[operator]
            self.call("guide", points)

    def posterior(self, points: Points) -> dict[str, Tensor]:
        """A draw of the guide's sites, then of the discrete ones from their exact posterior.

        It is given any sites that an enclosing ``poutine.condition`` observes.
        """
        if self._couples:
            warn(str(self._mistake(_COUPLES)))
        ranks = self._site_ranks()

        def spread(values: Mapping[str, Tensor]) -> Points:
            shapes = [v.shape[: v.dim() - ranks[k]][:-2] for k, v in values.items() if k in ranks]
            return points.expand(torch.broadcast_shapes(points.z.shape[:-3], *shapes))

        held = {k: v.to(points.z.device) for k, v in conditions(self.name).items() if k in ranks}
        for name in self.structure.per_concept & held.keys():
            held[name] = held[name] + held[name].new_zeros(self.function.spec.numbers)
        if held and held.keys() == ranks.keys():
            return held
        with Scope(f"{self.name}/guide", held) as scope:
            self._guide(spread(held), True, held)
            values = scope.drawn | held
            if self.structure.discrete <= values.keys():
                return values
            joint = self.joint(spread(values), values, program=self.with_every_site)
            u = joint.draws[0]
            posterior = dist.Categorical(logits=joint.each_choice(u).unsqueeze(-3))
            choice = pyro.sample("_choice", posterior, infer={"is_auxiliary": True})
            drawn = joint.run(u, choice.squeeze(-2))[1].values
            return values | {site: drawn[site] for site in joint.strides}

    def _values(
        self, fn: Distribution, context: Points, target: Points, leading: Any, scored: bool
    ) -> Values:
        shape = (*leading, target.z.shape[-3], len(self.concepts), self.function.spec.concept_size)
        return Values(fn, shape, context.z, scored)

    def _check(self, points: Points) -> None:
        self._default_guide, points = DefaultGuide(), self.own_points(points)
        self._unfolds = isinstance(self.function, JointLaw) and self.function.unfolds
        with pyro.plate("batch", len(points.z), dim=-3), self.plate():
            self.structure = structure_of(self.call, self.program, points)
            may_couple = self.plate_size > 1 and not self.is_conditional
            self._couples = may_couple and couples_concepts(self.with_every_site, points)
