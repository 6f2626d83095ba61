"""The law of a concept that takes the same course in every sequence."""

from pydantic import PositiveFloat
from pyro.distributions import Normal
from torch import Tensor, nn

from clap_pyro.laws.base import LawSpec, Points, RandomFunction
from clap_pyro.nets.layers import StackedLinear, with_waves

_WAVES = 4


class Course(RandomFunction):
    """z = m(x), with one smooth m learnt for all sequences, as when a camera repeats its path.

    It is the counterpart of :class:`Still`: the input alone sets the value, and no frame is read.

    :param reach: about how far the values range at first.
    """

    reads_targets = False
    context_points = 2**20

    def __init__(self, spec: LawSpec, *, reach: PositiveFloat = 1.0) -> None:
        super().__init__(spec)
        features = spec.input_size * (1 + 2 * _WAVES)
        self.curve = StackedLinear(spec.concepts, features, spec.concept_size)
        nn.init.normal_(self.curve.weight, std=reach * features**-0.5)

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        mean = self.curve(with_waves(x_target, _WAVES))
        return Normal(mean, mean.new_full((), self.spec.sigma_z))
