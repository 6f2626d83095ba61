"""The law of a concept that takes the same course in every sequence."""

from pyro.distributions import Normal
from torch import Tensor, nn

from clap_pyro.laws.base import ParsedLaw
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.nets.layers import StackedLinear, with_waves

_WAVES = 4


class Course(ParsedLaw):
    """z = m(x), with one smooth m learnt for all sequences, as when a camera repeats its path.

    It is the counterpart of :class:`Still`: the input alone sets the value, and no frame is read.
    """

    reads_targets = False
    has_prior = True
    context_points = 2**20

    def __init__(self, spec: LawSpec) -> None:
        super().__init__(spec)
        features = spec.input_size * (1 + 2 * _WAVES)
        self.curve = StackedLinear(spec.concepts, features, spec.concept_size)
        nn.init.normal_(self.curve.weight, std=2 * features**-0.5)

    def at(self, x: Tensor) -> Tensor:
        """``(..., input)`` to ``(..., concept, dim)``."""
        features = with_waves(x, _WAVES).unsqueeze(-2)
        return self.curve(features.expand(*x.shape[:-1], self.spec.concepts, -1))

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        mean = self.at(x_target[..., 0, :])
        return Normal(mean, mean.new_full((), self.spec.sigma_z))
