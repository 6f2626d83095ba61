"""Latent random functions: the interface, and the built-in families."""

from clap_pyro.laws.anp import ANP
from clap_pyro.laws.base import JointLaw, ParsedLaw, ProgramLaw, RandomFunction
from clap_pyro.laws.cnp import CNP
from clap_pyro.laws.discrete import RowStyle, Rule, Rules
from clap_pyro.laws.forces import Forces
from clap_pyro.laws.gp import GP
from clap_pyro.laws.law import Law
from clap_pyro.laws.np import NP
from clap_pyro.laws.ode import ODELaw
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.laws.process import GaussianProcess, StateSpace
from clap_pyro.laws.still import Still

__all__ = [
    "ANP",
    "CNP",
    "GP",
    "NP",
    "Forces",
    "GaussianProcess",
    "JointLaw",
    "Law",
    "LawSpec",
    "ODELaw",
    "ParsedLaw",
    "Points",
    "ProgramLaw",
    "RandomFunction",
    "RowStyle",
    "Rule",
    "Rules",
    "StateSpace",
    "Still",
]
