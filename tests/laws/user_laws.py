"""Laws as users write them, for the tests."""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroParam, PyroSample
from torch import nn

from clap_pyro import RandomFunction
from examples.oscillator import Oscillator as Oscillator

POSITIVE = dist.constraints.positive


class Line(RandomFunction):
    """Conjugate."""

    def model(self, x):
        start = pyro.sample("start", dist.Normal(0.0, 1.0))
        slope = pyro.sample("slope", dist.Normal(0.0, 2.0))
        pyro.deterministic("end", start + slope, event_dim=0)
        return dist.Normal(start + slope * x[..., 0], 0.3)


class LineWithEvidence(Line):
    def evidence(self, points):
        x, z, real = points.x[..., 0].mT, points.z[..., 0].mT, points.mask.mT.float()
        covariance = (1 + 4 * x[..., None] * x[..., None, :]) * real[..., None] * real[..., None, :]
        noise = (0.09 * real + (1 - real) / (2 * torch.pi)).diag_embed()
        return dist.MultivariateNormal(0 * z, covariance + noise).log_prob(z * real).unsqueeze(-2)


class GuidedLine(Line):
    def guide(self, points):
        scale = pyro.param("scale", torch.tensor(0.2), constraint=POSITIVE)
        pyro.sample("start", dist.Normal(points.average(points.z)[..., 0], scale))
        pyro.sample("slope", dist.Normal(points.average(points.z * points.x)[..., 0], scale))


class Robust(RandomFunction):
    def model(self, x):
        start = pyro.sample("start", dist.Normal(0.0, 1.0))
        slope = pyro.sample("slope", dist.Cauchy(0.0, 2.0))
        noise = pyro.sample("noise", dist.LogNormal(-2.0, 1.0))
        return dist.StudentT(3.0, start + slope * x[..., 0], noise)


class Either(RandomFunction):
    """A line or a parabola, rising or falling."""

    def model(self, x):
        odds = pyro.param("odds", torch.zeros(2))
        power = 1 + pyro.sample("form", dist.Categorical(logits=odds))
        sign = 2 * pyro.sample("rising", dist.Bernoulli(0.4)) - 1
        size = pyro.sample("size", dist.LogNormal(0.0, 1.0))
        return dist.Normal(sign * size * x[..., 0] ** power, 0.2)


class SampledEither(Either):
    infer = None

    def guide(self, points):
        level = points.average(points.z)[..., 0]
        pyro.sample("rising", dist.Bernoulli(logits=3 * level), infer=self.infer)
        pyro.sample("size", dist.LogNormal(level, 0.3))


class EnumeratedEither(SampledEither):
    infer = {"enumerate": "parallel"}  # noqa: RUF012


class Counted(RandomFunction):
    """A site with no rsample, which cannot be summed out."""

    def model(self, x):
        return dist.Normal(0.1 * pyro.sample("count", dist.Poisson(2.0)) + 0 * x[..., 0], 0.5)

    def guide(self, points):
        rate = pyro.param("rate", torch.tensor(1.5), constraint=POSITIVE)
        pyro.sample("count", dist.Poisson(rate * points.average(points.z)[..., 0].exp()))


class Waves(RandomFunction):
    """A plate of its own, and a mixture for the values."""

    def model(self, x):
        with pyro.plate("wave", 3):
            weights = pyro.sample("weight", dist.Normal(0.0, 1.0))
        loc = sum(w * (k * x[..., 0]).cos() for k, w in enumerate(weights.split(1, -2)))
        parts = dist.Normal(loc.unsqueeze(-1), torch.tensor([0.2, 1.0]))
        odds = torch.tensor([0.9, 0.1]).expand(parts.batch_shape)
        return dist.MixtureSameFamily(dist.Categorical(odds), parts)


class Module(RandomFunction, PyroModule):
    def __init__(self, spec):
        super().__init__(spec)
        self.level = PyroSample(dist.Normal(0.0, 1.0))
        self.noise = PyroParam(torch.tensor(0.3), POSITIVE)
        self.shape = nn.Linear(spec.input_size, 1)

    def model(self, x):
        return dist.Normal(self.level + self.level * self.shape(x)[..., 0], self.noise)


class Blend(RandomFunction):
    """Whole concepts, and a relaxed categorical."""

    whole_concepts = True

    def model(self, x):
        level = pyro.sample(
            "level", dist.Normal(torch.zeros(self.spec.concept_size), 1).to_event(1)
        )
        relaxed = dist.RelaxedOneHotCategorical(torch.tensor(2.0), torch.ones(2))
        share = pyro.sample("share", relaxed)
        return dist.Normal(level + share[..., :1] * x[..., :1], 0.3).to_event(1)


class ShortForm(RandomFunction):
    """A discrete latent, a pyro.param and Student-t targets, in parse and predict."""

    def parse(self, points, x_target):
        return dist.Bernoulli(logits=points.average(points.z)).to_event(1)

    def predict(self, latent, context, x_target):
        gain = pyro.param("gain", torch.ones(self.spec.concepts, 1))
        return dist.StudentT(4.0, gain * latent + 0 * x_target[..., :1], 0.5)


class Relaxed(ShortForm):
    def parse(self, points, x_target):
        level = points.average(points.z)[..., :1]
        logits = torch.cat([level, -level], -1)
        return dist.RelaxedOneHotCategorical(torch.tensor(2.0), logits=logits)

    def predict(self, latent, context, x_target):
        loc = latent[..., :1] + 0 * x_target[..., :1]
        return dist.Normal(loc.expand(*loc.shape[:-1], self.spec.concept_size), 0.5)
