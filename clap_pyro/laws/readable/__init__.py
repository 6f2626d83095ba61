"""Laws with named constants, in the user's unit, and ``auto``, which chooses among them."""

from clap_pyro.laws.readable.auto import Auto, Bounce, Drag, Mixture, Repeating, Rotation
from clap_pyro.laws.readable.base import Readable
from clap_pyro.laws.readable.cycles import Oscillator, Pendulum
from clap_pyro.laws.readable.sums import Sum
from clap_pyro.laws.readable.trends import Constant, Exponential, Line, Parabola

__all__ = [
    "Auto",
    "Bounce",
    "Constant",
    "Drag",
    "Exponential",
    "Line",
    "Mixture",
    "Oscillator",
    "Parabola",
    "Pendulum",
    "Readable",
    "Repeating",
    "Rotation",
    "Sum",
]
