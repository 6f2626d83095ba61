"""Several metrics at once: for arrays, a file, an encoder, or a sequence model's concepts."""

import logging
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.analysis.metrics.information import mig
from clap_pyro.analysis.metrics.interventions import (
    beta_vae_score,
    factor_vae_score,
    represent_in_chunks,
)
from clap_pyro.analysis.metrics.prediction import (
    Classifier,
    check_classifier,
    dci,
    lr_accuracy,
    sap,
)
from clap_pyro.analysis.metrics.samples import SampleSizes, Split, varying
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

if TYPE_CHECKING:
    from clap_pyro.data.grids import FactorGrid

logger = logging.getLogger(__name__)

ImageFunction = Callable[[np.ndarray], ArrayLike]

_FILE_KEYS = ("codes_train", "factors_train", "codes_test", "factors_test")
_PUBLISHED = SampleSizes()
_QUICK = SampleSizes(train=1000, test=500, votes_train=200, votes_test=100, vote_batch=12)


def score_codes(
    codes_train: ArrayLike,
    factors_train: ArrayLike,
    codes_test: ArrayLike,
    factors_test: ArrayLike,
    *,
    classifier: Classifier = "original",
    continuous_sap: bool = False,
    downstream: bool = True,
    seed: int = 0,
) -> dict[str, float]:
    """MIG, SAP and DCI of codes (samples, L) against factors (samples, K).

    :param classifier: ``"original"`` or ``"fast"``; see :func:`dci` and :func:`lr_accuracy`.
    :param downstream: add ``lr_accuracy`` and, with the original classifier, ``gbt_accuracy``.
    """
    check_classifier(classifier)
    tables = (codes_train, factors_train, codes_test, factors_test)
    Split.of(*tables)
    importance = dci(*tables, classifier=classifier, seed=seed)
    scores = {
        "mig": mig(codes_train, factors_train),
        "sap": sap(*tables, continuous=continuous_sap, seed=seed),
        "dci_disentanglement": importance.disentanglement,
        "dci_completeness": importance.completeness,
        "dci_informativeness": importance.informativeness,
    }
    if downstream:
        if classifier == "original":
            scores["gbt_accuracy"] = importance.informativeness
        scores["lr_accuracy"] = lr_accuracy(*tables, classifier=classifier)
    return scores


def score_file(
    path: PathLike,
    *,
    classifier: Classifier = "original",
    continuous_sap: bool = False,
    downstream: bool = True,
    seed: int = 0,
) -> dict[str, float]:
    """:func:`score_codes` for an ``.npz`` file that holds its four arrays under their names."""
    tables = _read_tables(Path(path))
    try:
        split = Split.of(*tables)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    logger.info(
        "Scoring %d codes against %d varying factors, on %d training samples.",
        split.codes_train.shape[1],
        split.factors_train.shape[1],
        len(split.codes_train),
    )
    return score_codes(
        *tables,
        classifier=classifier,
        continuous_sap=continuous_sap,
        downstream=downstream,
        seed=seed,
    )


def score_encoder(
    encode: ImageFunction,
    grid: "FactorGrid",
    *,
    reconstruct: ImageFunction | None = None,
    sizes: SampleSizes = _PUBLISHED,
    classifier: Classifier = "original",
    seed: int = 0,
) -> dict[str, float]:
    """Every metric, on images drawn from ``grid``.

    :param encode: maps uint8 images (n, H, W, 3) to codes (n, L).
    :param reconstruct: maps them to pixels in [0, 1]; adds ``reconstruction_error``.
    """
    check_classifier(classifier)
    rng = np.random.default_rng(seed)

    def represent(factors: np.ndarray) -> ArrayLike:
        return encode(grid.observe(factors, rng))

    train, test = grid.sample_factors(sizes.train, rng), grid.sample_factors(sizes.test, rng)
    codes_train, codes_test = (represent_in_chunks(represent, part) for part in (train, test))
    levels = np.array(grid.factor_sizes)
    pool = np.arange(np.lcm.reduce(levels))[:, None] % levels  # each level equally often
    scores = {
        "beta_vae_score": beta_vae_score(represent, pool, sizes, seed=seed + 1),
        "factor_vae_score": factor_vae_score(represent, pool, sizes, seed=seed + 2),
        **score_codes(codes_train, train, codes_test, test, classifier=classifier, seed=seed),
    }
    if reconstruct is not None:
        errors = represent_in_chunks(
            lambda factors: _cross_entropies(reconstruct, grid.observe(factors, rng)),
            grid.sample_factors(sizes.reconstruction, rng),
        )
        scores["reconstruction_error"] = float(errors.mean())
    return scores


