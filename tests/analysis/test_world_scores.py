import numpy as np
import pytest

from clap_pyro import InputError, generate, load
from clap_pyro.analysis import score_world
from clap_pyro.analysis.correlation import tracking
from clap_pyro.scoring.factors import factor_matches, with_edit_errors


def test_a_perfect_model_scores_perfectly_and_its_controls_do_not(oracle):
    model, data = oracle(count=4)
    scores = score_world(model, data=data, controls=True)
    hidden = scores["hidden_swap"]
    assert max(scores["gap"], scores["forecast"], scores["swap"], hidden["model"]) < 1e-3
    assert min(hidden["untrained"], hidden["no_law"]) > 0.1
    assert [match["concept"] for match in scores["factors"].values()] == [3, 4]
    assert scores["correlation"] == pytest.approx(1)
    frames, mean = data.to_array() / 255, model.network.mean_image.numpy()
    last, blank = (np.square(frames[:, 12:] - guess).sum() for guess in (frames[:, 11:12], mean))
    assert scores["forecast_blend"] == pytest.approx(last / blank, rel=1e-4)
    with pytest.raises(InputError, match="sequences of pair"):
        score_world(model, "pair", data)


def test_an_angle_is_tracked_up_to_its_symmetry_its_sign_and_its_cut():
    rng = np.random.default_rng(0)
    angle, third = rng.uniform(0, 2 * np.pi, 500), 2 * np.pi / 3
    half_turns = ((0.7 - 3 * angle / np.pi) % 2)[:, None]
    assert tracking(half_turns, angle, third, is_angle=True) == pytest.approx(1)
    assert tracking(np.c_[np.cos(3 * angle), np.sin(3 * angle)], angle, third) > 0.999
    assert tracking(half_turns, angle, 2 * np.pi) < 0.05
    assert tracking(np.cos(3 * angle)[:, None], angle, third) < 0.5
    swing = rng.uniform(-0.3, 0.3, 500)
    assert tracking((swing % 2)[:, None], swing, is_angle=True) == pytest.approx(1)


def test_a_sectors_middle_stands_for_its_start_and_only_laws_fill_hidden_frames():
    model, data = load("crpm-circle"), generate("crpm-circle", 12)
    matches = with_edit_errors(model, data, factor_matches(model, data))
    assert matches["sector_start"]["by_middle"]
    for match in matches.values():
        hidden = match["hidden_edit"]
        assert match["edit_error"] < match["no_edit_error"] / 4
        assert hidden["model"] < min(hidden["untrained"], hidden["no_law"]) / 4
