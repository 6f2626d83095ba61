"""Forces are found with their true constants, predict what follows, and take interventions."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from scipy.interpolate import make_interp_spline

import clap_pyro
from clap_pyro import Forces, InputError, LawSpec
from clap_pyro.analysis import save_force_chart
from clap_pyro.analysis.summaries import shared_laws
from clap_pyro.analysis.table_laws import TableLaws
from clap_pyro.conditional import UseMeans
from clap_pyro.data.generators.worlds.motions import collisions
from clap_pyro.laws.forces.mechanics import Mechanics
from clap_pyro.testing import check_law
from tests.laws.force_tracks import TIMES, paths, simulate, table


def spring(distance):
    return 3 * (distance - 15)


def fitted(tracks):
    return TableLaws.of(tracks, None, "forces")


def constants(laws):
    entries = [entry for entry in shared_laws(laws, 0) if entry["form"] != "unexplained"]
    return {
        f"{entry['form']}/{name}": ends["mean"]
        for entry in entries
        for name, ends in entry["constants"].items()
        if name != "roughness"
    }


def predicted(laws, hidden, removed=(), draws=0):
    """``(sequence, hidden frame, thing, axis)``, through the group's own Pyro program."""
    (group,) = laws.groups
    shown = np.setdiff1d(range(laws.x.shape[1]), hidden)
    context, target = (laws.points(group, np.s_[:, frames]) for frames in (shown, list(hidden)))
    target.mask[..., list(removed)] = False
    with UseMeans(), pyro.plate("batch", len(context.z), dim=-3):
        values = group.model(context, target, None).values
    found = values.fn.sample([draws]) if draws else values.fn.mean
    return values.targets(found)[..., 0].unflatten(-1, (-1, 2)).numpy()


@pytest.fixture(scope="module")
def sprung():
    truth = paths(pull=spring)
    return truth, fitted(table(truth))


@pytest.fixture(scope="module")
def billiards():
    rng, draw = np.random.default_rng(0), collisions(2, 7, 48, (10, 22))["x1"].sample
    truth = np.array([draw(rng, TIMES)[0] for _ in range(30)]).reshape(30, -1, 2, 2)
    return truth, fitted(table(truth))


def test_a_spring_is_found(sprung):
    truth = {"spring/stiffness": 3, "spring/rest_length": 15}
    assert constants(sprung[1]) == pytest.approx(truth, rel=0.005)


def test_contacts_and_walls_are_found(billiards):
    walls = {"left": 7, "top": 7, "right": 41, "bottom": 41, "restitution": 1}
    truth = {"contact/radius": 7, "contact/restitution": 1}
    truth |= {f"walls/{name}": value for name, value in walls.items()}
    assert constants(billiards[1]) == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize(
    ("forces", "truth"),
    [
        ({}, {}),
        ({"field": (0, 20)}, {"field/x": 0, "field/y": 20}),
        ({"things": 1, "drag": 0.8}, {"drag/rate": 0.8}),
        (
            {"things": 1, "field": (0, 40), "floor": (55, 0.8)},
            {"field/x": 0, "field/y": 40, "walls/bottom": 55, "walls/restitution": 0.8},
        ),
        (
            {"things": 3, "pull": lambda distance: 80 / distance},
            {"attraction/strength": 80, "attraction/power": 1},
        ),
        (
            {"pull": spring, "masses": np.array([1, 2.5])},
            {"spring/stiffness": 3, "spring/rest_length": 15, "masses/thing_2": 2.5},
        ),
    ],
)
def test_the_true_forces_are_found_and_no_others(forces, truth):
    assert constants(fitted(table(paths(**forces)))) == pytest.approx(truth, rel=0.02, abs=0.02)


def test_things_with_accelerations_of_their_own_share_no_force():
    rng = np.random.default_rng(0)
    start, speed, acceleration = rng.normal((30, 0, 3), (10, 5, 3), (16, 1, 2, 2, 3)).T
    t = TIMES[:, None]
    assert not constants(fitted(table((start + speed * t + acceleration * t**2).T)))


def test_noise_about_a_place_meets_no_wall():
    places = np.random.default_rng(1).uniform(10, 50, (16, 1, 2, 2)).repeat(len(TIMES), 1)
    assert not constants(fitted(table(places, noise=0.1)))


def test_a_pause_in_the_frames_does_not_hide_a_spring():
    times = np.r_[TIMES[:8], TIMES[8:] + 3]
    tracks = table(paths(pull=spring, times=times), times)
    assert TableLaws.untrained(tracks, "forces").groups[0].function.terms == ("spring",)


def test_forces_that_independent_laws_beat_come_with_a_warning():
    rng = np.random.default_rng(0)  # Each thing circles the middle at a rate of its own.
    angles = rng.uniform(1.5, 2.5, (24, 1, 2, 1)) * TIMES[:, None, None]
    cos, sin = rng.normal(0, 6, (2, 24, 1, 2, 2))
    with pytest.warns(clap_pyro.ClapWarning, match="may be wrong"):
        fitted(table(32 + cos * np.cos(angles) + sin * np.sin(angles), noise=0.3))


