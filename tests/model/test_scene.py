"""The general recipe: its measures, its law for still concepts, and whole runs."""

import copy
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from torch.distributions import MultivariateNormal

import clap_pyro
from clap_pyro import InputError, LawSpec, Points
from clap_pyro.analysis import name_concepts, named_values, score_world
from clap_pyro.conditional import UseMeans
from clap_pyro.data import WORLDS
from clap_pyro.data.episodes import Episode
from clap_pyro.laws.course import Course
from clap_pyro.laws.still import Still
from clap_pyro.nets.scene import SceneAutoencoder
from clap_pyro.testing import check_law
from clap_pyro.vision.embedding import Embedding, axes_needed
from clap_pyro.vision.estimates import spin_centre
from clap_pyro.vision.pose import Pose, moments
from tests.model.test_evidence import assert_doubted_and_harmless


def test_a_pose_moves_a_picture_by_what_it_says():
    down, across = torch.meshgrid(*(torch.arange(n) - n / 2 + 0.5 for n in (32, 48)), indexing="ij")
    blob = torch.exp(-(across**2 / 8 + down**2 / 8))[None, None]
    rest = Pose(torch.zeros(1, 2), torch.zeros(1), torch.ones(1, 2))
    goal = Pose(torch.tensor([[9.0, -3.0]]), torch.tensor([torch.pi / 2]), torch.tensor([[1.5, 1]]))
    moved = rest.moved(blob, goal)
    middle, covariance = moments(moved[:, 0])
    torch.testing.assert_close(middle, goal.place, atol=0.01, rtol=0)
    torch.testing.assert_close(covariance[0], torch.tensor([[4.0, 0], [0, 9]]), atol=0.45, rtol=0)
    window = (-10, -8, 10, 8)
    again = goal.placed(goal.upright(moved, window, (48, 60)), window, (32, 48))
    torch.testing.assert_close(again, moved, atol=0.06, rtol=0)


def test_a_footprint_holds_all_that_is_drawn():
    pose = Pose(60 * torch.rand(200, 2) - 30, 7 * torch.rand(200), 0.4 + torch.rand(200, 2))
    window, size = (-3, -7, 9, 4), (40, 56)
    for frame in range(200):
        one = pose[torch.tensor([frame])]
        drawn = one.placed(torch.ones(1, 1, 11, 12), window, size)[0, 0]
        ((left, top),), (height, width) = one.footprint(window, size)
        assert height * width < 0.5 * drawn.numel()
        drawn[top : top + height, left : left + width] = 0
        assert not drawn.any()


def test_a_chart_gives_each_way_of_changing_one_axis():
    turn, height = torch.rand(2, 500)
    roll = torch.stack([(5 * turn).cos(), (5 * turn).sin(), 2 * height], 1)
    assert (axes_needed(roll), axes_needed(roll[:, :2])) == (2, 1)
    embedding = Embedding(3, 2)
    embedding.calibrate(roll[:400])
    places = torch.cat([turn[400:, None], height[400:, None], embedding(roll[400:])], 1)
    weaker, stronger = places.T.corrcoef()[:2, 2:].abs().sort(1).values.T
    assert stronger.min() > 0.98 and weaker.max() < 0.25


def test_the_course_law_keeps_the_contract_and_reads_no_frame(make_network, make_episode):
    check_law(Course)
    network, episode = make_network("course", still=[1]), make_episode("cctct")
    drawn = poutine.trace(network.guide).get_trace(episode).nodes["z_target"]["fn"].mean
    inverted = Episode(
        replace(episode.context, y=~episode.context.y), replace(episode.target, y=None)
    )
    with UseMeans():
        predicted = network.sample_concepts(inverted)
    torch.testing.assert_close(predicted[:, :, 0], drawn[:, :, 0])


def test_a_layout_must_fit_the_concepts():
    with pytest.raises(InputError, match="has 11 concepts"):
        SceneAutoencoder((16, 16, 1), 4)
    with pytest.raises(InputError, match="layout is wrong"):
        SceneAutoencoder((16, 16, 1), 11, layout={"things": [{"turning": "twirl"}]})


def test_the_still_law_keeps_the_contract_and_has_the_exact_evidence():
    check_law(Still)
    law, z = Still(LawSpec(1, 1, 1, 0.1)), torch.tensor([0.3, 0.5, 9.0, 0.4])
    mask = torch.tensor([True, True, False, True])
    points = Points(torch.zeros(1, 4, 1, 1), z.view(1, 4, 1, 1), mask.view(1, 4, 1))
    exact = MultivariateNormal(torch.zeros(3), 1 + law.variance() * torch.eye(3)).log_prob(z[mask])
    assert law.evidence(points).item() == pytest.approx(exact.item(), rel=1e-4)


def test_the_guide_takes_still_targets_from_the_context(make_network, make_episode):
    network = make_network("gp", still=[1], concept_size=1)
    episode = network.encoded(make_episode("cctct"))
    trace = poutine.trace(network.guide).get_trace(episode)
    means, context = trace.nodes["z_target"]["fn"].mean, trace.nodes["z_context"]["value"]
    torch.testing.assert_close(means[:, :, 0], episode.target.loc[:, :, 0])
    torch.testing.assert_close(means[0, :, 1], context[0, :, 1].mean(0).expand(2, 1))


