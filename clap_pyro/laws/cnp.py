"""The conditional neural process."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt
from pyro.distributions import Normal
from torch import Tensor

from clap_pyro.laws.base import ParsedLaw, beside, learned_scale
from clap_pyro.laws.family import NEURAL_NEEDS, remembers_options
from clap_pyro.laws.np import EMBEDDING, SetEncoder
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.nets import StackedMLP
from clap_pyro.nets.layers import scale_weights


class CNP(ParsedLaw):
    """r = mean T_a(z, x), and z_t ~ N(μ(r, x_t), σ(r, x_t)²).

    There is no latent, so the learned σ carries all the uncertainty, and targets are drawn
    independently of each other. The options are those of :class:`NP`.
    """

    needs: ClassVar = NEURAL_NEEDS | {"episodes.repeat_share": (0.05, None)}

    @remembers_options
    def __init__(
        self,
        spec: LawSpec,
        *,
        aggregator: Sequence[PositiveInt] = (64, 64),
        aggregate_size: PositiveInt = 64,
        predictor: Sequence[PositiveInt] = (64, 64, 64),
        gain: PositiveFloat = 1.0,
    ) -> None:
        super().__init__(spec)
        self.summarise = SetEncoder(spec, aggregator, aggregate_size)
        self.predictor = StackedMLP(
            spec.concepts, [aggregate_size + EMBEDDING, *predictor, 2 * spec.concept_size]
        )
        scale_weights(self, gain)

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        features = beside(self.summarise(context), self.summarise.embed_input(x_target))
        loc, raw = self.predictor(features).chunk(2, -1)
        return Normal(loc, learned_scale(raw, self.spec.sigma_z))
