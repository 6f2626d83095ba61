import itertools
import json

import numpy as np
import pyro
import pytest
import torch

import clap_pyro
from clap_pyro import ClapWarning, InputError, Sequences
from clap_pyro.laws import CNP
from clap_pyro.runtime.config import EpisodeConfig
from clap_pyro.training import export
from clap_pyro.training.validation import hold_out


def weights(model):
    return torch.cat([value.flatten() for value in model.network.state_dict().values()])


def test_the_seed_decides_the_weights_and_nothing_global_changes(tmp_path, quick_train, dots):
    random_state = torch.get_rng_state()
    first, other, again = (
        quick_train(dots(), tmp_path / str(n), seed=seed) for n, seed in enumerate((1, 2, 1))
    )
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))
    assert torch.equal(weights(first), weights(clap_pyro.load(first.path)))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not list(pyro.get_param_store().keys())


def test_hidden_frames_never_reach_training(tmp_path, quick_train, dots):
    data = dots()
    spoiled = data.to_array()
    spoiled[:, [0, 3]] = 200
    config = {"training": {"laws_share": 0.5}}
    plain = quick_train(data, tmp_path / "a", config, hide=[0, 3])
    other = quick_train(Sequences(spoiled, data.inputs), tmp_path / "b", config, hide=[0, 3])
    assert torch.equal(weights(plain), weights(other))
    assert plain.history()[-1]["validation"] == other.history()[-1]["validation"]


def test_the_log_has_each_term_and_the_best_checkpoint_is_the_best(dot_model):
    rows = dot_model.history()
    assert {"reconstruction", "target", "function", "loss"} <= rows[0].keys()
    best = min((row for row in rows if "validation" in row), key=lambda row: row["validation"])
    note = clap_pyro.runtime.folder.RunFolder(dot_model.path).checkpoint().note
    assert (note["step"], note["validation"]) == (best["step"], best["validation"])
    assert best["validation"] < best["nearest_frame"]


