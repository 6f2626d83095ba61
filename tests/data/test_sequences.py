import logging

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clap_pyro.data import Sequences, read
from clap_pyro.errors import InputError


@pytest.fixture
def data(rgb):
    rng = np.random.default_rng(1)
    observed = np.ones((2, 11), bool)
    observed[0, 3] = False
    inputs, factors = rng.random((2, 11, 2)), rng.random((2, 11, 2))
    return Sequences(rgb, inputs, observed, factors, ("a", "größe"), "boba-1", lengths=[11, 7])


def test_unobserved_frames_read_as_zeros(data, rgb):
    assert data.observed.sum(axis=1).tolist() == [10, 7]
    expected = rgb * data.observed[..., None, None, None]
    assert np.array_equal(data.to_array(), expected)
    pairs = [1, 0, 0, 1, 1], [2, 3, -1, 2, 9]
    assert np.array_equal(data.frames(*pairs), expected[pairs])
    assert data.frames([], []).shape == (0, 6, 8, 3)


@pytest.mark.parametrize("index", [slice(1, None), [1, 1, 0], np.array([False, True]), -1])
def test_a_subset_shares_the_frames(data, rgb, index):
    subset, chosen = data[index], np.atleast_1d(np.arange(2)[index])
    rgb[1, 0] = 7
    assert np.array_equal(subset.to_array(), data.to_array()[chosen])
    assert np.array_equal(subset[[0]].to_array(), data.to_array()[chosen[:1]])
    for name in ("images", "inputs", "observed", "factors", "lengths"):
        assert np.array_equal(getattr(subset, name), getattr(data, name)[chosen])


def test_hiding(data):
    assert np.flatnonzero(~data.hide([0, 5]).observed[0]).tolist() == [0, 3, 5]
    assert data.observed[0, 0]
    with pytest.raises(InputError, match=r"--hide.*0 to 10"):
        data.hide([11])
    with pytest.raises(InputError, match="sequence 1 with no observed"):
        data.hide(range(7))


def test_nan_is_harmless_where_nothing_is_observed(rgb):
    images, inputs = rgb / 255, np.tile(np.arange(11.0), (2, 1))
    images[1, 8:] = inputs[1, 8:] = np.nan
    data = Sequences(images, inputs, observed=~np.isnan(inputs))
    assert np.array_equal(data.to_array()[data.observed], rgb[data.observed])
    assert data.lengths.tolist() == [11, 8]
    assert data.inputs.shape == (2, 11, 1) and np.isfinite(data.inputs).all()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"images": np.zeros((2, 11, 6, 8))}, "'images' has shape"),
        ({"images": np.zeros((0, 11, 6, 8, 3))}, "empty"),
        ({"inputs": np.zeros(10)}, "'inputs' has shape"),
        ({"inputs": np.r_[np.nan, 1:11]}, "NaN or infinity at frame 0"),
        ({"inputs": list("abcdefghijk")}, "Give numbers"),
        ({"observed": np.ones((11, 2))}, "'observed' has shape"),
        ({"observed": np.full((2, 11), 0.5)}, "true or false"),
        ({"observed": np.arange(22).reshape(2, 11) < 5}, "sequence 1 has no observed"),
        ({"factors": np.zeros((2, 10, 1))}, "'factors' has shape"),
        ({"factors": np.zeros((2, 11, 2)), "factor_names": ["a"]}, "factor_names"),
        ({"lengths": [12, 3]}, "'lengths'"),
    ],
)
def test_mismatched_parts_are_refused(rgb, part, message):
    with pytest.raises(InputError, match=message):
        Sequences(**{"images": rgb} | part)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.tuples(*[st.integers(1, 9)] * 4))
def test_resizing_is_area_averaging(sizes):
    height, width, new_height, new_width = sizes
    frame = np.random.default_rng(sizes).integers(0, 256, (height, width, 3), dtype=np.uint8)
    fine = frame.repeat(new_height, 0).repeat(new_width, 1)
    expected = fine.reshape(new_height, height, new_width, width, 3).mean(axis=(1, 3))
    resized = Sequences(frame[None, None]).resized((new_height, new_width))
    assert np.array_equal(resized.images[0, 0], np.rint(expected))


def test_resizing_says_so_and_converts_colour(data, caplog):
    assert data.resized((6, 8), 3) is data
    with caplog.at_level(logging.INFO):
        grey = data.resized((3, 3), channels=1)
    assert "6 × 8 to 3 × 3" in caplog.text and "grey" in caplog.text
    assert np.array_equal(grey.resized((3, 3), 3).resized((3, 3), 1).images, grey.images)
    red = Sequences(np.array([255, 0, 0], np.uint8).reshape(1, 1, 1, 1, 3))
    assert red.resized((1, 1), 1).images.item() == 76


def test_an_open_hdf5_dataset_stays_lazy(tmp_path, rgb):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = Sequences(file.create_dataset("x", data=rgb / 255)).resized((3, 4))
        assert not isinstance(data.images, np.ndarray)
        assert np.array_equal(data.images[1], Sequences(rgb).resized((3, 4)).images[1])


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.HDF5"])
def test_the_sequence_file_keeps_everything(data, tmp_path, name):
    data.save(tmp_path / name)
    loaded = read(tmp_path / name)
    assert np.array_equal(loaded.images, data.to_array())
    for part in ("inputs", "observed", "factors", "lengths"):
        assert np.array_equal(getattr(loaded, part), getattr(data, part))
    assert (loaded.factor_names, loaded.source) == (("a", "größe"), "boba-1")


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
@pytest.mark.parametrize("room", [100, 3000])
def test_a_full_disk_leaves_the_old_file(data, tmp_path, name, room):
    resource = pytest.importorskip("resource")
    data[0].save(tmp_path / name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match="Free some space"):
            data.save(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(read(tmp_path / name)) == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]
