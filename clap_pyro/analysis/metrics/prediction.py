"""Metrics that predict factors from codes: SAP, DCI and logistic regression's accuracy."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.analysis.metrics.samples import Split, top_two_gap
from clap_pyro.errors import InputError

Classifier = Literal["original", "fast"]


class DCI(NamedTuple):
    """The scores of Eastwood and Williams (2018), and the (code, factor) importances."""

    disentanglement: float
    completeness: float
    informativeness: float
    importance: np.ndarray

    @classmethod
    def from_importance(cls, importance: ArrayLike, informativeness: float = np.nan) -> "DCI":
        matrix = np.abs(np.asarray(importance, dtype=np.float64))
        return cls(_concentration(matrix), _concentration(matrix.T), informativeness, matrix)


def dci(
    codes_train: ArrayLike,
    factors_train: ArrayLike,
    codes_test: ArrayLike,
    factors_test: ArrayLike,
    *,
    classifier: Classifier = "original",
    seed: int = 0,
) -> DCI:
    """Disentanglement, completeness and informativeness (mean test accuracy).

    :param classifier: ``"original"`` is gradient-boosted trees, whose informativeness on 10,000
        samples is GBT10000. ``"fast"`` is a forest of ten pruned trees.
    """
    from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

    check_classifier(classifier)
    split = Split.of(codes_train, factors_train, codes_test, factors_test).with_classes()
    importances, accuracies = [], []
    for train, test in zip(split.factors_train.T, split.factors_test.T, strict=True):
        if classifier == "original":
            trees = GradientBoostingClassifier(random_state=seed)
        else:
            # Pruned, or splits on noise near the leaves would lend every code some importance.
            trees = RandomForestClassifier(
                10, max_features=None, min_impurity_decrease=4 / len(train), random_state=seed
            )
        accuracies.append(_accuracy(trees, split.codes_train, train, split.codes_test, test))
        with np.errstate(invalid="ignore"):  # trees with no useful split divide 0 by 0
            importances.append(np.nan_to_num(trees.feature_importances_))
    return DCI.from_importance(np.stack(importances, axis=1), float(np.mean(accuracies)))


def sap(
    codes_train: ArrayLike,
    factors_train: ArrayLike,
    codes_test: ArrayLike,
    factors_test: ArrayLike,
    *,
    continuous: bool = False,
    seed: int = 0,
) -> float:
    """Separated attribute predictability (Kumar et al. 2018): the best code's mean lead.

    A code's score for a factor is a linear classifier's test accuracy or, if ``continuous``,
    their squared correlation on the training split.
    """
    from sklearn.svm import LinearSVC

    split = Split.of(codes_train, factors_train, codes_test, factors_test)
    if continuous:
        return float(top_two_gap(_squared_correlations(split)).mean())
    split = split.with_classes()
    svm = LinearSVC(C=0.01, class_weight="balanced", random_state=seed)
    scores = [
        [
            _accuracy(svm, code_train[:, None], train, code_test[:, None], test)
            for train, test in zip(split.factors_train.T, split.factors_test.T, strict=True)
        ]
        for code_train, code_test in zip(split.codes_train.T, split.codes_test.T, strict=True)
    ]
    return float(top_two_gap(np.array(scores)).mean())


def lr_accuracy(
    codes_train: ArrayLike,
    factors_train: ArrayLike,
    codes_test: ArrayLike,
    factors_test: ArrayLike,
    *,
    classifier: Classifier = "original",
) -> float:
    """Logistic regression's test accuracy, averaged over factors: LR10000 on 10,000 samples.

    :param classifier: ``"original"`` chooses among ten penalties by five-fold validation;
        ``"fast"`` fits once, with C = 1.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, KFold

    check_classifier(classifier)
    split = Split.of(codes_train, factors_train, codes_test, factors_test).with_classes()
    accuracies = []
    for train, test in zip(split.factors_train.T, split.factors_test.T, strict=True):
        model = LogisticRegression()
        if classifier == "original" and len(train) >= 5:
            folds = [fold for fold in KFold(5).split(train) if np.ptp(train[fold[0]]) > 0]
            model = GridSearchCV(model, {"C": np.logspace(-4, 4, 10)}, cv=folds)
        accuracies.append(_accuracy(model, split.codes_train, train, split.codes_test, test))
    return float(np.mean(accuracies))


def check_classifier(classifier: str) -> None:
    if classifier not in ("original", "fast"):
        raise InputError(f"Unknown classifier {classifier!r}. Choose 'original' or 'fast'.")


@contextmanager
def fixed_protocol() -> Iterator[None]:
    """Silence advice that cannot be taken: the protocol fixes iterations, scaling and classes."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        yield


def _accuracy(
    model: Any, x_train: np.ndarray, y_train: np.ndarray, x_test: np.ndarray, y_test: np.ndarray
) -> float:
    with fixed_protocol():
        return float(np.mean(model.fit(x_train, y_train).predict(x_test) == y_test))


def _squared_correlations(split: Split) -> np.ndarray:
    codes = split.codes_train - split.codes_train.mean(0)
    factors = split.factors_train - split.factors_train.mean(0)
    variance = np.where(codes.var(0) > 1e-12, codes.var(0), np.inf)
    return (codes.T @ factors / len(codes)) ** 2 / np.outer(variance, factors.var(0))


def _concentration(importance: np.ndarray) -> float:
    """One minus each row's normalised entropy, weighted by the row's share of the total."""
    from scipy.stats import entropy

    if importance.sum() == 0:
        return 0.0
    columns = importance.shape[1]
    spread = entropy(importance + 1e-11, base=max(columns, 2), axis=1)
    return float(np.average(1 - spread, weights=importance.sum(1)))
