"""The ``clap-pyro`` command. It parses and prints; the work is done by the library."""

from clap_pyro.cli.dispatch import main

__all__ = ["main"]
