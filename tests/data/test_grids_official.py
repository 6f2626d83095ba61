"""Small files with the official layouts, whose pixels say which row they are."""

import h5py
import numpy as np
import pytest

from clap_pyro.data.grids import load_grid
from clap_pyro.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAP_PYRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("clap_pyro.data.grids.official._BLOCK", 100)


def every_combination(sizes):
    return np.indices(sizes).reshape(len(sizes), -1).T


def write_dsprites(path, order=slice(None)):
    classes = every_combination((1, 3, 3, 2, 4, 5))
    masks = np.eye(len(classes), 64 * 64, dtype=np.uint8).reshape(-1, 64, 64)
    # An object array can be read only by unpickling, which NumPy refuses by default.
    np.savez_compressed(
        path,
        imgs=masks,
        latents_classes=classes[order],
        latents_values=classes / 4,
        metadata=np.array({"title": "dSprites"}),
    )
    return path


def write_3dshapes(path):
    levels = every_combination((3, 3, 3, 2, 2, 3))
    images = np.zeros((len(levels), 64, 64, 3), np.uint8)
    images[:, 0, :6, 0] = 16 * levels
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=images, chunks=(70, 16, 16, 1), compression="lzf")
        file["labels"] = levels * [0.1, 0.1, 0.1, 0.5, 1, 30] + [0, 0, 0, 0.75, 0, -30]
    return path


def test_dsprites_masks_are_found_and_coloured(tmp_path):
    grid = load_grid(write_dsprites(tmp_path / "dsprites.npz"))
    assert (grid.name, grid.factor_sizes, grid.nuisance_size) == ("dsprites", (5, 6, 3, 3, 4, 5), 2)
    pixels = grid.render([[2, 0, 2, 1, 3, 4]], nuisance=1).reshape(-1, 3)
    row = np.ravel_multi_index((2, 1, 1, 3, 4), (3, 3, 2, 4, 5))
    assert pixels[row].tolist() == [232, 150, 93]
    assert (np.delete(pixels, row, axis=0) == 128).all()


def test_3dshapes_rows_are_found(tmp_path):
    path = write_3dshapes(tmp_path / "3dshapes.h5")
    grid = load_grid(path)
    assert (grid.name, grid.factor_sizes) == ("3dshapes", (3, 3, 3, 2, 2, 3))
    factors = grid.sample_factors(50, np.random.default_rng(0))
    np.testing.assert_array_equal(grid.render(factors)[:, 0, :6, 0], 16 * factors)
    halved = load_grid(path, 32).render(factors)[:, 0, :3, 0]
    np.testing.assert_array_equal(halved, 4 * factors.reshape(-1, 3, 2).sum(2))


def test_a_cut_cache_is_made_again(tmp_path):
    path, factors = write_dsprites(tmp_path / "dsprites.npz"), [[0, 0, 2, 2, 3, 4]]
    before = load_grid(path).render(factors)
    (cached,) = (tmp_path / "cache").glob("*.bytes")
    cached.write_bytes(b"cut")
    np.testing.assert_array_equal(load_grid(path).render(factors), before)


def test_bad_files_are_explained(tmp_path):
    whole = write_dsprites(tmp_path / "whole.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.h5").write_text("not found")
    np.savez(tmp_path / "other.npz", images=np.zeros(3))
    write_dsprites(tmp_path / "reversed.npz", slice(None, None, -1))
    for name in ("cut.npz", "text.h5", "other.npz", "reversed.npz", "absent.npz"):
        with pytest.raises(InputError, match=name):
            load_grid(tmp_path / name)
