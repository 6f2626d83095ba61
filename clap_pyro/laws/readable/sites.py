"""The distributions and effect handlers behind a readable law's sample sites."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.distributions import LogNormal, MultivariateNormal, Normal, OneHotCategorical
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints

from clap_pyro.errors import InputError
from clap_pyro.laws.readable.curves import Curve

_JITTER = 1e-5


class Choice(OneHotCategorical):
    """A one-hot choice whose mean is a value too, so a mean prediction averages over it."""

    support = constraints.simplex  # type: ignore[assignment]


def never_zero(weights: Tensor) -> Tensor:
    """Learnt weights with a little left on each choice, so a new kind of sequence is still read."""
    return 0.99 * weights.double() + 0.01 / weights.shape[-1]


@contextmanager
def named_if_chosen(name: str, share: Any) -> Iterator[None]:
    with scope(prefix=name.lower()), poutine.mask(mask=share > 0):
        yield


def gaussian(mean: Tensor, covariance: Tensor, noise: Tensor) -> MultivariateNormal:
    """N(mean, noise² · covariance)."""
    jitter = _JITTER * torch.eye(covariance.shape[-1]).to(covariance)
    factor = torch.linalg.cholesky_ex(covariance + jitter).L * noise[..., None, None]
    return MultivariateNormal(mean, scale_tril=factor, validate_args=False)


class WrittenPriors(Messenger):
    """Notes each site's distribution, draws nothing, and hides the site from outer handlers."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if not isinstance(prior := msg["fn"], Normal | LogNormal) or prior.loc.numel() != 1:
            raise InputError(
                f"The constant {msg['name']!r} has the prior {prior}. A readable law's constants "
                "are single numbers, each Normal or LogNormal; transform them in its curve."
            )
        self.found[msg["name"]] = prior
        msg["value"], msg["done"], msg["stop"] = prior.loc, True, True


class TunedPriors(Messenger):
    """Gives the sites, in order, the curve's priors, and keeps their values."""

    def __init__(self, curve: Curve) -> None:
        super().__init__()
        self.curve = curve
        self.values: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: Any) -> None:
        i = len(self.values)
        msg["fn"] = type(msg["fn"])(self.curve.loc[i].flatten(), self.curve.scale[i].flatten())

    def _pyro_post_sample(self, msg: Any) -> None:
        self.values[self.curve.names[len(self.values)]] = msg["value"]
