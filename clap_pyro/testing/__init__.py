"""The contracts that plug-ins must keep. Call these checks from your own tests."""

from clap_pyro.testing.laws import CHECKS, ContractError, check_law
from clap_pyro.testing.networks import check_decoder, check_encoder, check_likelihood

__all__ = [
    "CHECKS",
    "ContractError",
    "check_decoder",
    "check_encoder",
    "check_law",
    "check_likelihood",
]
