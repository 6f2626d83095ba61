"""Metrics that hold one factor fixed and watch the codes: the BetaVAE and FactorVAE scores."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.analysis.metrics.prediction import fixed_protocol
from clap_pyro.analysis.metrics.samples import SampleSizes, as_table, require_varying
from clap_pyro.errors import InputError

Represent = Callable[[np.ndarray], ArrayLike]

_PUBLISHED = SampleSizes()
_IMAGES_AT_ONCE = 512


def beta_vae_score(
    represent: Represent, factor_pool: ArrayLike, sizes: SampleSizes = _PUBLISHED, *, seed: int = 0
) -> float:
    """Higgins et al. (2017): how often a linear classifier tells which factor pairs share.

    :param represent: maps factors (n, K) to the codes (n, L) of their images.
    :param factor_pool: (M, K); each factor is drawn on its own from its column.
    """
    from sklearn.linear_model import LogisticRegression

    sampler = _Sampler(represent, factor_pool, seed)

    def points(count: int) -> tuple[np.ndarray, np.ndarray]:
        fixed = sampler.choose_factors(count)
        pairs = sampler.groups(fixed, (sizes.vote_batch, 2))
        gaps = [np.abs(codes[:, :, 0] - codes[:, :, 1]).mean(1) for codes in pairs]
        return np.concatenate(gaps), fixed

    (gaps, fixed), (gaps_test, fixed_test) = points(sizes.votes_train), points(sizes.votes_test)
    if np.ptp(fixed) == 0:  # scikit-learn refuses a single class
        return float(np.mean(fixed_test == fixed[0]))
    with fixed_protocol():
        return float(LogisticRegression().fit(gaps, fixed).score(gaps_test, fixed_test))


def factor_vae_score(
    represent: Represent,
    factor_pool: ArrayLike,
    sizes: SampleSizes = _PUBLISHED,
    *,
    threshold: float = 0.05,
    seed: int = 0,
) -> float:
    """Kim and Mnih (2018): how often the code that varies least names the fixed factor.

    :param threshold: codes whose standard deviation is below it take no part.
    """
    sampler = _Sampler(represent, factor_pool, seed)
    variance = sampler.encode(sampler.draw(sizes.train)).var(0, ddof=1)
    active = (np.sqrt(variance) >= threshold) & (variance > 0)
    if not active.any():
        return 0.0

    def votes(count: int) -> np.ndarray:
        fixed = sampler.choose_factors(count)
        groups = sampler.groups(fixed, (1, sizes.vote_batch))
        spread = np.concatenate([codes[:, 0].var(1, ddof=1) for codes in groups])
        tally = np.zeros((active.sum(), sampler.pool.shape[1]))
        np.add.at(tally, ((spread[:, active] / variance[active]).argmin(1), fixed), 1)
        return tally

    majority = votes(sizes.votes_train).argmax(1)
    tally = votes(sizes.votes_test)
    return float(tally[np.arange(len(tally)), majority].sum() / tally.sum())


def represent_in_chunks(represent: Represent, factors: np.ndarray) -> np.ndarray:
    chunks = np.split(factors, range(_IMAGES_AT_ONCE, len(factors), _IMAGES_AT_ONCE))
    codes = np.concatenate([as_table("The encoder's output", represent(c)) for c in chunks])
    if len(codes) != len(factors):
        raise InputError(
            f"The encoder gave {len(codes)} codes for {len(factors)} images. Return one row each."
        )
    return codes


class _Sampler:
    def __init__(self, represent: Represent, factor_pool: ArrayLike, seed: int) -> None:
        table = as_table("factor_pool", factor_pool)
        self.pool: np.ndarray = np.asarray(factor_pool).reshape(
            table.shape
        )  # in the renderer's own dtype
        self._candidates = np.flatnonzero(require_varying(table))
        self._represent = represent
        self._rng = np.random.default_rng(seed)

    def choose_factors(self, count: int) -> np.ndarray:
        return self._rng.choice(self._candidates, count)

    def draw(self, *shape: int) -> np.ndarray:
        rows, factors = self.pool.shape
        return self.pool[self._rng.integers(rows, size=(*shape, factors)), np.arange(factors)]

    def encode(self, factors: np.ndarray) -> np.ndarray:
        codes = represent_in_chunks(self._represent, factors.reshape(-1, factors.shape[-1]))
        return codes.reshape(*factors.shape[:-1], -1)

    def groups(self, fixed: np.ndarray, shape: tuple[int, int]) -> Iterator[np.ndarray]:
        """Codes (vote, group, member, code), in parts; a group shares its vote's fixed factor."""
        for part in np.split(fixed, range(256, len(fixed), 256)):
            factors = self.draw(len(part), *shape)
            is_fixed = np.arange(factors.shape[-1]) == part[:, None, None, None]
            yield self.encode(np.where(is_fixed, factors[:, :, :1], factors))
