import numpy as np
import pytest

from clap_pyro import InputError, generate, load
from clap_pyro.analysis import score_world
from clap_pyro.analysis.correlation import tracking
from clap_pyro.data import WORLDS
from clap_pyro.scoring import world_scores
from clap_pyro.scoring.factors import factor_matches, with_edit_errors
from clap_pyro.scoring.look_alikes import identities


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


def test_own_errors_are_over_that_of_the_mean_shown_frame(oracle):
    model, data = oracle("hard-blotches", count=2, degree=0)
    scores, frames = score_world(model, data=data), data.to_array() / 255
    guesses = model.network.mean_image.numpy(), frames[:, :12].mean(1, keepdims=True)
    blank, own = (np.square(frames[:, 12:] - guess).sum() for guess in guesses)
    assert scores["forecast_own"] == pytest.approx(scores["forecast"] * blank / own, rel=1e-4)
    assert scores["gap_own"] > scores["gap"] > 0 and "identities" not in scores


def correlations(monkeypatch, data, codes, places=()):
    monkeypatch.setattr(world_scores, "guessed_concepts", lambda *_: codes[..., None])
    monkeypatch.setattr(world_scores, "angle_concepts", lambda _: ())
    monkeypatch.setattr(world_scores, "place_concepts", lambda _: places)
    return world_scores._correlations(None, WORLDS[data.source], data)


@pytest.mark.parametrize("name", ["hard-pillar", "hard-specks"])
def test_a_factor_counts_only_where_its_thing_is_half_visible(monkeypatch, name):
    world, data = WORLDS[name], generate(name, 2)
    seen = (world.visible(data.factors) >= 0.5).repeat(2, -1)
    scores = correlations(monkeypatch, data, data.factors[..., len(world.looks) :] * seen)
    assert scores["correlation"] == pytest.approx(1) and not seen.all()
    assert len(scores["factors"]) == seen.any((0, 1)).sum()


def test_look_alikes_may_come_in_any_order_but_must_keep_it(monkeypatch):
    data = generate("hard-billiards", 4)
    true = data.factors[..., 1:].reshape(4, 16, 4, 2) / 32 - 1
    found = np.stack([np.roll(places, row, 1) for row, places in enumerate(true)])

    def scored(things=4):
        places = [(2 * k, 2 * k + 1) for k in range(things)]
        scores = correlations(monkeypatch, data, found.reshape(4, 16, 8), places)
        return scores["identities"], scores["correlation"]

    assert scored() == pytest.approx((1, 1))
    for too_few in map(scored, (0, 1, 3)):
        assert too_few[0] == 0 and too_few[1] < 0.99
    found[0, 8:] = found[0, 8:, ::-1]
    assert scored()[0] == 0.75 and scored()[1] < 0.99
    seen = np.broadcast_to(np.arange(16)[:, None] < 8, (4, 16, 4))
    assert identities(found, true, seen) == 1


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
