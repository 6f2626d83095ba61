"""A damped oscillator, as a Pyro program with priors in seconds and no guide of its own."""

import math

import pyro
import pyro.distributions as dist
import torch

from clap_pyro import ProgramLaw


class Oscillator(ProgramLaw):
    def model(self, x):
        seconds = self.spec.user_inputs(x)[..., 0]
        period = pyro.sample("period", dist.LogNormal(math.log(2.0), 0.5))
        decay = pyro.sample("decay", dist.LogNormal(math.log(10.0), 1.0))
        rest = pyro.sample("rest", dist.Normal(0.0, 1.0))
        cosine = pyro.sample("cosine", dist.Normal(0.0, 1.0))
        sine = pyro.sample("sine", dist.Normal(0.0, 1.0))
        angle = 2 * math.pi * seconds / period
        swing = torch.exp(-seconds / decay) * (cosine * angle.cos() + sine * angle.sin())
        noise = pyro.param("noise", torch.tensor(0.1), constraint=dist.constraints.positive)
        return dist.Normal(rest + swing, self.spec.sigma_z + noise)