def test_a_force_with_no_name_is_learnt_and_charted(tmp_path):
    tracks = table(paths(pull=lambda distance: 15 + 12 * np.sin(distance / 3)))
    learnt, _ = shared_laws(fitted(tracks), 0)
    pulls = [ends["mean"] for ends in learnt["constants"].values()]
    truth = 15 + 12 * np.sin(np.array(learnt["distances"]) / 3)
    assert learnt["form"] == "learnt" and pulls[2:-1] == pytest.approx(truth[2:-1], abs=1)
    save_force_chart(tracks[:8], tmp_path / "force.png")
    assert (tmp_path / "force.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("hidden", [range(11, 16), range(6, 9), [0, 1], [1, 5]])
def test_hidden_frames_are_predicted_through_collisions(billiards, hidden):
    truth, laws = billiards
    errors = np.linalg.norm(predicted(laws, hidden) - truth[:, list(hidden)], axis=-1)
    assert errors.mean() < 0.2  # Things travel 3 px a frame.
    low, high = np.quantile(predicted(laws, hidden, draws=60), [0.05, 0.95], axis=0)
    measured = laws.table.values[:, list(hidden)].reshape(low.shape)
    assert 0.8 < ((low < measured) & (measured < high)).mean() < 0.98


def test_look_alikes_that_change_labels_in_a_gap_are_told_apart(billiards):
    truth, laws = billiards
    values = laws.table.values.copy()
    values[:, 9:] = values[:, 9:, [2, 3, 0, 1]]
    found = predicted(replace(laws, table=laws.table.replace(values=values)), [6, 7, 8, 15])
    assert np.abs(found[:, :3] - truth[:, 6:9]).mean() < 0.1
    assert np.abs(found[:, 3] - truth[:, 15, ::-1]).mean() < 0.1  # It keeps the latest labels.


def following(truth, **forces):
    """The frames after the eighth, under other forces, from the true state there."""
    found = []
    for path in truth[:3]:
        velocity = make_interp_spline(TIMES, path, k=7)(TIMES[7], 1)
        found.append(simulate(path[7], velocity, TIMES[7:] - TIMES[7], **forces)[1:])
    return np.array(found)


def test_do_changes_a_constant_from_the_last_frame_on(sprung):
    truth, laws = sprung
    with poutine.do(data={"law_0/spring/stiffness": torch.tensor(6.0)}):
        stiffer = predicted(laws, range(8, 16))[:3]
    assert np.abs(stiffer - following(truth, pull=lambda d: 2 * spring(d))).max() < 0.2
    assert np.abs(stiffer - truth[:3, 8:]).max() > 2


def test_a_far_condition_and_a_do_in_a_gap_are_warned_of(sprung):
    stiffer = {"law_0/spring/stiffness": torch.tensor(6.0)}
    with pytest.warns(clap_pyro.ClapWarning, match="far outside"), poutine.condition(data=stiffer):
        predicted(sprung[1], [15])
    with pytest.warns(clap_pyro.ClapWarning, match="not in a gap"), poutine.do(data=stiffer):
        predicted(sprung[1], [5])


def test_a_thing_that_is_removed_pulls_no_more(sprung):
    truth, laws = sprung
    alone = predicted(laws, range(8, 16), removed=[2, 3])[:3, :, 0]
    assert np.abs(alone - following(truth)[:, :, 0]).max() < 0.2


def test_surprise_points_at_a_kick(sprung):
    truth = sprung[0].copy()
    kicked = make_interp_spline(TIMES, truth[0], k=7)(TIMES[9], 1) + np.array([[0, 0], [4, 0]])
    truth[0, 9:] = simulate(truth[0, 9], kicked, TIMES[9:] - TIMES[9], pull=spring)
    found = clap_pyro.surprise(table(truth), law="forces")["surprise"]
    assert found[0].argmax() in (8, 9, 10) and found[0].max() > found[1:].max()


def test_a_thing_may_be_absent_from_frames_and_from_whole_sequences():
    truth = paths(pull=spring)
    truth[:4, :, :1], truth[:4, :, 1] = paths(things=1, count=4), np.nan
    truth[4:8, 5:7, 0] = np.nan
    expected = {"spring/stiffness": 3, "spring/rest_length": 15}
    assert constants(fitted(table(truth))) == pytest.approx(expected, rel=0.01)


def test_an_impact_keeps_momentum_and_runs_backwards():
    values = {"contact/radius": 1, "contact/restitution": 0.5, "masses/thing_2": 3}
    tensors = {name: torch.tensor([value]).double() for name, value in values.items()}
    mechanics, both = Mechanics(tensors, 2, 0.3, (1, 9)), torch.ones(2, 1, dtype=torch.bool)
    q, v = torch.tensor([[[0, 5], [0, 0]], [[4, 0], [0, 0]]]).double()[..., None, None]
    *after, _ = mechanics.flow(q, v, torch.tensor([2.0]).double(), both)
    assert after[1][0].flatten().tolist() == pytest.approx([-0.5, 1.5])
    assert after[0][0].flatten().tolist() == pytest.approx([3 - 0.5 * 1.25, 5 + 1.5 * 1.25])
    back = mechanics.flow(*after, torch.tensor([-2.0]).double(), both)
    assert torch.allclose(back[0], q) and torch.allclose(back[1], v)


def test_it_keeps_the_contract_of_a_law():
    checks = "shapes", "order", "masking", "empty_context", "duplicates", "saving"
    check_law(Forces, *checks, spec=LawSpec(4, 1, 1, 0.01), terms=["spring"])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda tracks: tracks.select("x1", "x2"), "an x and then a y"),
        (lambda tracks: tracks.replace(observed=np.arange(16) < 3), "four frames"),
    ],
)
def test_unsuitable_tracks_are_refused(sprung, make, cause):
    with pytest.raises(InputError, match=cause):
        fitted(make(table(sprung[0])))
