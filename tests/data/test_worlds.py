import numpy as np
import pytest

from clap_pyro.data import WORLDS, builtin, generate, generator_info, picture_world
from clap_pyro.errors import InputError


@pytest.mark.parametrize("name", WORLDS)
def test_a_world_is_its_factors_rendered_plus_its_noise(name):
    world, data = WORLDS[name], builtin(name, "test", 2)
    grain = data.to_array() / 255 - generator_info(name).render(data.factors) / 255
    assert grain.std() == pytest.approx(world.noise, rel=0.1)
    assert (np.ptp(data.factors, axis=1) > 0).tolist() == 2 * [
        [factor in world.moving for factor in data.factor_names]
    ]
    assert np.array_equal(builtin(name, "test", 1).images, data.images[:1])
    assert not np.array_equal(generate(name, 2).factors, data.factors)
    assert (np.diff(data.inputs, axis=1) > 0).all() and np.ptp(data.inputs, axis=0).all()


@pytest.mark.parametrize("name", WORLDS)
def test_forms_periods_and_symmetries_are_true(name):
    world = WORLDS[name]
    data, periods = world.sequences("train", 1), world.periods("train", 1)
    t, factors = data.inputs[0, :, 0], data.factors[0]
    for factor, motion in world.moving.items():
        index = data.factor_names.index(factor)
        values, basis = factors[:, index], [t**0, t]
        phase = 2 * np.pi * t / periods.get(factor, 1)
        if motion.form == "rotation":
            turned = factors + np.eye(factors.shape[1])[index] * 2 * np.pi / motion.symmetry
            assert np.abs(world.info.render(turned) - 1.0 * world.info.render(factors)).max() <= 1
            values = np.cos(motion.symmetry * values)
        if factor in periods:
            basis = [t**0, np.sin(phase), np.cos(phase)]
        elif motion.form == "parabola":
            basis.append(t**2)
        if motion.form not in ("exponential", "none"):
            misfit = np.linalg.lstsq(np.stack(basis, 1), values, rcond=None)[1]
            assert 3 * motion.noise**2 <= misfit < 40 * motion.noise**2 + 1e-12


def test_billiards_keep_their_energy_and_never_overlap():
    times = np.linspace(0, 10, 10_001)
    path, _ = WORLDS["hard-billiards"].moving["x1"].sample(np.random.default_rng(0), times)
    places = path.reshape(-1, 4, 2)
    squares = np.square(np.diff(places, axis=0) / times[1]).sum(-1)
    energy = squares.sum(1)
    # The few steps that hold a hit cut its corner.
    assert np.isclose(energy, energy[0]).mean() > 0.99 and np.ptp(squares[[0, -1]], axis=0).all()
    first, second = np.triu_indices(4, 1)
    assert 10 <= np.linalg.norm(places[:, first] - places[:, second], axis=-1).min() < 10.05
    assert 26.95 < np.abs(places - 32).max() <= 27


def test_the_visible_share_is_what_no_pillar_edge_or_other_thing_takes():
    shares = WORLDS["hard-pillar"].visible([(0, 0, 5, x, 30) for x in (10, 23, 32, 64, 80)])
    assert shares[:, 0] == pytest.approx([1, 0.5, 0, 0.5, 0], abs=1e-5)
    shares = WORLDS["hard-crossing"].visible([0, 5, 20, 20, 20, 20, 40, 40])
    assert shares == pytest.approx([0, 1, 1], abs=0.1)
    specks = generate("hard-specks", 8).factors
    assert np.array_equal(WORLDS["hard-specks"].visible(specks).any(1).sum(1), specks[:, 0, 0])


@pytest.mark.parametrize("name", ["hard-pillar", "hard-post", "hard-exits"])
def test_a_thing_is_seen_then_hidden_then_seen(name):
    shares = WORLDS[name].visible(generate(name, 8).factors)[..., 0]
    assert (shares[:, [0, -1]] > 0.5).all() and (shares.min(1) == 0).all()


def test_the_boulder_covers_some_pixels_mostly_and_none_always():
    factors = generate("hard-boulder", 8).factors
    size, x, y = np.moveaxis(factors[..., 2:], -1, 0)[..., None, None]
    centres = np.arange(64) + 0.5
    most = (np.hypot(centres - x, centres[:, None] - y) < size).sum(1).max((1, 2))
    assert ((most > 8) & (most < 16)).all()


def test_a_camera_moves_the_backdrop_and_the_thing_alike():
    still, moved = WORLDS["hard-pan"].info.render(
        [(0, 0, 5, 30, 30, *at) for at in ((0, 0), (7, 3))]
    )
    assert np.array_equal(still[3:, 7:], moved[:-3, :-7])
    assert not generate("hard-drift", 2).factors[:, 0, -2:].any()


def test_a_digits_ink_is_centred_on_its_place():
    ink = generator_info("digit").render([(seed, 30, 36) for seed in range(20)])[..., 0] / 255
    places = np.stack([ink.sum(1), ink.sum(2)], 1) @ (np.arange(64) + 0.5)
    assert np.abs(places / ink.sum((1, 2))[:, None] - (30, 36)).mean() < 0.05


def test_a_picture_is_drawn_where_and_how_its_factors_say():
    pictures = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
    render = picture_world(pictures, turns=True).info.render
    assert np.array_equal(render([1, 20, 30, 0])[16:44, 6:34, 0], pictures[1])
    turned = render([2, 32, 32, np.pi / 2])[18:46, 18:46, 0]
    assert np.abs(turned - 1.0 * np.rot90(pictures[2], -1)).max() <= 1
    with pytest.raises(InputError, match="P, H, W"):
        picture_world(pictures[0])
