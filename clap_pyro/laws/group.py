"""The concepts that share a family, and so share one sample site."""

from collections.abc import Sequence

import torch
from pyro.distributions import Independent, Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.laws.base import Points, RandomFunction
from clap_pyro.laws.law import Law


class LawGroup(nn.Module):
    """Hands a random function its own concepts, broadcast alike, and checks what it returns."""

    columns: Tensor

    def __init__(self, function: RandomFunction, concepts: Sequence[int]) -> None:
        super().__init__()
        self.function = function
        self.concepts = tuple(concepts)
        self._event_dim = 0
        self.register_buffer("columns", torch.tensor(self.concepts), persistent=False)

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin | None:
        points, x_target = self._select(points, x_target, points.z.shape[:-3])
        law = self.function.parse(points, x_target)
        if law is None:
            return None
        if not isinstance(law, TorchDistributionMixin):
            raise self._mistake("parse must return one of pyro.distributions, or None")
        if not law.has_rsample:
            raise self._mistake("parse's distribution has no rsample, so gradients would be biased")
        expected = (*points.z.shape[:-3], 1, len(self.concepts))
        if law.batch_shape != expected:
            raise self._mistake(
                f"parse's batch shape is {tuple(law.batch_shape)}, not (..., batch, 1, concept) = "
                f"{expected}; declare the latent's own dims with to_event"
            )
        self._event_dim = law.event_dim
        return law

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        leading = context.z.shape[:-3]
        if latent is not None:
            # An outer plate, such as Predictive's, may have reached one and not the other.
            site_dim = latent.dim() - self._event_dim
            leading = max(leading, latent.shape[: site_dim - 2], key=len)
            latent = latent.expand(*leading, *latent.shape[site_dim - 2 :])
        context, x_target = self._select(context, x_target, leading)
        targets = self.function.predict(latent, context, x_target)
        if isinstance(targets, Independent):
            targets = targets.base_dist
        if not isinstance(targets, torch.distributions.Normal):
            raise self._mistake("predict must return a Normal")
        expected = (*x_target.shape[:-1], context.z.shape[-1])
        if targets.batch_shape != expected:
            raise self._mistake(
                f"predict's shape is {tuple(targets.batch_shape)}, not "
                f"(..., batch, target, concept, dim) = {expected}"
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

    def _select(
        self, points: Points, x_target: Tensor, leading: torch.Size
    ) -> tuple[Points, Tensor]:
        def own(value: Tensor) -> Tensor:
            if value.shape[-2] > len(self.concepts):
                value = value.index_select(-2, self.columns)
            return value.expand(*leading, -1, len(self.concepts), -1)

        mask = own(points.mask.unsqueeze(-1)).squeeze(-1)
        return Points(own(points.x), own(points.z), mask), own(x_target.unsqueeze(-2))

    def _mistake(self, cause: str) -> InputError:
        return InputError(f"The law {type(self.function).__name__}: {cause}.")
