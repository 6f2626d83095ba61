"""Whole runs on scenes with their own backgrounds, a moving camera and several things."""

import functools

import numpy as np
import pytest
import torch
from pyro import poutine

import clap_pyro
from clap_pyro.analysis import score_world
from clap_pyro.conditional import UseMeans
from clap_pyro.data import WORLDS
from tests.vision.drawn import draw, line, texture

TIMED = clap_pyro.data.ReadOptions(fps=25)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @functools.cache
    def train(name):
        data, folder = clap_pyro.generate(name, 24, seed=3), tmp_path_factory.mktemp(name)
        clap_pyro.train(data, folder, preset="scene", steps=6, device="cpu", progress_bar=False)
        return clap_pyro.load(folder), clap_pyro.generate(name, 6, seed=4)

    return train


def test_a_sequences_background_swaps_with_its_looks(trained):
    model, data = trained("hard-blotches")
    scores = score_world(model, "hard-blotches", data)
    assert scores["gap_own"] < 0.1 and scores["swap"] < 0.02 and scores["correlation"] > 0.99
    edited = clap_pyro.edit(model, data[:1], [(data[1:2], ["look_background"])])
    with pytest.warns(clap_pyro.ClapWarning, match="fewer than 4 frames"):
        model.network.encode(torch.from_numpy(data.to_array()[0]))
    corners = np.s_[:, :, :3, :3]
    assert np.abs(edited[corners].astype(int) - data[1:2].to_array()[corners]).max() <= 2


@pytest.mark.filterwarnings("ignore:Some inputs lie outside")
def test_an_edit_keeps_a_motion_as_it_was_measured(trained):
    model, data = trained("hard-blotches")
    factors = data.factors.copy()
    factors[..., data.factor_names.index("x")] += np.random.default_rng(0).normal(0, 1, (6, 16))
    shaky = clap_pyro.Sequences(WORLDS["hard-blotches"].info.render(factors), data.inputs)
    smoothed = clap_pyro.render_laws(model, clap_pyro.parse_laws(model, shaky), data.inputs)
    edited = clap_pyro.edit(model, data, [(shaky, "moving")])
    errors = [np.square(each - shaky.to_array().astype(float)).sum() for each in (edited, smoothed)]
    assert errors[0] < errors[1] / 3


def test_hidden_frames_say_nothing_of_the_background(trained):
    model, data = trained("hard-blotches")
    frames = data.to_array()
    frames[:, 12:] = 255 - frames[:, 12:]
    spoilt, context = clap_pyro.Sequences(frames, data.inputs), data.hide(range(12, 16)).observed
    pieces = (next(model.feed(d).pieces(context, ~context, model.network)) for d in (data, spoilt))
    assert torch.equal(*(piece.frames(model.network) for piece in pieces))


def test_the_camera_is_a_concept_in_pixels(trained):
    model, data = trained("hard-pan")
    table = clap_pyro.concept_table(model, data).in_units()
    for name in ("camera_x", "camera_y", "x", "y"):
        true = data.factors[..., data.factor_names.index(name)]
        assert np.std(table.select(name).values[..., 0, 0] - true) < 0.1


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_things_are_a_plate_and_share_their_networks(trained):
    model, data = trained("hard-billiards")
    assert score_world(model, "hard-billiards", data)["identities"] == 1
    assert len(model.network.autoencoder.scene.kinds) == 1
    target = np.arange(16)[None] == 5
    episode = model.feed(data).episode(np.array([0]), ~target, target)
    with UseMeans(), torch.no_grad():
        trace = poutine.trace(model.network.model).get_trace(episode)
        shown = trace.nodes["shown_target"]["value"].clone()
        shown[..., 0] = False
        fewer = poutine.do(model.network.model, {"shown_target": shown})(episode)
    plates = {plate.name: plate.size for plate in trace.nodes["shown_target"]["cond_indep_stack"]}
    assert plates["thing_target"] == 4
    assert fewer.sum() / trace.nodes["_RETURN"]["value"].sum() == pytest.approx(0.75, abs=0.03)


def test_more_things_than_the_model_has_room_for_are_not_dropped_in_silence(trained):
    model, data = trained("hard-pillar")
    paths = [line((6, y), (16, y + 18)) for y in (8, 36)]
    frames = draw(np.median(data.to_array()[0], 0), paths).astype(np.uint8)
    with pytest.warns(clap_pyro.ClapWarning, match="room for 1 thing"):
        model.encode(clap_pyro.Sequences(frames[None], data.inputs[:1]))


def test_where_nothing_moves_nothing_is_fitted(tmp_path):
    frames = texture(48, 64) + np.random.default_rng(0).normal(0, 3, (1, 20, 48, 64, 3))
    np.save(tmp_path / "still.npy", frames.astype(np.uint8))
    found = clap_pyro.discover(tmp_path / "still.npy", tmp_path / "out", read_options=TIMED)
    assert found.model is None and found.laws["sequences"][0]["laws"] == []
    assert "nothing moves beyond the noise" in found.report.read_text(encoding="utf-8")
    assert sorted(file.name for file in found.report.parent.iterdir()) == [
        "laws.csv",
        "report.html",
    ]


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_a_small_thing_is_measured_at_the_clips_own_size_and_comes_before_the_light(tmp_path):
    path, gain = line((30.3, 40.2), (350.1, 200.6), 24), line(0.7, 1, 24)[:, None, None, None]
    frames = draw(texture(240, 384, grain=24), [path], radius=2.5) * gain
    np.save(tmp_path / "clip.npy", frames[None].round().astype(np.uint8))
    found = clap_pyro.discover(
        tmp_path / "clip.npy", tmp_path / "out", steps=1, read_options=TIMED, progress_bar=False
    )
    assert found.model.domain.shape[:2] == (80, 128)
    places = found.tracks.in_units().select("x", "y").values[0, :, :, 0]
    np.testing.assert_allclose(places, path, atol=0.3)
    encoded = found.model.network.encoded(found.model.episode(tmp_path / "clip.npy", [5]))
    assert encoded.context.present.all()
    names = [law["name"] for law in found.laws["sequences"][0]["laws"]]
    assert set(names[:2]) == {"x", "y"} and "exposure" in names[2:4]


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_light_alone_has_a_law_and_may_replace_a_still_result(tmp_path):
    settings = {"read_options": TIMED, "steps": 1, "progress_bar": False}
    for name, gain in {"still": np.ones(24), "dawn": line(0.6, 1, 24)}.items():
        frames = texture(48, 64) * gain[:, None, None, None]
        np.save(tmp_path / f"{name}.npy", frames[None].round().astype(np.uint8))
        found = clap_pyro.discover(tmp_path / f"{name}.npy", tmp_path / "out", **settings)
    law = found.laws["sequences"][0]["laws"][0]
    assert (law["name"], law["form"]) == ("exposure", "line")
