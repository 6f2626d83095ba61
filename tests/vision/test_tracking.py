"""Following things through drawn clips, against their true places."""

import cv2
import numpy as np
import pytest

from clap_pyro import InputError
from clap_pyro.vision.blobs import find_blobs
from clap_pyro.vision.camera import camera_moves
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.linking import Linker
from clap_pyro.vision.observation import Setting, observe
from clap_pyro.vision.pictures import median
from clap_pyro.vision.stage import Stage
from tests.vision.drawn import BLUE, RED, as_clip, assert_followed, draw, line, read, texture

WALL, ACROSS = texture(64, 64), line((9.3, 20.2), (54.1, 41.6))


def grid(count, side=160):
    starts = [(14 + 21 * (k % 7), 14 + 26 * (k // 7)) for k in range(count)]
    steps = np.random.default_rng(0).uniform((-4, 9), (4, 13), (count, 2))
    paths = [line(start, start + step) for start, step in zip(starts, steps, strict=True)]
    return draw(np.full((side, side, 3), 30), paths, radius=3), paths


@pytest.mark.parametrize("level", [0.25, 0.5, 0.75])
def test_the_median_is_numpys_over_the_usable_frames(level):
    rng = np.random.default_rng(0)
    pictures = rng.integers(256, size=(9, 5, 4, 3), dtype=np.uint8)
    usable = (rng.random((9, 5, 4)) < 0.6) | (np.arange(9) == 0)[:, None, None]
    masked = np.where(usable[..., None], pictures, np.nan)
    expected = np.nanquantile(masked, level, 0, method="lower")
    np.testing.assert_array_equal(median(pictures, usable, level), expected)


@pytest.mark.parametrize(("radius", "noise"), [(2, 0), (4, 0), (6, 5)])
def test_a_thing_is_placed_to_a_tenth_of_a_pixel(radius, noise):
    frames = draw(WALL, [ACROSS], radius)
    assert_followed(
        read(frames + np.random.default_rng(0).normal(0, noise, frames.shape))[1], [ACROSS]
    )


def test_a_slow_thing_leaves_no_ghost():
    path = np.stack([line(22, 40), 30 + 14 * line(-1, 1) ** 2], 1)
    frames = draw(WALL, [path], radius=8)
    assert np.abs(np.median(frames, 0) - WALL).max() > 100
    seen, found = read(frames)
    assert np.abs(255 * seen.background - WALL).mean() < 0.5
    assert_followed(found, [path])


def test_thirty_things_are_followed_and_more_are_refused():
    frames, paths = grid(30)
    assert_followed(read(frames)[1], paths)
    with pytest.raises(InputError, match="at most 30"):
        read(grid(35)[0])


def test_look_alikes_that_collide_keep_their_identities():
    gap = 4 + 2.5 * np.abs(np.arange(16) - 7)
    paths = [np.stack([32 + side * gap, line(14, 50)], 1) for side in (-1, 1)]
    assert_followed(read(draw(WALL, paths))[1], paths)


@pytest.mark.parametrize("colours", [(RED, BLUE), (RED, RED)])
def test_things_that_cross_go_on(colours):
    paths = [line((8, 14), (56, 48)), line((56, 18), (8, 52))]
    found = read(draw(WALL, paths, colours=colours))[1]
    assert_followed(found, paths, within=0.5)


def test_a_thing_behind_a_pillar_is_absent_and_a_half_hidden_one_is_placed():
    frames = draw(WALL, [ACROSS], radius=5)
    frames[:, :, 24:40] = 200
    seen, (found,) = read(frames)
    inside = 8 - np.abs(ACROSS[:, 0] - 32)
    assert np.isnan(found[inside > 5]).all()
    half = np.abs(inside) < 2
    assert half.sum() >= 2 and np.abs(found - ACROSS)[inside < 2].max() < 0.2
    errors = seen.things[0].errors
    assert errors[half[seen.things[0].frames]].min() > 2 * errors[0]


def test_a_thing_that_leaves_and_returns_is_one_thing():
    path = np.stack([76 - 50 * line(-1, 1) ** 2, line(15, 50)], 1)
    (found,) = read(draw(WALL, [path]))[1]
    assert np.isnan(found[path[:, 0] > 69]).all()
    assert np.abs(found - path)[path[:, 0] < 63].max() < 0.2


def test_a_thing_that_leaves_is_not_its_like_that_enters_elsewhere():
    leaving, entering = line((20, 16), (155, 46)), line((-58, 52), (62, 48))
    kept, black = np.delete(np.arange(16), [5, 6, 7]), np.zeros((64, 64, 3))
    frames = draw(black, [leaving, entering])[kept].round().astype(np.uint8)
    links = Linker(Stage(frames, background=black), kept.astype(float), 1)
    for n in range(len(kept)):
        links.add(n, find_blobs(links.stage, n, ["any"])[0][0])
    assert [np.ptp(np.array(t.places)[:, 1]) < 10 for t in links.tracklets] == [True, True]


def test_a_frame_in_which_a_rigid_thing_looks_otherwise_keeps_its_own_picture():
    frames = draw(WALL, [ACROSS], radius=5)
    ends = [ACROSS + np.array([across, 0]) for across in range(-7, 8)]
    frames[8] = draw(WALL, ends, radius=2.5)[8]
    (thing,) = read(frames, rigid=True)[0].things
    assert thing.whole.all() and np.ptp(np.nonzero(thing.cutouts[8][0] > 0.5)[1]) > 15


def test_frames_with_no_order_show_one_thing_whatever_its_size_and_tones():
    rng, white = np.random.default_rng(0), np.full((64, 64, 3), 255.0)
    places, radii = rng.uniform(16, 48, (9, 1, 2)), rng.permutation(np.linspace(4, 14, 9))
    frames = [
        draw(draw(white, [at], radius, [(0, 0, 0)])[0], [at], radius - 1.5, [(150, 150, 150)])[0]
        for at, radius in zip(places, radii, strict=True)
    ]
    clip = Clip.of(np.round(frames).astype(np.uint8))
    (thing,) = observe(clip, Setting((64, 64), background=white)).things
    areas = [cutout[0].astype(float).sum() for cutout in thing.cutouts]
    np.testing.assert_allclose(areas, np.pi * radii**2, rtol=0.2)


def test_frames_with_no_order_keep_near_things_apart():
    paths = [ACROSS[:9], ACROSS[:9] + np.array([0, 14])]
    clip = Clip.of(draw(WALL, paths, 5, (RED, BLUE)).round().astype(np.uint8))
    assert [len(t.frames) for t in observe(clip, Setting((64, 64), background=WALL)).things] == [
        9,
        9,
    ]


def test_a_shadow_is_no_part_of_its_thing():
    path = line((10, 12), (44, 36))
    shade = draw(np.ones((64, 64, 3)), [path + np.array([3, 7])], 5, [(0.55,) * 3])
    assert_followed(read(draw(WALL * shade, [path], 5))[1], [path], within=0.3)


@pytest.mark.parametrize("kind", ["drift", "flicker", "bands"])
def test_changing_light_hides_no_thing(kind):
    n, rows = np.arange(16)[:, None], np.arange(64)
    gain = {
        "drift": 0.6 + 0.025 * n + 0 * rows,
        "flicker": 0.85 + 0.12 * (-1) ** n + 0 * rows,
        "bands": 0.85 + 0.12 * np.sin(rows / 6 + 2.4 * n),
    }[kind]
    seen, found = read(draw(WALL, [ACROSS]) * gain[..., None, None], light="gain")
    assert_followed(found, [ACROSS], within=0.3)
    if kind != "bands":
        np.testing.assert_allclose(seen.gain / seen.gain[0], gain[:, 0] / gain[0, 0], rtol=0.02)


def test_places_are_in_the_scene_when_the_camera_moves():
    shifts, scene = line((0, 0), (13.4, -6.2)), texture(96, 96)
    views = [
        cv2.warpAffine(
            scene, np.column_stack([np.eye(2), -16 - shift]), (64, 64), flags=cv2.INTER_CUBIC
        )
        for shift in shifts
    ]
    frames = draw(np.stack(views), [ACROSS - shifts])
    assert camera_moves(as_clip(frames)) and not camera_moves(as_clip(draw(WALL, [ACROSS])))
    seen, found = read(frames, camera=True)
    np.testing.assert_allclose(seen.camera[:, :2], shifts, atol=0.1)
    assert_followed(found, [ACROSS], within=0.25)


def test_a_title_card_is_no_part_of_the_scene():
    frames = draw(WALL, [ACROSS])
    frames[:2] = 255 - texture(64, 64, seed=1) / 3
    seen, (found,) = read(frames)
    assert seen.in_scene.tolist() == [False] * 2 + [True] * 14
    assert np.isnan(found[:2]).all() and np.abs(found - ACROSS)[2:].max() < 0.15
