"""The rehearsal, on small scenes whose degrees of freedom are known."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pyro import poutine
from scipy.stats import multivariate_t, spearmanr

import clap_pyro
from clap_pyro.laws import LawSpec, Points
from clap_pyro.laws.course import Courses
from clap_pyro.laws.readable.series import Series
from clap_pyro.nets.digest import Digest, Tints
from clap_pyro.nets.learnt import LearntEncoder
from clap_pyro.nets.thing import ThingAutoencoder
from clap_pyro.rehearsal import axes, prior
from clap_pyro.rehearsal.excerpts import Excerpts, whole_frames
from clap_pyro.rehearsal.plan import rehearse
from clap_pyro.rehearsal.sketch import Sketch, Stage
from clap_pyro.training import rehearsing

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")

T = np.linspace(-1, 1, 12)
DOWN, ACROSS = np.mgrid[:16, :16] / 16


def sequences(heights):
    return clap_pyro.Sequences((128 + 100 * heights).clip(0, 255).astype(np.uint8)[..., None])


def excerpts_of(data, digest, frames):
    x = np.broadcast_to(T[:, None], (len(data), len(T), 1))
    return Excerpts.of(partial(whole_frames, data, digest), data.observed, x, frames)


def small_stage():
    return Stage(excerpts_of(actions(4, 2), Digest((16, 16, 1)), 48), 0.012, 1)


def rehearsed(data, beta=0.012, effort=0.5):
    digest = Digest(data.shape[2:])
    plan = rehearse(excerpts_of(data, digest, 2400), beta, effort, may_share=True)
    encoder = LearntEncoder(data.shape[2:], plan.moving, plan.angles, 1)
    encoder.load_state_dict(plan.encoder | digest.state_dict(prefix="digest."), strict=False)
    poses = encoder(torch.from_numpy(data.to_array()).flatten(0, 1))[:, : plan.moving]
    return plan, poses.detach().numpy()


def two_modes(count=200):
    """Their pictures are far from orthogonal, so only their laws can part them."""
    a, b, c, d = np.random.default_rng(0).uniform(-1, 1, (4, count, 1))
    factors = 0.4 * a + 0.4 * b * T, 0.6 * np.sin((5 + c) * T + np.pi * d)
    modes = np.cos(np.pi * ACROSS), 0.7 * np.cos(np.pi * ACROSS) + 0.7 * np.cos(np.pi * DOWN)
    heights = sum(f[..., None, None] * mode for f, mode in zip(factors, modes, strict=True))
    return sequences(0.7 * heights), factors


def worst_correlation(poses, factors):
    return min(max(abs(spearmanr(z, f.ravel())[0]) for z in poses.T) for f in factors)


def test_the_laws_count_and_part_two_modes():
    data, factors = two_modes()
    plan, poses = rehearsed(data)
    assert (plan.moving, plan.angles, plan.law) == (2, 0, None)
    assert worst_correlation(poses, factors) > 0.98


def test_a_look_that_shifts_the_picture_is_kept_out_of_the_pose():
    start, slope, look = np.random.default_rng(0).uniform(-1, 1, (3, 200, 1))
    factor = 0.2 * start + 0.4 * np.sign(slope) * T
    shown, look = (factor + 0.4 * look)[..., None, None], look[..., None, None]
    data = sequences(0.5 * shown * np.cos(np.pi * ACROSS) + 0.5 * look * np.cos(np.pi * DOWN))
    assert worst_correlation(shown.reshape(-1, 1), [factor]) < 0.85
    assert worst_correlation(rehearsed(data, effort=0.3)[1], [factor]) > 0.97


def test_without_the_laws_they_stay_mixed():
    data, factors = two_modes()
    assert worst_correlation(rehearsed(data, beta=1e-5, effort=0.2)[1], factors) < 0.98


def test_a_few_sequences_that_move_differently_share_no_course():
    assert rehearsed(two_modes(20)[0], effort=0.25)[0].law is None


def test_a_pose_of_angles_alone_can_grow():
    sketch = Sketch(small_stage(), 1, 1)
    sketch.change_axes(torch.eye(0, 2))
    assert sketch.moving == 3 and sketch.head.weight.shape[0] == 4


def test_a_travelling_wave_is_one_angle():
    start, speed = np.random.default_rng(0).uniform(-1, 1, (2, 200, 1))
    phase = np.pi * start + 4 * speed * T
    plan, poses = rehearsed(sequences(np.cos(2 * np.pi * ACROSS - phase[..., None, None])))
    assert (plan.moving, plan.angles) == (1, 1)
    gaps = (np.pi * poses[:, 0] + way * phase.ravel() for way in (1, -1))
    assert max(abs(np.exp(1j * gap).mean()) for gap in gaps) > 0.99


@pytest.mark.parametrize(("count", "twist", "found"), [(64, 0.4, -0.4), (64, 0, 0), (3, 0.4, 0)])
def test_what_a_twist_adds_to_an_angle_is_taken_out(count, twist, found):
    start, speed, pace, phase = np.random.default_rng(0).uniform(-1, 1, (4, count, 1))
    other = 0.5 * np.sin((6 + pace) * T + np.pi * phase)
    angle = (start + speed * T + twist * other + 1) % 2 - 1
    poses = torch.tensor(np.stack([angle, other], -1)).float()
    stage = small_stage()
    stage.poses, stage.data = lambda *_: poses, SimpleNamespace(sequences=count)
    assert axes.shear(stage, Sketch(small_stage(), 2, 1)).item() == pytest.approx(found, abs=0.03)


def test_a_ring_keeps_the_concept_beside_it_and_not_its_own_harmonic():
    turn, other = 2 * torch.pi * torch.rand(2, 500)
    z = torch.stack(
        [turn.cos(), turn.sin(), (2 * turn).cos() + other - torch.pi, (2 * turn).cos()], 1
    )
    (kept,) = axes._beside(z - z.mean(0), z[:, :2]).T
    assert abs(np.corrcoef(kept, other)[0, 1]) > 0.98


@pytest.mark.parametrize("is_wound", [True, False])
def test_two_concepts_that_turn_with_an_angle_become_their_amplitude(is_wound):
    torch.manual_seed(0)
    turn = 2 * torch.pi * torch.rand(60, 1) + torch.tensor(2 * T).float()
    bend, other = torch.sin(7 * torch.rand(2, 60, 1) + torch.tensor(4 * T).float())
    ring = torch.stack([turn.cos(), turn.sin()], -1)
    pair = ring * bend[..., None] if is_wound else torch.stack([bend, other], -1)
    features, x = torch.cat([ring, pair], -1), torch.tensor(T).float().expand(60, -1)[..., None]
    stage = Stage(Excerpts(x, features, features / 2, torch.eye(4), 60, 6), 0.01, 0.2)
    stage.teach(sketch := Sketch(stage, 3, 1), features, 600)
    found = axes.unwound(stage, sketch)
    assert (found is not None) == is_wound
    if is_wound:
        _, amplitude = stage.poses(found).flatten(0, 1).T
        assert abs(spearmanr(amplitude, bend.ravel())[0]) > 0.95


def test_exchanging_channels_exchanges_the_tints():
    small, tints = torch.rand(40, 3, 4, 4), Tints(16, 2)
    with torch.no_grad():
        tints.calibrate(small)
    found = tints(small).view(40, 3, 2)
    assert torch.allclose(tints(small.flip(1)).view(40, 3, 2), found.flip(1), atol=1e-6)
    assert found.std((0, 1)).tolist() == pytest.approx([0.4, 0.4], rel=0.02)


def test_a_targets_look_has_the_mean_and_spread_of_the_contexts(tmp_path):
    model = clap_pyro.train(actions(6, 2), tmp_path, preset="learnt", steps=3)
    network, still = model.network, model.config.model.still
    episode = model.episode(actions(1, 1), [8, 9], with_answers=True)
    network.residual_check = None
    trace = poutine.trace(network.guide).get_trace(episode)
    seen, drawn = trace.nodes["z_context"]["value"], trace.nodes["z_target"]["fn"]
    spread = (seen.var(1, correction=0) + network.sigma_z**2).sqrt()
    assert torch.allclose(drawn.mean[:, 0, still], seen.mean(1)[:, still], atol=1e-6)
    assert torch.allclose(drawn.stddev[:, 0, still], spread[:, still], atol=1e-6)


def test_the_stride_of_a_walker_is_rehearsed_and_is_no_stretch(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsing, "_FULL_STEPS", 7)
    data = clap_pyro.generate("walker", 32)
    calibrate, seeds = ThingAutoencoder.calibrate, itertools.count()

    def as_on_another_device(*args):
        torch.manual_seed(next(seeds))
        calibrate(*args)

    monkeypatch.setattr(ThingAutoencoder, "calibrate", as_on_another_device)
    laws = ["auto"] * 3 + ["still"] * 24  # The survey alone expects one more.
    clap_pyro.train(data, tmp_path, validation=data[:2], preset="scene", law=laws, steps=1)
    model, new = clap_pyro.load(tmp_path), clap_pyro.generate("walker", 4, seed=1)
    assert [c.name for c in model.network.descriptions[:3]] == ["x", "y", "shape_0"]
    strides = model.encode(new)[..., 2, 0].ravel()
    assert abs(spearmanr(strides, new.factors[..., -1].ravel())[0]) > 0.95
    blank = clap_pyro.Sequences(np.zeros_like(data[:4].to_array()))
    with pytest.raises(clap_pyro.InputError, match="do not show thing 1"):
        clap_pyro.train(blank, tmp_path / "blank", config=model.config)


def test_a_malformed_layout_is_named(tmp_path):
    config = {"model": {"network_options": {"scene": {"layout": {"things": {"free": 1}}}}}}
    with pytest.raises(clap_pyro.InputError, match="layout is wrong"):
        clap_pyro.train(actions(2, 2), tmp_path, preset="scene", config=config, steps=1)


def actions(count, kinds, seed=0):
    """Each sequence is one of some fixed, jerky successions of pictures, at its own brightness."""
    amounts = np.random.default_rng(9).uniform(-1, 1, (kinds, len(T), 4))
    modes = np.stack([np.cos(np.pi * k * axis) for k in (1, 2) for axis in (DOWN, ACROSS)])
    level = np.random.default_rng(seed).uniform(-0.3, 0.3, (count, 1, 1, 1)) * (seed is not None)
    return sequences(0.25 * np.tensordot(amounts, modes, 1)[np.arange(count) % kinds] + level)


def test_one_shared_course_is_found():
    steps = np.cos(2 * np.pi * ACROSS - 2 * T[:, None, None])
    levels = np.random.default_rng(0).uniform(-0.3, 0.3, (40, 1, 1, 1))
    assert rehearsed(sequences(0.5 * steps + levels), effort=0.3)[0].law == "course"


def test_a_few_actions_become_courses_that_fill_a_gap_and_survive_loading(tmp_path):
    clap_pyro.train(actions(120, 3), tmp_path, preset="learnt", steps=300, progress_bar=False)
    model, new = clap_pyro.load(tmp_path), actions(6, 3, seed=1)
    assert model.config.model.law_options["courses"]["count"] == 3
    frames = new.to_array().astype(float)
    own = np.square(frames.mean(1) - frames[:, 5]).mean()
    assert np.square(model.predict(new, [5])[:, 5] - frames[:, 5]).mean() < 0.25 * own
    swapped = clap_pyro.edit(model, new[:3], [(new[[4, 5, 3]], "still")]).astype(float)
    gift = frames[[4, 5, 3]] - actions(6, 3, None).to_array()[[4, 5, 3]]
    wanted = actions(3, 3, None).to_array() + gift
    assert np.square(swapped - wanted).mean() < 0.5 * np.square(frames[:3] - wanted).mean()


def test_a_law_that_was_asked_for_is_kept(tmp_path):
    settings = {"preset": "learnt", "law": "gp", "steps": 30, "progress_bar": False}
    assert clap_pyro.train(actions(60, 3), tmp_path, **settings).config.model.law == ["gp"]


@pytest.mark.parametrize(
    "model",
    [
        {"law": "gp,gp"},
        {"concept_size": 2},
        {"encoder": "patch"},
        {"still": [1]},
        {"network_options": {"learnt": {"angles": 1}}},
        {"concepts": 9, "network_options": {"learnt": {"moving": 7, "fixed_pose": True}}},
    ],
)
def test_settings_that_a_rehearsal_would_override_are_refused(model, tmp_path):
    with pytest.raises(clap_pyro.InputError, match="networks learnt"):
        clap_pyro.train(actions(4, 2), tmp_path, preset="learnt", config={"model": model}, steps=2)


def test_the_settings_of_a_run_repeat_its_rehearsal(tmp_path):
    first = clap_pyro.train(actions(6, 2), tmp_path / "first", preset="learnt", steps=20)
    again = clap_pyro.train(actions(6, 2), tmp_path / "again", config=first.config)
    poses = (model.network.autoencoder.encoder.pose[0].weight for model in (first, again))
    assert torch.equal(*poses)


def test_fine_tuning_keeps_the_pose_unless_it_is_freed(tmp_path):
    def pose(name, **settings):
        model = clap_pyro.train(actions(6, 2), tmp_path / name, steps=3, **settings)
        return model.network.autoencoder.encoder.pose[0].weight

    freed = {"model": {"network_options": {"learnt": {"fixed_pose": False, "dropout": 0}}}}
    first = pose("first", preset="learnt")
    assert pose("kept", start_from=tmp_path / "first").equal(first)
    assert not pose("freed", start_from=tmp_path / "first", config=freed).equal(first)


def test_the_evidence_of_courses_is_the_sum_over_them():
    law = Courses(LawSpec(2, 1, 1, 0.1), count=3)
    x, z = torch.rand(1, 5, 1, 1).expand(-1, -1, 2, -1), 0.1 * torch.randn(1, 5, 2, 1)
    terms = []
    for k in range(3):
        with poutine.condition(data={"course": torch.full((1, 1, 1), k)}):
            terms.append(law.model(x).log_prob(z[..., 0])[:, :4].sum() - math.log(3))
    mask = (torch.arange(5) < 4).view(1, 5, 1).expand(-1, -1, 2)
    assert torch.allclose(law.evidence(Points(x, z, mask)), torch.stack(terms).logsumexp(0))


def test_the_priors_cost_is_a_student_density():
    x, z = torch.rand(1, 7, 1), 3 * torch.randn(1, 7, 1)
    laws, rows = prior.Prior(x), torch.zeros(1).long()
    logits = torch.full((laws.components, 1), -math.inf).index_fill(0, torch.tensor(5), 0)
    cost = laws.cost(laws.rotated(z, rows).square(), rows, torch.tensor(2.0), logits)
    shape = 2 * (np.eye(7) + 30 * prior._kernels(x.double())[1][0].numpy())
    entropy = math.log(2 * math.pi * math.e) / 2
    expected = -multivariate_t(shape=shape, df=10).logpdf(z.flatten()) / 7 - entropy
    assert cost.item() == pytest.approx(expected, rel=1e-3)


def test_a_change_of_axes_leaves_the_drawing_alone():
    stage = small_stage()
    excerpts, sketch, rows = stage.data, Sketch(stage, 3, 1), torch.arange(4)
    before = sketch.decode(*sketch.encode(excerpts, rows))
    sketch.shift(torch.tensor([0.3, -0.2]))
    sketch.change_axes(torch.tensor([[1.0, 2.0], [-0.5, 1.0]]))
    assert torch.allclose(sketch.decode(*sketch.encode(excerpts, rows)), before, atol=1e-5)


def test_an_angle_does_not_jump_within_a_row_of_a_matrix():
    t = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))[None, None]
    true = torch.tensor([0.0, 0.1, 0.2, -0.2, -0.1, 0.0, 0.9, 1.0, 1.1])
    series = Series.of(t, ((true + 1) % 2 - 1)[None, None], torch.ones(1, 1, 9))
    steps = series.unwrapped(torch.tensor([True]), along_time=False).z.view(3, 3).diff()
    assert torch.allclose(steps, torch.full_like(steps, 0.1), atol=1e-6)


@pytest.mark.parametrize(("count", "length"), [(1, 40), (3, 2), (30, 1)])
def test_scant_data_and_blank_frames_come_back_as_they_are(count, length, tmp_path):
    data = clap_pyro.Sequences(np.full((count, length, 16, 16, 3), 90, np.uint8))
    model = clap_pyro.train(data, tmp_path, preset="learnt", steps=20, progress_bar=False)
    assert np.abs(clap_pyro.edit(model, data, []).astype(int) - 90).max() <= 3
