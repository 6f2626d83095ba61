"""Things that move under forces which all sequences share."""

from clap_pyro.laws.forces.law import Forces

__all__ = ["Forces"]
