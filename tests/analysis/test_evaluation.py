import numpy as np
import pytest
import torch

from clap_pyro import InputError, Sequences, evaluate
from clap_pyro.analysis import concept_usage, evaluate_held_out
from clap_pyro.scoring.evaluation import selection_accuracy
from clap_pyro.scoring.factors import match_concepts


def ramp(count=3):
    """Frame n is flat at 51 n, so neighbours are 0.2 apart in each of 256 pixels."""
    levels = 51 * np.arange(6, dtype=np.uint8)
    return Sequences(np.broadcast_to(levels[:, None, None, None], (count, 6, 16, 16, 1)).copy())


def test_baselines_have_their_known_errors(dot_model):
    assert evaluate(dot_model, ramp(), [1])["targets"]["1"]["nearest_frame"] == pytest.approx(10.24)
    scores = evaluate_held_out(dot_model, ramp(), [2, 3])
    assert scores["nearest_frame"] == pytest.approx(10.24)
    assert scores["linear_blend"] == pytest.approx(0, abs=1e-6)
    expected = np.mean([((dot_model.network.mean_image - v) ** 2).sum() for v in (0.4, 0.6)])
    assert scores["mean_image"] == pytest.approx(expected, rel=1e-5)


def test_the_models_error_is_that_of_its_prediction(dot_model, dots):
    data = dots(5, seed=1)
    gaps = dot_model.predict(data, [2]) / 255 - data.to_array() / 255
    score = evaluate_held_out(dot_model, data, [2])["mean"]
    assert score == pytest.approx((gaps**2).sum() / 5, abs=0.005)


def test_sse_sums_over_targets_and_a_trained_model_wins(dot_model, dots):
    rows = evaluate(dot_model, dots(40, seed=1), [1, 2], concepts=False)["targets"]
    assert rows["2"]["mean_image"] == pytest.approx(2 * rows["1"]["mean_image"], rel=0.1)
    assert rows["2"]["mean"] < rows["2"]["sampled"] < rows["2"]["mean_image"] / 4
    assert rows["2"]["selection_accuracy"]["mean"]["4"] > 0.8


def test_selection_accuracy_of_an_oracle_and_of_ignorance():
    truth, rng = torch.randn(2000, 2, 3), np.random.default_rng(0)
    assert set(selection_accuracy(truth, truth, rng).values()) == {1.0}
    for guess, codes in ((torch.zeros_like(truth), truth), (truth, torch.zeros_like(truth))):
        for size, share in selection_accuracy(guess, codes, rng).items():
            assert share == pytest.approx(1 / (int(size) + 1), abs=0.03)


def test_concepts_are_matched_to_the_factors_that_made_them():
    rng = np.random.default_rng(0)
    place, colour = rng.random((50, 6)), rng.integers(4, size=(50, 6))
    codes = np.stack([rng.random((50, 6)), np.array([3, 0, 2, 1])[colour], -(place**3)], -1)
    known = np.ones((50, 6), bool)
    matches = match_concepts(codes[..., None], np.stack([place, colour], -1), known, [False, True])
    assert matches == [
        {"concept": 2, "rank_correlation": pytest.approx(1)},
        {"concept": 1, "accuracy": 1},
    ]


def test_a_concept_that_the_decoder_ignores_is_unused(tmp_path, quick_train, dots):
    model = quick_train(dots(), tmp_path)
    with torch.no_grad():
        model.network.autoencoder.mixing.copy_(torch.eye(2))
        model.network.autoencoder.decoder.waves.weight[:, 1] = 0
    assert concept_usage(model, dots()) == pytest.approx([1, 0])


def test_impossible_requests_are_refused(dot_model, dots):
    with pytest.raises(InputError, match="--targets 6"):
        evaluate(dot_model, dots(2), [6])
    with pytest.raises(InputError, match="Give DATA"):
        evaluate(dot_model)
