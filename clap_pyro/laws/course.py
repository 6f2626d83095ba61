"""Laws of concepts whose courses are constants that all sequences share."""

import pyro
import torch
from pydantic import PositiveInt
from pyro.distributions import Categorical, Normal
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F

from clap_pyro.laws.base import JointLaw, ParsedLaw
from clap_pyro.laws.kernels import Positive
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.nets.layers import StackedLinear, with_waves

WAVES = 4


class Course(ParsedLaw):
    """z = m(x), with one smooth m learnt for all sequences, as when a camera repeats its path.

    It is the counterpart of :class:`Still`: the input alone sets the value, and no frame is read.
    """

    reads_targets = False
    has_prior = True
    context_points = 2**20

    def __init__(self, spec: LawSpec) -> None:
        super().__init__(spec)
        features = spec.input_size * (1 + 2 * WAVES)
        self.curve = StackedLinear(spec.concepts, features, spec.concept_size)
        nn.init.normal_(self.curve.weight, std=2 * features**-0.5)

    def at(self, x: Tensor) -> Tensor:
        """``(..., input)`` to ``(..., concept, dim)``."""
        features = with_waves(x, WAVES).unsqueeze(-2)
        return self.curve(features.expand(*x.shape[:-1], self.spec.concepts, -1))

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        mean = self.at(x_target[..., 0, :])
        return Normal(mean, mean.new_full((), self.spec.sigma_z))


class Courses(JointLaw):
    """Each sequence takes one of a few courses that all share, as a figure does one of its actions.

    course ~ Categorical, and z ~ N(m_course(x), σ_z² + s²). The curves m and s are learnt.

    :param count: the number of courses.
    :param waves: the most half periods that a curve has over the inputs' range.
    """

    context_points = 2**20

    def __init__(
        self, spec: LawSpec, *, count: PositiveInt = 4, waves: PositiveInt = WAVES
    ) -> None:
        super().__init__(spec)
        self.waves, features = waves, 1 + spec.input_size * (1 + 2 * waves)
        self.curves = nn.Parameter(0.1 * torch.randn(features, spec.numbers, count))
        self.logits = nn.Parameter(torch.zeros(count))
        self.noise = Positive(0.1, spec.numbers)

    def model(self, x: Tensor) -> Distribution:
        course = pyro.sample("course", Categorical(logits=self.logits))
        chosen = F.one_hot(course, len(self.logits))
        return Normal((self._means(x) * chosen).sum(-1), self._deviation())

    def guide(self, points: Points) -> None:
        pyro.sample("course", Categorical(logits=self._log_joint(points)))

    def evidence(self, points: Points) -> Tensor:
        return self._log_joint(points).logsumexp(-1)

    def _means(self, x: Tensor) -> Tensor:
        return torch.einsum("...af,fak->...ak", course_features(x, self.waves), self.curves)

    def _deviation(self) -> Tensor:
        return (self.spec.sigma_z**2 + self.noise().square()).sqrt().to(self.curves)

    def _log_joint(self, points: Points) -> Tensor:
        """``(..., batch, 1, 1, course)``."""
        scale = self._deviation().unsqueeze(-1)
        scale = scale if points.deviation is None else scale.hypot(points.deviation)
        each = Normal(self._means(points.x), scale).log_prob(points.z) * points.mask.unsqueeze(-1)
        return each.sum((-3, -2), keepdim=True) + self.logits.log_softmax(0)


def course_features(x: Tensor, waves: int) -> Tensor:
    return F.pad(with_waves(x, waves), (0, 1), value=1.0)
