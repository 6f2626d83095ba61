"""What the survey finds in worlds whose contents are known."""

import numpy as np
import pytest
import torch

import clap_pyro
from clap_pyro.data import builtin
from clap_pyro.nets.scene import SceneAutoencoder
from clap_pyro.runtime.measures import sample_clips
from clap_pyro.training.surveying import surveyed
from clap_pyro.vision.background import commonest
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.survey import survey
from tests.vision.drawn import BLUE, RED, as_clip, draw, line, texture


def networks_for(layout, shape):
    return SceneAutoencoder(shape, len(layout.concepts(shape[2])), layout=layout.model_dump())


def test_a_shared_background_keeps_no_ghost_of_what_is_usually_there():
    background = torch.rand(3, 16, 16)
    frames = background.repeat(60, 1, 1, 1)
    frames[:40, :, 4:10, 4:10] = 0.5 + torch.rand(40, 3, 1, 1) / 2
    found = commonest(frames[torch.randperm(60)], hidden=False)
    torch.testing.assert_close(found, background, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("name", "words", "flags"),
    [
        ("stretch", "a thing (travel, stretch)", set()),
        ("pendulum", "a thing (swing)", set()),
        ("spinner", "a thing (travel, spin)", set()),
        ("lamp", "a thing (travel, brightness)", set()),
        ("pair", "2 things (travel)", set()),
        ("hard-blotches", "a thing (travel)", {"own_backgrounds"}),
        ("hard-pillar", "a thing (travel)", {"occluders"}),
        ("hard-billiards", "4 things (travel)", set()),
        ("hard-pan", "a thing (travel) and a moving camera", set()),
        ("hard-exposure", "a thing (travel) and changing light", set()),
    ],
)
def test_the_survey_finds_what_a_world_holds(name, words, flags):
    found = surveyed(clap_pyro.generate(name, 16, seed=3))
    assert str(found.layout) == words and found.unexplained < 0.05
    assert {f for f in ("own_backgrounds", "occluders") if getattr(found.layout, f)} == flags
    if name == "pendulum":
        assert found.layout.things[0].pivot == pytest.approx((0, -26), abs=1.5)
    if name == "spinner":
        assert found.layout.things[0].symmetries == (3,)


@pytest.mark.parametrize(("count", "noise"), [(1, 0), (1, 8), (1, 200), (8, 8)])
def test_noise_is_no_motion(count, noise):
    frames = texture(48, 64) + np.random.default_rng(0).normal(0, noise, (count, 24, 48, 64, 3))
    found = survey(list(map(as_clip, frames)), (48, 64))
    assert (found.layout.things, found.changes, found.unexplained) == ((), False, 1)


def test_a_rigid_thing_does_not_outvote_one_that_stretches():
    layout = survey(sample_clips(builtin("duet", "train"), None)[:24], (64, 64)).layout
    assert sorted(thing.sizing for thing in layout.things) == ["none", "stretch"]


def test_things_are_numbered_by_their_looks_whichever_are_there():
    rng, wall = np.random.default_rng(0), np.full((48, 48, 3), 20)
    clips = []
    for k in range(9):
        rows = rng.permutation([12, 36])
        paths = [line((rng.uniform(6, 12), y), (rng.uniform(30, 42), y), 10) for y in rows]
        shown = [[0, 1], [0], [1]][k % 3]
        clips.append(
            as_clip(draw(wall, [paths[j] for j in shown], 4, [(RED, BLUE)[j] for j in shown]))
        )
    layout = survey(clips, (48, 48)).layout
    reader = networks_for(layout, (48, 48, 3)).encoder
    reader.calibrate_on(clips)
    found = reader.encode(torch.stack([rows[0] for rows in reader.measure(clips).measures]))
    reds = [a for a, concept in enumerate(layout.concepts(3)) if "red" in concept.name]
    reds.sort(key=lambda a: -found.value[0, a])
    assert found.present[:, reds].tolist() == [[True, True], [True, False], [False, True]] * 3
    colours = found.where_present()[:, reds]
    assert (colours - torch.tensor([RED[0], BLUE[0]]) / 255).nan_to_num().abs().max() < 0.02


def test_a_thing_that_circles_stays_in_its_window_whatever_frames_calibrate_it():
    angles = torch.rand(40, 4, 1, 1) * 2 * torch.pi
    down, across = torch.meshgrid(torch.arange(32) - 15.5, torch.arange(32) - 15.5, indexing="ij")
    distance = torch.hypot(across - 10 * angles.cos(), down - 10 * angles.sin())
    frames = (255 * (3 - distance).clamp(0, 1)).to(torch.uint8).unsqueeze(-1)
    layout = survey(list(map(Clip.of, frames.numpy())), (32, 32)).layout
    assert [thing.turning for thing in layout.things] == ["swing"]
    networks = networks_for(layout, (32, 32, 1))
    for side in (angles.cos() > -0.5, angles.cos() < 0.5):
        networks.calibrate(frames[side[..., 0, 0]])
        error = networks.decode(networks.encode(frames)) - frames / 255
        assert error.square().sum() < 0.05 * (frames / 255).square().sum()


def test_the_survey_charts_a_change_of_shape_where_sequences_share_their_look():
    (thing,) = surveyed(clap_pyro.generate("crpm-circle", 100, seed=3)).layout.things
    assert (thing.turning, thing.charted, thing.picture) == ("swing", True, 0)
