"""The ``clap-pyro`` command. It parses and prints; the work is done by the library."""

from clap_pyro.cli._main import main

__all__ = ["main"]
