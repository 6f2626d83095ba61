"""A named group of concepts, which share a law's weights and its sample sites."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn
from torch.distributions import Distribution, Independent

from clap_pyro.errors import InputError, warn
from clap_pyro.laws.base import RandomFunction, defines, mistake
from clap_pyro.laws.gpytorch_kernel import unused_priors
from clap_pyro.laws.law import Law
from clap_pyro.laws.params import Caller
from clap_pyro.laws.points import Points
from clap_pyro.laws.sites import Tag


class LawGroup(nn.Module):
    """Hands a random function its own concepts, broadcast alike, and checks what it returns.

    This class runs a parsed law. Call :meth:`model` and :meth:`guide` in the batch plate.
    """

    columns: Tensor

    def __init__(self, function: RandomFunction, concepts: Sequence[int], name: str) -> None:
        super().__init__()
        self.function, self.name = function, name
        self.concepts = tuple(concepts)
        self._event_dim = 0
        self.register_buffer("columns", torch.tensor(self.concepts), persistent=False)
        self.call = Caller(function)
        points = _example(function, max(self.concepts) + 1)
        self.columns = self.columns.to(points.x.device)
        with self.call.discovering(), poutine.block():
            self._check(points)
        if names := unused_priors(function):
            warn(
                f"The law {type(function).__name__} ignores GPyTorch's {', '.join(names)}. For "
                "them to count, return GaussianProcess(x, kernel, noise) from a ProgramLaw."
            )

    @property
    def sampled(self) -> bool:
        """Whether the objective must avoid closed-form KLs here."""
        return self.function.estimator == "sampled"

    @property
    def is_conditional(self) -> bool:
        """Whether the law gives p(z_T | z_C). If not, the objective must bound the context too."""
        return True

    @property
    def can_learn(self) -> bool:
        """Whether training changes anything in the law."""
        has_weights = any(weight.requires_grad for weight in self.parameters())
        return has_weights or defines(self.function, "tune_priors")

    @property
    def site_names(self) -> list[str]:
        """The names that the law gives its own latent sites."""
        return []

    @property
    def has_prior(self) -> bool:
        """Whether functions can be drawn with no context."""
        return getattr(self.function, "has_prior", False)

    def shared_draw(self) -> dict[str, Tensor]:
        """A draw of any sites that all sequences share, from their posterior."""
        return {}

    def from_prior(self, empty: Points, target: Points, shared: Mapping[str, Tensor]) -> Any:
        """As :meth:`model`, for a context with no real point, and with these shared sites."""
        return self.model(empty, target, None)

    def check_trainable(self) -> None:
        """Refuse a law that an old run may hold, but that would train wrongly."""

    def model(self, context: Points, target: Points, laws: Sequence[Law] | None) -> Any:
        """f given the context, for :meth:`predict`. The targets' values are not read."""
        return self._sample(context, target.x[..., 0, :], self.held_latent(laws))

    def prior(self, context: Points, target: Points) -> Any:
        """f when training, which :meth:`observe` follows once the targets are drawn."""
        return self.model(context, target, None)

    def observe(self, latent: Any, context: Points, target: Points) -> None:
        """Score whatever ``z_target`` leaves to the law."""

    def tune_priors(self, points: Points, encoder_is_fixed: bool) -> None:
        """End a training step on these points."""

    def guide(self, points: Points, x_target: Tensor) -> None:
        self._sample(points, x_target, None)

    def guide_means(self, encoded: Tensor, context: Points, x_target: Tensor) -> Tensor:
        """The means of q(z_T): the encoder's, or this law's own if it never reads a target."""
        if self.function.reads_targets:
            return encoded
        own = self.predict(None, context, x_target).mean
        return encoded.expand(*own.shape[:-2], -1, -1).index_copy(-2, self.columns, own)

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin | None:
        points, x_target = self._select(points, x_target, points.z.shape[:-3])
        law = self.call("parse", points, x_target)
        if law is None:
            return None
        if not isinstance(law, TorchDistributionMixin):
            raise self._mistake("parse must return one of pyro.distributions, or None")
        expected = (*points.z.shape[:-3], 1, len(self.concepts))
        if law.batch_shape != expected:
            raise self._mistake(
                f"parse's batch shape is {tuple(law.batch_shape)}, not (..., batch, 1, concept) = "
                f"{expected}; declare the latent's own dims with to_event"
            )
        self._event_dim = law.event_dim
        return law

    def predict(self, latent: Any, context: Points, x_target: Tensor) -> Any:
        """The targets' distribution, whose event is one number or one concept."""
        leading = context.z.shape[:-3]
        if latent is not None:
            # An outer plate, such as Predictive's, may have reached one and not the other.
            site_dim = latent.dim() - self._event_dim
            leading = max(leading, latent.shape[: site_dim - 2], key=len)
            latent = latent.expand(*leading, *latent.shape[site_dim - 2 :])
        context, x_target = self._select(context, x_target, leading)
        targets = self.call("predict", latent, context, x_target)
        if isinstance(targets, Independent):
            targets = targets.base_dist
        if not isinstance(targets, Distribution) or len(targets.event_shape) > 1:
            raise self._mistake("predict must return a distribution of numbers or of concepts")
        expected = (*x_target.shape[:-1], context.z.shape[-1])
        if (shape := (*targets.batch_shape, *targets.event_shape)) != expected:
            raise self._mistake(
                f"predict's shape is {shape}, not (..., batch, target, concept, dim) = {expected}"
            )
        return targets

    def held_latent(self, laws: Sequence[Law] | None) -> Tensor | None:
        """The latent that these laws fix at this group's site, if they all hold one."""
        latents = [laws[concept].latent for concept in self.concepts] if laws else []
        held = [latent for latent in latents if latent is not None]
        if len(held) < len(latents) and held:
            raise InputError(
                f"Concepts {list(self.concepts)} share a family, so all of their laws must hold a "
                "latent, or none."
            )
        return torch.stack(held, 1).unsqueeze(1) if held else None

    def _sample(self, points: Points, x_target: Tensor, held: Tensor | None) -> Tensor | None:
        law = self.parse(points, x_target)
        if law is None:
            return None
        name = self.name
        plate = pyro.plate(f"{name}_concept", len(self.concepts), dim=-1)
        with plate, Tag(role="function", law=name, sampled=self.sampled):
            return pyro.sample(name, law, obs=held)

    def _check(self, points: Points) -> None:
        """Run the law once, to find its params and its mistakes."""
        if not defines(self.function, "predict"):
            raise self._mistake("write either model(x), or predict(latent, context, x_target)")
        x_target = points.x[..., 0, :]
        with poutine.trace() as tracer:
            law = self.parse(points, x_target)
            self.predict(None if law is None else law.sample(), points, x_target)
        for name in tracer.trace.stochastic_nodes:
            raise self._mistake(
                f"parse and predict cannot sample, but {name!r} is a site. Write the law as a "
                "Pyro program, in a method model(x)"
            )

    def _own(self, value: Tensor, leading: torch.Size) -> Tensor:
        if value.shape[-2] > len(self.concepts):
            value = value.index_select(-2, self.columns)
        return value.expand(*leading, -1, len(self.concepts), -1)

    def _select(
        self, points: Points, x_target: Tensor, leading: torch.Size
    ) -> tuple[Points, Tensor]:
        own = partial(self._own, leading=leading)
        return points.map(own), own(x_target.unsqueeze(-2))

    def _mistake(self, cause: str) -> InputError:
        return mistake(self.function, cause)


def _example(function: RandomFunction, concepts: int) -> Points:
    """Two sequences of seven points, on the law's device."""
    like = next((p for p in function.parameters() if p.is_floating_point()), torch.zeros(()))
    x = torch.linspace(-1, 1, 7).to(like)[:, None, None].expand(2, -1, concepts, -1)
    z = x.sin().expand(-1, -1, -1, function.spec.concept_size)
    return Points(x.expand(-1, -1, -1, function.spec.input_size), z, x[..., 0] < 2)