def test_the_laws_phase_leaves_the_autoencoder_alone(tmp_path, quick_train, dots):
    config = {"training": {"laws_share": 0.99}}
    short, long = (quick_train(dots(), tmp_path / str(n), config, steps=n) for n in (2, 6))
    states = [model.network.autoencoder.state_dict() for model in (short, long)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert not torch.equal(weights(short), weights(long))


def test_a_minute_budget_follows_the_clock(tmp_path, quick_train, dots, monkeypatch):
    ticks = itertools.count(step=0.5)
    monkeypatch.setattr(
        "clap_pyro.training.loop.time", type("Clock", (), {"monotonic": ticks.__next__})
    )
    rows = quick_train(dots(), tmp_path, minutes=0.25).history()
    assert [row["seconds"] for row in rows if "validation" in row] == [5, 10, 14.5]


def test_few_sequences_hold_out_frames_and_many_hold_out_sequences(dots):
    few = hold_out(dots(3, length=50), None, EpisodeConfig())
    assert len(few.train) == 3 and (few.usable.sum(1) == 48).all()
    assert not (few.target[:3] & few.usable).any() and not (few.context[:3] & ~few.usable).any()
    many = hold_out(dots(100), None, EpisodeConfig())
    starts = [set(part.factors[:, 0, 0]) for part in (many.train, many.data)]
    assert list(map(len, starts)) == [90, 10] and not starts[0] & starts[1]


@pytest.mark.parametrize("lengths", [[1], [2], [3, 40, 1], [200]])
def test_any_lengths_train_and_predict(tmp_path, quick_train, lengths):
    greys = [np.linspace(40, 220, max(lengths), dtype=np.uint8)[:length] for length in lengths]
    frames = [np.tile(grey[:, None, None, None], (1, 16, 16, 1)) for grey in greys]
    config = {
        "episodes": {"blur": 0},
        "objective": {"beta_target": 0.01, "beta_function": 0.01},
        "training": {"batch_size": 2, "learning_rate": 0.01},
    }
    model = quick_train(frames, tmp_path, config, steps=80)
    truth = max(frames, key=len)
    hidden = range(1, len(truth) - 1, 2)
    drawn = model.predict([truth], hidden, at=np.arange(len(truth)))[0]
    error, spread = (np.square(a - 1.0 * truth).mean() for a in (drawn, truth.mean(0)))
    # One frame has no spread about its mean image, so it is allowed a few grey levels.
    assert error < max(spread / 20, 9)


@pytest.mark.parametrize("kind", ["np", "gqn"])
def test_baselines_share_the_surface(tmp_path, quick_train, dots, kind):
    model = quick_train(dots(), tmp_path, model=kind)
    reloaded = clap_pyro.load(tmp_path).predict(dots(2), [1])
    np.testing.assert_array_equal(reloaded, model.predict(dots(2), [1]))
    assert list(clap_pyro.evaluate(model, dots(4), repeats=1)["targets"]) == ["2", "3"]
    with pytest.raises(InputError, match="no concepts or laws"):
        clap_pyro.parse_laws(model, dots(2))


@pytest.mark.parametrize("kind", ["np", "gqn"])
def test_baselines_learn_to_read_their_context(tmp_path, quick_train, kind):
    greys = np.random.default_rng(0).integers(30, 226, (90, 1, 1, 1, 1), np.uint8)
    frames = np.tile(greys, (1, 6, 16, 16, 1))
    model = quick_train(frames[:60], tmp_path, model=kind, steps=200)
    scores = clap_pyro.evaluate(model, frames[60:], [2], repeats=1)["targets"]["2"]
    assert scores["mean"] < scores["mean_image"] / 4


def test_losing_to_the_nearest_frame_warns(tmp_path, dots):
    with pytest.warns(ClapWarning, match="nearest-frame baseline"):
        clap_pyro.train(dots(), tmp_path, preset="few-sequences", steps=1, progress_bar=False)


class Fragile(CNP):
    calls = 0

    def predict(self, latent, context, x_target):
        Fragile.calls += self.training
        targets = super().predict(latent, context, x_target)
        targets.loc = targets.loc * (torch.nan if Fragile.calls > 55 else 1)
        return targets


def test_a_non_finite_loss_never_reaches_a_checkpoint(tmp_path, quick_train, dots):
    with pytest.raises(InputError, match="no longer finite at step 75"):
        quick_train(
            dots(), tmp_path, {"training": {"checkpoint_seconds": 0}}, law=Fragile, steps=200
        )
    for latest in (False, True):
        assert weights(clap_pyro.load(tmp_path, laws=[Fragile], latest=latest)).isfinite().all()


def test_tensorboard_gets_the_logs_figures(tmp_path, quick_train, dots):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    row = quick_train(dots(), tmp_path, tensorboard=True).history()[-1]
    (scalar,) = (
        events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("validation")
    )
    assert (scalar.step, scalar.value) == (5, pytest.approx(row["validation"]))


def test_bfloat16_stays_close_to_float32(tmp_path, quick_train, dots):
    full, half = (quick_train(dots(), tmp_path / str(on), bfloat16=on) for on in (False, True))
    assert not torch.equal(weights(full), weights(half))
    assert half.history()[-1]["loss"] == pytest.approx(full.history()[-1]["loss"], rel=0.05)


def test_an_export_is_smaller_and_predicts_alike(tmp_path, quick_train, dots):
    model = quick_train(dots(), tmp_path / "run", {"model": {"network_options": {}}})
    export(model.path, tmp_path / "small", {"command": "c"})
    small = clap_pyro.load(tmp_path / "small")
    np.testing.assert_allclose(
        small.predict(dots(2), [1]), 1.0 * model.predict(dots(2), [1]), atol=1
    )
    sizes = [(m.path / "best.safetensors").stat().st_size for m in (small, model)]
    assert sizes[0] < 0.6 * sizes[1]
    assert json.loads((small.path / "run.json").read_text())["command"] == "c"
