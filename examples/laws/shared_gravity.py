"""Throws that each have their own start and speed, under one g."""

import pyro
import pyro.distributions as dist

from clap_pyro import ProgramLaw


class Fall(ProgramLaw):
    serves = ("y",)

    def shared_model(self):
        g = pyro.sample("g", dist.Normal(0.0, 10.0))
        return {"g": g, "noise": pyro.sample("noise", dist.LogNormal(-3.0, 2.0))}

    def model(self, x, g, noise):
        t = self.spec.user_inputs(x)[..., 0]
        start = pyro.sample("start", dist.Normal(0.0, 5.0))
        speed = pyro.sample("speed", dist.Normal(0.0, 5.0))
        return dist.Normal(start + speed * t + g * t**2 / 2, noise)
