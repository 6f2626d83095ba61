"""A line or a parabola, whichever fits: a categorical site, and Student-t values."""

import pyro
import pyro.distributions as dist
import torch

from clap_pyro import ProgramLaw


class LineOrParabola(ProgramLaw):
    def model(self, x):
        t = x[..., 0]
        curved = pyro.sample("curved", dist.Categorical(torch.tensor([0.5, 0.5])))
        start = pyro.sample("start", dist.Normal(0.0, 1.0))
        speed = pyro.sample("speed", dist.Normal(0.0, 1.0))
        bend = pyro.sample("bend", dist.Normal(0.0, 1.0))
        return dist.StudentT(4.0, start + speed * t + curved * bend * t**2, self.spec.sigma_z)
