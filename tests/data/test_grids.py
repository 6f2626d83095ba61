import numpy as np
import pytest

from clap_pyro.data.grids import GRID_NAMES, load_grid, render_room, room_sweeps
from clap_pyro.errors import InputError


@pytest.mark.parametrize(
    "name, sizes, last_levels",
    [
        ("rendered-sprites", (5, 6, 3, 6, 32, 32), [4, 5, 2, 4, 24, 24]),
        ("rendered-room", (10, 10, 10, 8, 4, 15), [9, 9, 9, 6, 3, 11]),
    ],
)
def test_factor_grids_are_the_official_ones(name, sizes, last_levels):
    grid = load_grid(name)
    assert grid.factor_sizes == sizes
    assert grid.from_puzzle_levels(np.array(grid.puzzle_sizes) - 1).tolist() == last_levels


@pytest.mark.parametrize("name", GRID_NAMES)
def test_every_level_of_every_factor_shows(name):
    grid = load_grid(name)
    for factor, size in enumerate(grid.factor_sizes):
        levels = np.ones((size, 6), int)
        levels[:, factor] = range(size)
        assert len({image.tobytes() for image in grid.render(levels)}) == size


@pytest.mark.parametrize("name", GRID_NAMES)
def test_smaller_images_are_area_averages(name):
    factors = load_grid(name).sample_factors(8, np.random.default_rng(0))
    averaged = load_grid(name).render(factors).reshape(8, 16, 4, 16, 4, 3).mean((2, 4))
    assert abs(load_grid(name, 16).render(factors) - averaged).max() <= 1


def test_a_sprite_has_its_colours_and_place():
    image = load_grid("rendered-sprites").render([[4, 0, 0, 5, 0, 31]])[0]
    assert image[0, 0].tolist() == [255, 255, 255]
    assert image[47, 16].tolist() == [232, 150, 93]
    assert np.argwhere(image[..., 2] == 93).mean(0).tolist() == [47, 16]


def test_no_sprite_is_cut_by_the_edge():
    levels = np.indices((3, 40, 2)).reshape(3, -1)
    shape, orientation, place = levels[0], levels[1], 31 * levels[2]
    factors = np.stack(np.broadcast_arrays(0, 0, shape, 5, place, place), axis=1)
    images = load_grid("rendered-sprites").render(factors, orientation)
    assert not images[:, [0, -1]].any() and not images[:, :, [0, -1]].any()


def test_the_rooms_hues_paint_their_own_surfaces():
    red, green, blue = 0, 3, 7
    image = load_grid("rendered-room").render([[red, green, blue, 4, 2, 7]])[0]
    assert [image[pixel].argmax() for pixel in ((62, 2), (14, 2), (34, 32))] == [0, 1, 2]


@pytest.mark.parametrize("levels", [[[5, 0, 0, 0, 0, 0]], [[0.5] * 6], [[-1] * 6], [0] * 6])
def test_levels_off_the_grid_are_refused(levels):
    with pytest.raises(InputError, match="Factor"):
        load_grid("rendered-sprites").render(levels)


def test_a_sweep_changes_only_the_azimuth():
    sweeps = room_sweeps("test", 3)
    assert sweeps.shape == (3, 40, 64, 64, 3) and sweeps.source == "room"
    np.testing.assert_allclose(sweeps.inputs[:, 0], np.arange(40) / 40)
    assert (sweeps.factors[..., :5] == sweeps.factors[:, :1, :5]).all()
    assert (sweeps.factors[..., 5] == np.arange(40)).all()
    np.testing.assert_array_equal(sweeps.images[1], render_room(sweeps.factors[1]))


def test_splits_share_no_scene_whatever_their_seeds():
    splits = [
        room_sweeps("train"),
        room_sweeps("validation", 3200, 1),
        room_sweeps("test", 6400, 2),
    ]
    scenes = np.concatenate([split.factors[:, 0] for split in splits])
    assert len(np.unique(scenes, axis=0)) == 1500 + 3200 + 6400
