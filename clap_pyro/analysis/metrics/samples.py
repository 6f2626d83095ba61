"""The tables that metrics read: their sizes, their checks, and factors as classes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.errors import InputError

QUANTILE_BINS = 10


@dataclass(frozen=True)
class SampleSizes:
    """How much an encoder's metrics draw. The defaults are the published protocol's."""

    train: int = 10_000
    test: int = 5_000
    votes_train: int = 10_000  # points of the BetaVAE score, and votes of the FactorVAE score
    votes_test: int = 5_000
    vote_batch: int = 64  # image pairs in a point, or images in a vote
    reconstruction: int = 64_000

    def __post_init__(self) -> None:
        for field in fields(self):
            if getattr(self, field.name) < 2:
                raise InputError(f"The sample size {field.name} must be at least 2. Raise it.")


def as_table(name: str, values: ArrayLike) -> np.ndarray:
    """``values`` as finite float64 (samples, columns); a vector is one column."""
    table = np.asarray(values)
    if table.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {table.dtype}, not numbers. Store labels as integers.")
    if table.ndim == 0 or table.size == 0:
        raise InputError(f"{name} has shape {table.shape}. Give one row for each sample.")
    if not np.isfinite(table).all():
        raise InputError(f"{name} holds NaN or infinite values. Remove those rows.")
    return table.reshape(len(table), -1).astype(np.float64)


def as_pair(
    codes: ArrayLike, factors: ArrayLike, suffix: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    codes, factors = as_table(f"codes{suffix}", codes), as_table(f"factors{suffix}", factors)
    if len(codes) != len(factors):
        raise InputError(
            f"codes{suffix} has shape {codes.shape} but factors{suffix} has {factors.shape}. "
            "Both need one row for each sample: transpose them if samples are columns."
        )
    # A test set may be tiny, and its columns are checked against the training set's.
    if suffix != "_test" and min(codes.shape[1], factors.shape[1]) > 2 * len(codes):
        raise InputError(
            f"codes{suffix} has shape {codes.shape} and factors{suffix} has {factors.shape}: far "
            "more factors than samples. Rows are samples: transpose both."
        )
    return codes, factors


@dataclass(frozen=True)
class Split:
    """Checked codes and factors. Factors that never vary in training are left out."""

    codes_train: np.ndarray
    factors_train: np.ndarray
    codes_test: np.ndarray
    factors_test: np.ndarray

    @classmethod
    def of(
        cls,
        codes_train: ArrayLike,
        factors_train: ArrayLike,
        codes_test: ArrayLike,
        factors_test: ArrayLike,
    ) -> "Split":
        train = as_pair(codes_train, factors_train, "_train")
        test = as_pair(codes_test, factors_test, "_test")
        for name, first, second in zip(("codes", "factors"), train, test, strict=True):
            if first.shape[1] != second.shape[1]:
                raise InputError(
                    f"{name}_train has {first.shape[1]} columns but {name}_test has "
                    f"{second.shape[1]}. Rows are samples, and both need the same columns."
                )
        keep = require_varying(train[1])
        return cls(train[0], train[1][:, keep], test[0], test[1][:, keep])

    def with_classes(self, categorical: Sequence[bool] | None = None) -> "Split":
        """The same split with each factor as class numbers."""
        classes = to_classes(
            np.concatenate([self.factors_train, self.factors_test]),
            len(self.factors_train),
            categorical,
        )
        train, test = np.split(classes, [len(self.factors_train)])
        return Split(self.codes_train, train, self.codes_test, test)


def varying(factors: np.ndarray) -> np.ndarray:
    return np.ptp(factors, axis=0) > 0


def require_varying(factors: np.ndarray) -> np.ndarray:
    keep = varying(factors)
    if not keep.any():
        raise InputError("No factor varies, so there is nothing to score. Give more samples.")
    return keep


def to_classes(
    factors: np.ndarray, train_rows: int, categorical: Sequence[bool] | None = None
) -> np.ndarray:
    """Number each factor's values; cut continuous ones at the quantiles of the first rows."""
    if categorical is None:
        categorical = [_looks_categorical(column) for column in factors.T]
    columns = []
    for column, is_categorical in zip(factors.T, categorical, strict=True):
        if not is_categorical:
            column = _quantile_bins(column, column[:train_rows])
        columns.append(np.unique(column, return_inverse=True)[1])
    return np.stack(columns, axis=1)


def _quantile_bins(column: np.ndarray, train: np.ndarray) -> np.ndarray:
    edges = np.quantile(train, np.arange(1, QUANTILE_BINS) / QUANTILE_BINS)
    # Where most values equal the minimum every edge does too, and the bins must open upwards.
    return np.digitize(column, edges, right=bool(edges[-1] == train.min()))


def _looks_categorical(column: np.ndarray) -> bool:
    """Whole numbers are labels, and so are a few values that each recur."""
    distinct = np.unique(column)
    if (distinct == distinct.round()).all():
        return len(distinct) <= 256
    return len(distinct) <= min(64, len(column) / 2)


def top_two_gap(matrix: np.ndarray) -> np.ndarray:
    """For each factor (column), the best code's lead over the second best."""
    ranked = np.sort(matrix, axis=0)
    return ranked[-1] - (ranked[-2] if len(ranked) > 1 else 0)
