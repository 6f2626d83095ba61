import json

import numpy as np
import pytest

from clap_pyro.analysis.metrics import (
    SampleSizes,
    score_codes,
    score_concepts,
    score_encoder,
    score_interventions,
)
from clap_pyro.cli import main
from clap_pyro.data.grids import FactorGrid


@pytest.fixture
def arrays():
    train, test = np.random.default_rng(0).integers(2, size=(2, 40, 2))
    return {
        "codes_train": train * 1.0,
        "factors_train": train,
        "codes_test": test * 1.0,
        "factors_test": test,
    }


def test_command_prints_one_json_object(tmp_path, capsys, arrays):
    np.savez(tmp_path / "codes.npz", **arrays)
    assert main(["metrics", str(tmp_path / "codes.npz"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    for key in ("dci_disentanglement", "dci_completeness", "gbt_accuracy", "lr_accuracy", "mig"):
        assert scores[key] > 0.9
    assert scores["sap"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    "change, complaint",
    [
        ({"codes_test": None}, "lacks codes_test"),
        ({"codes_train": np.full((40, 2), np.nan)}, "codes_train holds NaN"),
        ({"codes_train": np.zeros((2, 40))}, "one row for each sample"),
        ({"codes_test": np.zeros((40, 3))}, "same columns"),
        ({"factors_train": np.zeros((40, 2))}, "No factor varies"),
        ({"factors_train": np.full((40, 2), "a")}, "not numbers"),
        ({"factors_train": np.array([{}])}, "not a readable .npz"),
    ],
)
def test_command_explains_a_bad_file(tmp_path, capsys, arrays, change, complaint):
    np.savez(tmp_path / "bad.npz", **{k: v for k, v in (arrays | change).items() if v is not None})
    assert main(["metrics", str(tmp_path / "bad.npz")]) == 2
    message = capsys.readouterr().err
    assert complaint in message and "bad.npz" in message


def test_factor_values_score_as_their_levels_and_constants_are_ignored(arrays):
    values = {
        key: np.insert(0.25 + table / 10, 0, 7, axis=1) if key.startswith("factors") else table
        for key, table in arrays.items()
    }
    assert score_codes(**values, classifier="fast") == score_codes(**arrays, classifier="fast")


def test_concepts_that_are_the_factors_beat_rotated_ones():
    factors = np.random.default_rng(0).random((100, 6, 2))
    aligned = score_concepts(factors, factors, [False, False])
    rotated = score_concepts(factors @ [[1, 1], [1, -1]], factors, [False, False])
    assert aligned["dci_disentanglement"] > 0.95 > 0.1 > rotated["dci_disentanglement"]
    assert aligned["mig"] > 0.75 > 0.1 > rotated["mig"]


def test_concepts_are_tested_on_other_sequences():
    """A code that only names the sequence predicts nothing about new ones."""
    rng = np.random.default_rng(0)
    codes, factors = rng.random((90, 1, 1)), rng.integers(5, size=(90, 1, 1))
    scores = score_concepts(codes.repeat(20, 1), factors.repeat(20, 1), [True])
    assert scores["dci_informativeness"] < 0.5


@pytest.mark.parametrize("sequences", [1, 2])
def test_concepts_of_few_sequences_with_gaps_and_a_constant(sequences):
    factors = np.random.default_rng(0).integers(3, size=(sequences, 60, 3)) * [1, 0, 1]
    codes = factors.astype(float)
    codes[:, 4] = np.nan
    assert score_concepts(codes, factors, [True] * 3)["dci_informativeness"] == 1
    assert score_concepts(codes, 0 * factors, [True] * 3) == {}


class Pixels(FactorGrid):
    """One pixel, whose channels are the factors."""

    factor_sizes = (2, 3, 4)

    def _draw(self, factors, nuisance):
        return factors.astype(np.uint8)[:, None, None]


def test_a_perfect_encoder():
    def encode(images):
        return images[:, 0, 0]

    grid, sizes = Pixels(), SampleSizes(200, 100, 60, 30, 16, 10)
    scores = score_encoder(
        encode, grid, reconstruct=lambda y: np.full(y.shape, 0.5), sizes=sizes, classifier="fast"
    )
    assert scores.pop("reconstruction_error") == pytest.approx(3 * np.log(2))
    assert scores.pop("sap") > 0.1
    assert min(scores.values()) > 0.95
    pool = grid.sample_factors(50, np.random.default_rng(0)) * [1, 0, 1]
    assert score_interventions(encode, grid.render, pool) == {
        "beta_vae_score": 1,
        "factor_vae_score": 1,
    }
