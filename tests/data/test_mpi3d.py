import numpy as np
import pytest

from clap_pyro.data import ReadOptions, is_mpi3d, load_data, mpi3d_splits, read
from clap_pyro.errors import InputError

COMPLEX, SIMPLE = (4, 4, 2, 3, 3, 40, 40), (6, 6, 2, 3, 3, 40, 40)


def write(path, sizes, save=np.savez):
    """A file of the official layout whose first seven values in each image are its factors."""
    images = np.zeros((np.prod(sizes), 9), np.uint8)
    images[:, :7] = np.indices(sizes, np.uint8).reshape(7, -1).T
    save(path, images=images.reshape(-1, 1, 3, 3))
    return path


def decode(data):
    return data.to_array().reshape(len(data), 40, 9)[..., :7]


def image_ids(data):
    return np.ravel_multi_index(decode(data).reshape(-1, 7).T, COMPLEX)


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    return write(tmp_path_factory.mktemp("mpi3d") / "complex.npz", COMPLEX)


@pytest.mark.parametrize(("sizes", "stream"), [(COMPLEX, True), (SIMPLE, False)])
def test_scenes_sweep_one_axis(tmp_path, sizes, stream):
    path = write(tmp_path / "a.npz", sizes, np.savez_compressed if stream else np.savez)
    scenes = read(path, ReadOptions(stream=stream))
    assert len(scenes) == 2 * np.prod(sizes) // 40
    assert np.array_equal(scenes.inputs[:, 0], np.arange(40) / 40)
    assert tuple(scenes.factors.max(axis=(0, 1)) + 1) == sizes
    sample = scenes[::97]
    assert np.array_equal(decode(sample), sample.factors)
    steps = np.diff(sample.factors.astype(int), axis=1)
    assert (steps == steps[:, :1]).all()
    assert np.array_equal(np.unique(steps[:, 0], axis=0), np.eye(7)[[6, 5]])


def test_the_papers_split_leaks_and_the_other_does_not(official):
    train, validation, test = mpi3d_splits(official)
    assert (len(train), len(validation), len(test)) == (16127, 2305, 4608)
    assert np.isin(image_ids(test), image_ids(train)).mean() == pytest.approx(0.7, abs=0.02)

    parts = mpi3d_splits(official, leak_free=True)
    uses = np.stack([np.bincount(image_ids(part), minlength=460_800) for part in parts])
    assert (uses.max(axis=0) == 2).all() and (uses.sum(axis=0) == 2).all()
    chosen = load_data(official, "validation", ReadOptions(mpi3d_split="leak-free"))
    assert np.array_equal(chosen.factors, parts[1].factors)


def test_the_authors_cache(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (10, 40, 3, 5, 5), dtype=np.uint8)
    path = tmp_path / "cache.npz"
    np.savez(path, image=image)
    scenes = read(path)
    assert is_mpi3d(path) and not is_mpi3d(tmp_path)
    assert np.array_equal(scenes.images, np.moveaxis(image, 2, 4)) and scenes.inputs[20] == 0.5
    assert [len(part) for part in mpi3d_splits(path)] == [7, 1, 2]
    with pytest.raises(InputError, match="official"):
        mpi3d_splits(path, leak_free=True)
    np.savez(path, images=image)
    with pytest.raises(InputError, match="no MPI3D file"):
        mpi3d_splits(path)