@pytest.fixture(scope="module")
def thrown(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("thrown"), clap_pyro.generate("thrown", 60, seed=3)
    np.savez(folder / "mine.npz", images=data.to_array(), inputs=data.inputs)
    settings = {"steps": 20, "device": "cpu", "progress_bar": False}
    return clap_pyro.train(folder / "mine.npz", folder / "run", **settings)


def test_a_file_with_no_settings_gets_concepts_that_predict_and_swap(thrown):
    model, data = clap_pyro.load(thrown.path), clap_pyro.generate("thrown", 12, seed=4)
    assert model.config.model.concept_laws[:3] == ["auto", "auto", "still"]
    scores = score_world(model, "thrown", data)
    assert scores["gap"] < 0.04 and scores["swap"] < 0.06 and scores["correlation"] > 0.99


@pytest.mark.parametrize("shown", ["noise", "background"])
def test_a_frame_without_the_thing_is_doubted(thrown, shown):
    data = clap_pyro.generate("thrown", 4, seed=4)
    frame = np.median(data.to_array(), 1)
    if shown == "noise":
        frame = np.random.default_rng(0).integers(256, size=frame.shape)
    assert_doubted_and_harmless(thrown, data, frame)


def test_a_thing_that_the_edge_cuts_is_doubted(thrown):
    data = clap_pyro.generate("thrown", 4, seed=4)
    factors, info = data.factors.copy(), WORLDS["thrown"].info
    factors[:, 5, info.factor_names.index("x")] = 64
    table = clap_pyro.concept_table(thrown, clap_pyro.Sequences(info.render(factors), data.inputs))
    deviations = table.select("x").deviations[:, :, 0, 0]
    assert (deviations[:, 5] > 30 * np.median(deviations)).all()


def test_labels_on_frames_without_the_thing_do_not_spoil_its_name(thrown, tmp_path):
    data = clap_pyro.generate("thrown", 3, seed=4)
    factors, info = data.factors.copy(), WORLDS["thrown"].info
    x = factors[..., info.factor_names.index("x")]
    x[:, 10:] = 200
    away = clap_pyro.Sequences(info.render(factors), data.inputs)
    rows = (f"{s},{n},{x[s, n]}" for s, n in np.ndindex(x.shape))
    (tmp_path / "x.csv").write_text("\n".join(["sequence,frame,across", *rows]))
    named = name_concepts(thrown, away, tmp_path / "x.csv", tmp_path / "run")
    found = named_values(named, named.encode(away))["across"]
    np.testing.assert_allclose(found, np.where(x < 200, x, np.nan), atol=0.5)


def test_no_weight_can_move_a_pose(thrown):
    frames = torch.from_numpy(clap_pyro.generate("thrown", 1, seed=4).to_array()[0])
    shaken = copy.deepcopy(thrown.network)
    for weight in shaken.parameters():
        weight.data.normal_()
    before, after = thrown.network.encode(frames), shaken.encode(frames)
    assert torch.equal(before[:, :2], after[:, :2]) and not torch.equal(before, after)


@pytest.mark.parametrize("offset", [0.0, 0.3])
def test_the_point_of_spin_is_found_from_the_wobble(offset):
    t = torch.linspace(0, 2, 12).expand(20, -1)
    turn = (2 + 2 * torch.rand(20, 1)) * t
    path = torch.randn(20, 1, 2) * t[..., None] ** 2 + 0.01 * torch.randn(20, 12, 2)
    middle = path + offset * torch.stack([turn.cos(), turn.sin()], -1)
    found = spin_centre(middle, turn, torch.ones(20, 12, 1), t)
    assert found[0].tolist() == pytest.approx([offset, 0], abs=0.01 * bool(offset))


def test_frames_that_were_measured_beforehand_encode_alike(thrown):
    network, feed = thrown.network, thrown.feed(clap_pyro.generate("thrown", 3, seed=4))
    rows, target = np.array([2, 0]), np.arange(16) % np.array([[3], [5]]) == 0
    direct, cached = (
        network.encoded(feed.episode(rows, ~target, target, with_answers=True, measures=measures))
        for measures in (None, feed.measures(network))
    )
    assert cached.context.y is None and torch.equal(cached.target.y, direct.target.y)
    torch.testing.assert_close(cached.context.loc, direct.context.loc)
    torch.testing.assert_close(cached.target.loc, direct.target.loc)


def test_a_scene_predicts_from_any_episode_and_in_parallel(thrown):
    network, data = thrown.network, clap_pyro.generate("thrown", 3, seed=4)
    episode = thrown.episode(data, [4, 5])
    answered = network.encoded(thrown.episode(data, [4, 5], with_answers=True))
    torch.testing.assert_close(
        network.predict(answered), network.predict(episode), atol=0.1, rtol=0
    )
    draws = Predictive(network.model, num_samples=2, parallel=True)(episode)["y_target"]
    assert draws.shape == (2, 3, 2, 1, 64, 64, 3)
    assert network.encode(torch.zeros(0, 64, 64, 3)).shape == (0, network.concepts, 1)


def test_such_a_run_resumes_and_copies(thrown):
    data = thrown.path.with_name("mine.npz")
    model = clap_pyro.train(data, thrown.path, steps=22, resume=True, progress_bar=False)
    assert model.history()[-1]["step"] == 22
    twin, frames = copy.deepcopy(model.network), torch.from_numpy(np.load(data)["images"][0])
    expected = twin.encode(frames)
    model.network.autoencoder.scene.background.add_(100)
    assert torch.equal(twin.encode(frames), expected)


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_a_race_goes_on_with_the_best_candidate(dots, tmp_path, caplog):
    config = {"training": {"race": ["surfaces", "few-sequences", "many-sequences"]}}
    with caplog.at_level(logging.INFO, "clap_pyro"):
        model = clap_pyro.train(dots(), tmp_path, config=config, steps=10, progress_bar=False)
    scores, winner = next(r.args for r in caplog.records[::-1] if "brief race" in r.msg)
    assert "surfaces" not in scores  # It needs colour.
    assert winner == min(scores.split(", "), key=lambda row: float(row.split()[1])).split()[0]
    assert model.config.model.law == [{"few-sequences": "gp", "many-sequences": "anp"}[winner]]
