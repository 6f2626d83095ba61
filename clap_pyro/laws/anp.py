"""The attentive neural process."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.errors import InputError
from clap_pyro.laws.base import ParsedLaw, beside, latent_normal, learned_scale
from clap_pyro.laws.family import NEURAL_NEEDS, remembers_options
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.nets import StackedLinear, StackedMLP


class _Attention(nn.Module):
    """One transformer layer for each concept, on ``(concept, sequence, point, width)``."""

    def __init__(self, concepts: int, input_size: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = StackedLinear(concepts, width, width)
        self.key_value = StackedLinear(concepts, width, 2 * width)
        self.merge = StackedLinear(concepts, width, width)
        self.feed_forward = StackedMLP(concepts, [width, 2 * width, width])
        # Heads start out local, each leaning its own way.
        lean = torch.randn(concepts, 1, heads, input_size) / 2
        reach = -torch.linspace(1, 0.3, heads)[:, None].expand_as(lean)
        self.locality = nn.Parameter(torch.cat([lean * reach, reach, 0 * lean], -1))

    def forward(self, tokens: Tensor, sources: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Update ``tokens`` from ``sources``; also return the attention weights.

        :param pairs: ``(concept, sequence, feature, token, source)``. The last feature is added
            to the scores as it is.
        """
        query = self._split(self.query.concept_first(tokens))
        key, value = map(self._split, self.key_value.concept_first(sources).chunk(2, -1))
        bias = F.pad(self.locality, (0, 1), value=1.0) @ pairs.flatten(-2)
        scores = torch.add(
            bias.unflatten(-1, pairs.shape[-2:]), query @ key.mT, alpha=query.shape[-1] ** -0.5
        )
        weights = scores.softmax(-1)
        tokens = tokens + self.merge.concept_first((weights @ value).transpose(2, 3).flatten(3))
        return tokens + self.feed_forward.concept_first(tokens), weights

    def _split(self, value: Tensor) -> Tensor:
        return value.unflatten(-1, (self.heads, -1)).transpose(2, 3)


def _concept_first(value: Tensor) -> Tensor:
    """``(..., batch, point, concept, size)`` to ``(concept, sequence, point, size)``."""
    return value.movedim(-2, 0).flatten(1, -3)


class ANP(ParsedLaw):
    """z_t ~ N(μ(r_t, g), σ(r_t, g)²), from a deterministic path r_t and a latent path g.

    Context points attend to each other, and each target to the context, through shared layers
    whose attention is biased by the inputs' differences. The mean adds a gated sum of the values
    that the last layer's heads attend to, so copying and interpolating are easy to learn exactly.
    g is parsed from the mean over points, as in :class:`NP`.
    """

    needs: ClassVar = NEURAL_NEEDS | {"episodes.repeat_share": (0.05, None)}

    @remembers_options
    def __init__(
        self,
        spec: LawSpec,
        *,
        width: PositiveInt = 32,
        layers: PositiveInt = 2,
        heads: PositiveInt = 4,
        latent_size: PositiveInt = 4,
    ) -> None:
        super().__init__(spec)
        if width % heads:
            raise InputError(f"The ANP's width, {width}, must be a multiple of its {heads} heads.")
        concepts, point_size = spec.concepts, spec.input_size + spec.concept_size
        self.heads = heads
        self.summarise = StackedMLP(concepts, [point_size, 32, 16])
        self.parser = StackedMLP(concepts, [16, 32, 2 * latent_size])
        self.embed = StackedMLP(concepts, [point_size + 1, width, width])
        self.layers = nn.ModuleList(
            _Attention(concepts, spec.input_size, width, heads) for _ in range(layers)
        )
        self.predictor = StackedMLP(
            concepts, [latent_size + width, 2 * width, (2 + heads) * spec.concept_size]
        )

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin:
        summary = points.average(self.summarise(torch.cat([points.x, points.z], -1)))
        return latent_normal(self.parser(summary))

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        assert latent is not None
        tokens, attended = self._attend(context, _concept_first(x_target))
        outputs = self.predictor.concept_first(beside(_concept_first(latent), tokens))
        outputs = outputs.unflatten(-1, (2 + self.heads, -1))
        shift, raw, gates = outputs[..., 0, :], outputs[..., 1, :], outputs[..., 2:, :]
        loc = shift + ((gates + 1 / self.heads) * attended).sum(-2)
        shape = (*x_target.shape[:-1], -1)
        scale = learned_scale(raw, self.spec.sigma_z)
        return Normal(loc.movedim(0, -2).reshape(shape), scale.movedim(0, -2).reshape(shape))

    def _attend(self, context: Points, x_target: Tensor) -> tuple[Tensor, Tensor]:
        """The targets' final tokens, and the value that each head of the last layer reads."""
        # A blank first point gives attention somewhere to go when the context is empty.
        x, z, known = (
            F.pad(_concept_first(value), (0, 0, 1, 0))
            for value in (context.x, context.z, context.mask.unsqueeze(-1).to(context.z.dtype))
        )
        count = x.shape[2]
        x_all = torch.cat([x, x_target], 2)
        values = F.pad(torch.cat([z, known], -1), (0, 0, 0, x_target.shape[2]))
        tokens = self.embed.concept_first(torch.cat([x_all, values], -1))

        gaps = 8 * (x_all.mT.unsqueeze(-1) - x.mT.unsqueeze(-2))
        gaps[..., 0] = 0
        barred = (known - 1).mT.unsqueeze(-2) * 1e9
        barred[..., 0] = -3
        barred = barred.expand(-1, -1, -1, x_all.shape[2], -1)
        pairs = torch.cat([gaps, gaps.abs(), gaps.square() / 4, barred], 2)
        for layer in list(self.layers)[:-1]:
            tokens, _ = layer(tokens, tokens[:, :, :count], pairs)
        tokens, weights = self.layers[-1](
            tokens[:, :, count:], tokens[:, :, :count], pairs[..., count:, :]
        )
        attended = weights.transpose(2, 3).flatten(2, 3) @ z
        return tokens, attended.unflatten(2, (-1, self.heads))
