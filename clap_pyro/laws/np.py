"""The neural process of CLAP-NP (the paper's Eq. 1 and section 4.3)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn

from clap_pyro.laws.base import ParsedLaw, beside, latent_normal
from clap_pyro.laws.family import NEURAL_NEEDS, remembers_options
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.nets import StackedMLP
from clap_pyro.nets.layers import scale_weights

EMBEDDING = 16


class SetEncoder(nn.Module):
    """The mean over points of T_a(T_c(z), T_i(x))."""

    def __init__(self, spec: LawSpec, hidden: Sequence[int], size: int) -> None:
        super().__init__()
        self.embed_concept = StackedMLP(spec.concepts, [spec.concept_size, 32, EMBEDDING])
        self.embed_input = StackedMLP(spec.concepts, [spec.input_size, 32, EMBEDDING])
        self.aggregator = StackedMLP(spec.concepts, [2 * EMBEDDING, *hidden, size])

    def forward(self, points: Points) -> Tensor:
        pairs = torch.cat([self.embed_concept(points.z), self.embed_input(points.x)], -1)
        return points.average(self.aggregator(pairs))


class NP(ParsedLaw):
    """g ~ N(T_f(mean T_a(z, x))), and z_t ~ N(T_p(g, x_t), σ_z²).

    :param aggregator: the hidden sizes of T_a.
    :param aggregate_size: d_a.
    :param parser: the hidden sizes of T_f.
    :param latent_size: d_g.
    :param predictor: the hidden sizes of T_p.
    :param gain: multiplies the first weights. At 1, PyTorch's usual scale, a point's effect fades
        through the many layers, and the law is slow to start reading its context.
    """

    # It predicts with the fixed deviation sigma_z. If that is small, or weighs much, its errors
    # cost so much that the concepts are switched off.
    needs: ClassVar = NEURAL_NEEDS | {
        "model.sigma_z": (0.03, None),
        "objective.beta_target": (None, 1),
        "objective.beta_function": (None, 1),
        "episodes.between_share": (None, 0),
    }

    @remembers_options
    def __init__(
        self,
        spec: LawSpec,
        *,
        aggregator: Sequence[PositiveInt] = (64, 64),
        aggregate_size: PositiveInt = 64,
        parser: Sequence[PositiveInt] = (64,),
        latent_size: PositiveInt = 16,
        predictor: Sequence[PositiveInt] = (64, 64),
        gain: PositiveFloat = 1.0,
    ) -> None:
        super().__init__(spec)
        self.summarise = SetEncoder(spec, aggregator, aggregate_size)
        self.parser = StackedMLP(spec.concepts, [aggregate_size, *parser, 2 * latent_size])
        self.predictor = StackedMLP(
            spec.concepts, [latent_size + EMBEDDING, *predictor, spec.concept_size]
        )
        scale_weights(self, gain)

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin:
        return latent_normal(self.parser(self.summarise(points)))

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        assert latent is not None
        loc = self.predictor(beside(latent, self.summarise.embed_input(x_target)))
        return Normal(loc, torch.full_like(loc, self.spec.sigma_z))
