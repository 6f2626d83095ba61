"""A place that goes round an ellipse: x and y have their own phases, and one period."""

import math

import pyro
import pyro.distributions as dist

from clap_pyro import JointLaw


class Orbit(JointLaw):
    serves = ("x", "y")

    def model(self, x):
        t = self.spec.user_inputs(x)[..., 0]
        period = pyro.sample("period", dist.LogNormal(0.7, 0.7))
        noise = pyro.sample("noise", dist.LogNormal(-4.0, 1.0))
        centre, cos, sin = (self.each(n, dist.Normal(0.0, 1.0)) for n in ("centre", "cos", "sin"))
        angle = 2 * math.pi * t / period
        return dist.Normal(centre + cos * angle.cos() + sin * angle.sin(), noise)
