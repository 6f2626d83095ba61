import h5py
import numpy as np
import pytest

from clap_pyro.data import BUILTIN_NAMES, WORLDS, builtin, generate, generator_info, load_data, read
from clap_pyro.data.generators import balls, splits
from clap_pyro.errors import ClapWarning, InputError


@pytest.mark.parametrize("name", [name for name in BUILTIN_NAMES if name not in WORLDS])
def test_factors_render_to_the_images(name):
    data, info = generate(name, 2, seed=5), generator_info(name)
    assert (data.source, data.factor_names) == (name, info.factor_names)
    assert set(info.categorical) <= set(info.factor_names)
    assert np.array_equal(info.render(data.factors), data.to_array())
    assert np.array_equal(info.render(data.factors[1, 4]), data.to_array()[1, 4])


@pytest.mark.parametrize("name", ["boba-2", "crpm-circle"])
def test_streams_are_seeded_and_disjoint(name):
    sets = [builtin(name, split, 3) for split in splits.SPLIT_SIZES]
    sets += [generate(name, 3, seed) for seed in range(4)]
    assert len({row.tobytes() for data in sets for row in data.factors}) == 21
    assert np.array_equal(generate(name, 2, 3).factors, sets[-1].factors[:2])


def test_a_ball_is_drawn_where_its_factors_say():
    frame = generator_info("boba-1").render([20.25, 40.5, 1]) / 255
    red, centres = frame[..., 0], np.arange(64) + 0.5
    assert not frame[..., 1:].any()
    assert red.sum() == pytest.approx(np.pi * 7.5**2, rel=0.003)
    assert red.sum(0) @ centres / red.sum() == pytest.approx(20.25, abs=0.01)
    assert red.sum(1) @ centres / red.sum() == pytest.approx(40.5, abs=0.01)
    assert not generator_info("boba-1").render([-30, 200, 1]).any()


def test_overlapping_balls_add_and_clip():
    assert generator_info("boba-2").render([30, 30, 2, 31, 30, 3])[30, 30].tolist() == [255] * 3


def test_balls_move_as_the_benchmark_does():
    def start_velocities(**options):
        data = generate("boba-1", 40, **options)
        assert np.allclose(data.inputs[:, 0], np.arange(12) * 0.2)
        assert np.abs(data.factors[..., :2] - 32).max() < 26.5
        return (data.factors[:, 1, :2] - data.factors[:, 0, :2]) * 5

    assert np.median(np.abs(start_velocities()[:, 1])) == pytest.approx(30, abs=0.2)
    uniform = start_velocities(uniform_directions=True)
    assert np.median(np.hypot(*uniform.T)) == pytest.approx(30)
    assert np.median(np.abs(uniform[:, 1])) < 27


def test_unseen_variants_change_only_the_look():
    plain, color, shape = (generate(f"boba-2{x}", 8) for x in ("", "-color", "-shape"))
    assert set(plain.factors[..., 2::3].flat) == {0, 1, 2, 3, 4}
    assert set(color.factors[..., 2::3].flat) == {5, 6}
    assert np.array_equal(plain.factors[..., :2], color.factors[..., :2])
    area_ratio = shape.images[:, 0].sum() / plain.images[:, 0].sum()
    assert area_ratio == pytest.approx(4 / np.pi, rel=0.02)


def test_matrices_follow_one_rule_for_each_attribute():
    factors = generate("crpm-triangle", 40).factors.reshape(40, 3, 3, 3)
    steps = np.diff(factors, axis=2).reshape(40, 6, 3)
    assert np.allclose(steps, steps[:, :1])
    grey, size, rotation = steps[:, 0].T
    assert set(np.sign(grey)) == {-1, 0, 1} and not rotation.any()
    assert ((size == 0) | (np.abs(np.abs(size) - 0.225) <= 0.025)).all()
    assert factors[..., 1].min() >= 0.3 and factors[..., 1].max() <= 0.9


def test_the_cache_is_used_and_repaired(cache, monkeypatch):
    monkeypatch.setitem(splits.SPLIT_SIZES, "test", 3)
    made = load_data("crpm-circle")
    (path,) = cache.iterdir()
    assert np.array_equal(builtin("crpm-circle", "test", 2).images, made.images[:2])
    with h5py.File(path, "r+") as file:
        file["images"][0, 0, 0, 0] = 9
    assert builtin("crpm-circle", "test").images[0, 0, 0, 0] == 9
    path.write_bytes(path.read_bytes()[:3000])
    assert np.array_equal(builtin("crpm-circle", "test").images, made.images)
    assert np.array_equal(read(path).images, made.images)


def test_an_unwritable_cache_is_not_fatal(cache, monkeypatch):
    monkeypatch.setitem(splits.SPLIT_SIZES, "test", 2)
    cache.write_text("a file where the folder should be")
    with pytest.warns(ClapWarning, match="CLAP_PYRO_CACHE"):
        assert len(builtin("boba-1", "test")) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load_data("boba1"), "Did you mean boba-1"),
        (lambda: generate("crpm-triangel"), "Did you mean crpm-triangle"),
        (lambda: generate("boba-1", 0), "--count"),
        (lambda: generate("boba-1", 1, -1), "--seed"),
        (lambda: builtin("boba-1", "val"), "validation"),
        (lambda: generator_info("boba-1").render([1, 2]), "x, y, color"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_balls_match_the_authors(sample_data):
    centres = np.arange(64) + 0.5
    for frames in read(sample_data / "authors-generator/boba-1.hdf5").images[:10]:
        mass = frames.max(axis=-1) / frames.max(axis=-1).sum(axis=(1, 2), keepdims=True)
        start = mass[0].sum(0) @ centres, mass[0].sum(1) @ centres
        path = balls.simulate([start], [balls._benchmark_velocity(*start)])[:, 0]
        color = np.abs(balls.PALETTE - frames.max(axis=(0, 1, 2))).sum(axis=1).argmin()
        ours = generator_info("boba-1").render(np.c_[path, np.full(12, color)])
        assert ((ours / 255 - frames / 255) ** 2).sum() / 12 < 0.2


@pytest.mark.parametrize("name", [name for name in BUILTIN_NAMES if name.startswith("crpm")])
def test_matrices_have_the_authors_mean_image(sample_data, name):
    theirs, ours = read(sample_data / f"authors-generator/{name}.hdf5"), generate(name, 100)
    assert np.array_equal(theirs.inputs, ours.inputs)
    assert np.abs(theirs.images.mean(axis=(0, 1)) - ours.images.mean(axis=(0, 1))).mean() < 2
