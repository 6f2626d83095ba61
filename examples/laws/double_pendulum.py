"""A double pendulum. Its concepts are the two arms' angles from hanging down, in radians."""

import pyro
import pyro.distributions as dist

from clap_pyro import ODELaw


class DoublePendulum(ODELaw):
    order = 2
    step = 0.01  # seconds

    def shared_model(self):
        priors = {
            "a": dist.Uniform(0.0, 1.0),
            "b": dist.LogNormal(3.5, 1.0),
            "c": dist.LogNormal(0.0, 0.5),
            "e": dist.LogNormal(3.5, 1.0),
            "friction": dist.LogNormal(-3.0, 1.0).expand([2]).to_event(1),
        }
        return {name: pyro.sample(name, prior) for name, prior in priors.items()}

    def derivative(self, t, z, velocity, a, b, c, e, friction):
        (upper, lower), (up, low) = z.split(1, -1), velocity.split(1, -1)
        cos, sin = (upper - lower).cos(), (upper - lower).sin()
        # The joints resist turning: the upper against its mount, and the lower against the upper.
        first = -a * low**2 * sin - b * upper.sin() - friction[..., 0] * up
        second = c * up**2 * sin - e * lower.sin() - friction[..., 1] * (low - up)
        inertia = 1 - a * c * cos**2
        return (first - a * cos * second) / inertia, (second - c * cos * first) / inertia