def reconstruction_error(reconstruct: ImageFunction, images: np.ndarray) -> float:
    """Binary cross-entropy of uint8 ``images``, summed over pixels and averaged over images."""
    return float(_cross_entropies(reconstruct, images).mean())


def score_concepts(
    codes: ArrayLike, factors: ArrayLike, categorical: Sequence[bool], *, seed: int = 0
) -> dict[str, float]:
    """MIG, SAP and fast DCI of per-frame codes (S, N, L) against factors (S, N, K).

    A third of the sequences (of the frames, if there is one sequence) is held out, and at most
    2,000 + 1,000 frames are used. Frames with a NaN are skipped. Factors that are not
    ``categorical`` fall in 10 quantile bins. The result is empty if no factor varies.
    """
    codes, factors = np.asarray(codes, np.float64), np.asarray(factors, np.float64)
    if factors.ndim != 3 or factors.shape != (*codes.shape[:2], len(categorical)):
        raise InputError(
            f"Codes {codes.shape} and factors {factors.shape} must be (S, N, L) and (S, N, K), "
            f"with K = {len(categorical)} entries in categorical."
        )
    frames = np.concatenate([codes.reshape(*factors.shape[:2], -1), factors], axis=-1)
    if len(frames) == 1:
        frames = frames.swapaxes(0, 1)
    rng = np.random.default_rng(seed)
    held_out, kept = np.split(rng.permutation(frames), [max(1, len(frames) // 3)])
    train, test = _draw_frames(kept, 2000, rng), _draw_frames(held_out, 1000, rng)
    first = frames.shape[-1] - len(categorical)
    if not (len(train) and len(test) and varying(train[:, first:]).any()):
        return {}
    split = Split.of(train[:, :first], train[:, first:], test[:, :first], test[:, first:])
    split = split.with_classes(np.array(categorical)[varying(train[:, first:])].tolist())
    tables = (split.codes_train, split.factors_train, split.codes_test, split.factors_test)
    return score_codes(*tables, classifier="fast", downstream=False, seed=seed)


def score_interventions(
    encode: ImageFunction,
    render: Callable[[np.ndarray], np.ndarray],
    factor_pool: ArrayLike,
    *,
    seed: int = 0,
) -> dict[str, float]:
    """The BetaVAE and FactorVAE scores on small samples: 200 + 100 votes of 12, or 11,800 images.

    :param encode: maps uint8 images (n, H, W, C) to codes (n, L).
    :param render: maps factors (n, K) to such images.
    :param factor_pool: (M, K); each factor is drawn on its own from its column.
    """

    def represent(factors: np.ndarray) -> ArrayLike:
        return encode(render(factors))

    return {
        "beta_vae_score": beta_vae_score(represent, factor_pool, _QUICK, seed=seed),
        "factor_vae_score": factor_vae_score(represent, factor_pool, _QUICK, seed=seed + 1),
    }


def _draw_frames(sequences: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    frames = sequences.reshape(-1, sequences.shape[-1])
    return rng.permutation(frames[np.isfinite(frames).all(1)])[:limit]


def _cross_entropies(reconstruct: ImageFunction, images: np.ndarray) -> np.ndarray:
    guess = np.asarray(reconstruct(images), np.float32)
    if guess.shape != images.shape or not 0 <= guess.min() <= guess.max() <= 1:
        raise InputError(f"reconstruct must return pixels in [0, 1] of shape {images.shape}.")
    truth, guess = images / np.float32(255), guess.clip(1e-7, 1 - 1e-7)
    nats = -truth * np.log(guess) - (1 - truth) * np.log(1 - guess)
    return nats.reshape(len(images), -1).sum(1, dtype=np.float64)


def _read_tables(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    remedy = f"Save one with numpy.savez, with the numeric arrays {', '.join(_FILE_KEYS)}."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            found = {key: archive[key] for key in _FILE_KEYS if key in archive}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file ({error}). {remedy}") from error
    if missing := [key for key in _FILE_KEYS if key not in found]:
        raise InputError(f"{path} lacks {', '.join(missing)}. {remedy}")
    return found["codes_train"], found["factors_train"], found["codes_test"], found["factors_test"]
