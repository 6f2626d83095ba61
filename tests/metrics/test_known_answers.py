"""The answers that disentanglement_lib's own tests assert, and its scores on shared cases."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from clap_pyro.analysis.metrics import (
    DCI,
    SampleSizes,
    beta_vae_score,
    dci,
    factor_vae_score,
    lr_accuracy,
    mig,
    reconstruction_error,
    sap,
)

POOL = np.repeat(np.arange(10)[:, None], 10, axis=1)
SMALL = SampleSizes(train=500, votes_train=500, votes_test=500, vote_batch=5)
CODES = {
    "perfect": lambda factors: factors.astype(float),
    "constant": np.zeros_like,
    "duplicated": lambda factors: np.hstack([factors, factors]),
    "shuffled": lambda factors: np.random.default_rng(1).permuted(factors, axis=1),
}


def tables(code, count=1000, factors=10, levels=10):
    train, test = np.random.default_rng(0).integers(levels, size=(2, count, factors))
    return CODES[code](train), train, CODES[code](test), test


@pytest.mark.parametrize(
    "code, low, high", [("perfect", 0.9, 1), ("constant", 0, 0), ("duplicated", 0, 0)]
)
def test_mig_and_continuous_sap(code, low, high):
    assert low <= mig(*tables(code)[:2]) <= high
    assert low <= sap(*tables(code), continuous=True) <= high


@pytest.mark.parametrize("code, low, high", [("perfect", 0.9, 1), ("constant", 0, 0.2)])
def test_intervention_scores(code, low, high):
    assert low <= beta_vae_score(CODES[code], POOL, SMALL) <= high
    assert low <= factor_vae_score(CODES[code], POOL, SMALL, threshold=0) <= high


def test_factor_vae_score_drops_codes_by_their_deviation():
    deviation = np.arange(10).std()
    assert factor_vae_score(lambda f: f * 0.04 / deviation, POOL, SMALL) == 0
    assert factor_vae_score(lambda f: f * 0.06 / deviation, POOL, SMALL) == 1


@pytest.mark.parametrize(
    "classifier, size",
    [
        ("fast", {"count": 400, "factors": 10}),
        ("original", {"count": 90, "factors": 4, "levels": 2}),
    ],
)
def test_dci(classifier, size):
    perfect = dci(*tables("perfect", **size), classifier=classifier)
    assert min(perfect[:3]) >= 0.99
    duplicated = dci(*tables("duplicated", **size), classifier=classifier)
    assert duplicated.disentanglement >= 0.99
    assert duplicated.completeness == pytest.approx(
        1 - np.log(2) / np.log(2 * size["factors"]), abs=0.05
    )
    shuffled = dci(*tables("shuffled", **size), classifier=classifier)
    assert max(shuffled[:2]) <= 0.2
    assert dci(*tables("constant", 20, 2, 2), classifier=classifier)[:2] == (0, 0)


@pytest.mark.parametrize(
    "importance, expected",
    [
        (np.eye(5), (1, 1)),
        (np.eye(6, 5), (1, 1)),
        (np.zeros((5, 5)), (0, 0)),
        (np.eye(2, 5), (1, 1)),
        (np.vstack([np.eye(5)] * 2), (1, 0.69897)),
        (np.hstack([np.eye(5)] * 2), (0.69897, 1)),
    ],
)
def test_dci_of_importances(importance, expected):
    assert DCI.from_importance(importance)[:2] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("classifier", ["original", "fast"])
def test_logistic_regression_reads_a_perfect_code(classifier):
    assert lr_accuracy(*tables("perfect", 60, 1, 3), classifier=classifier) == 1


def test_reconstruction_error_is_summed_cross_entropy():
    images = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    error = reconstruction_error(lambda y: np.full(y.shape, 0.5), images)
    assert error == pytest.approx(48 * np.log(2))


@pytest.mark.parametrize("case", ["case1", "case2"])
def test_agrees_with_disentanglement_lib(case):
    if not os.environ.get("CLAP_PYRO_TEST_DATA"):
        pytest.skip("CLAP_PYRO_TEST_DATA does not name the folder that holds metric-cases")
    folder = Path(os.environ["CLAP_PYRO_TEST_DATA"]) / "metric-cases"
    expected = json.loads((folder / "expected.json").read_text())[case]
    with np.load(folder / f"{case}.npz") as file:
        data = dict(file)
    found = dci(**data)
    for key, value, tolerance in [
        ("mig", mig(data["codes_train"], data["factors_train"]), 1e-6),
        ("sap_continuous", sap(**data, continuous=True), 1e-6),
        ("sap_discrete", sap(**data), 0.005),
        ("dci_disentanglement", found.disentanglement, 0.01),
        ("dci_completeness", found.completeness, 0.01),
        ("dci_informativeness_test", found.informativeness, 0.01),
    ]:
        assert value == pytest.approx(expected[key]["mean"], abs=tolerance), key
