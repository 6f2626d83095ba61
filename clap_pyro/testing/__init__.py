"""The contracts that plug-ins must keep. Call these checks from your own tests."""

from clap_pyro.testing.laws import CHECKS, ContractError, check_law

__all__ = ["CHECKS", "ContractError", "check_law"]
