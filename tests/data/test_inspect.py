"""Saying what was read, and reading later data as a run's own were read."""

import json

import numpy as np
import pytest
from PIL import Image

import clap_pyro
from clap_pyro.cli import main
from clap_pyro.data import ReadOptions, Sequences, read

ODD_FLAGS = {
    "time-first": "--layout NSHW",
    "time-last": "--layout HWN",
    "matlab": "--layout HWCN",
    "matlab-7-3": "--layout HWCN",
    "deep-colour": "--pixel-range 0 4095",
    "uneven-rate": "--seconds",
}


def test_inspect(write_folder, rgb, tmp_path, capsys):
    root = write_folder(rgb.repeat(20, axis=3))
    (root / "s1_frame3.png").unlink()
    (root / "times.csv").write_text("t\n" + "".join(f"{n / 2}\n" for n in range(11)))
    assert main(["inspect", str(root), "--json"]) == 0
    out, error = capsys.readouterr()
    assert error == (
        f"Read {root}: 2 sequence(s) of 11 frames (1 missing), 6 × 160 RGB; order: the names' "
        f"frame numbers; inputs: column t of {root / 'times.csv'}.\n"
    )
    facts = json.loads(out)
    assert (facts["width"], facts["missing"], facts["input_ranges"]) == (160, 1, [[0, 5]])
    for name in ("clean.npz", "sheet.png"):
        assert main(["inspect", str(root), "--out", str(tmp_path / name)]) == 0
    assert np.array_equal(read(tmp_path / "clean.npz").images, read(root).images)
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.width > 11 * 128
    assert main(["inspect", str(root), "--out", str(root / "s0_frame0.png")]) == 2


def test_the_odd_files(sample_data, tmp_path):
    folder, out = sample_data / "odd-files", tmp_path / "clean.npz"
    for file in sorted(folder.glob("expected/*.npz")):
        (path,) = (path for path in folder.iterdir() if path.stem == file.stem)
        flags = ODD_FLAGS.get(file.stem, "").split()
        assert main(["inspect", str(path), "--out", str(out), *flags]) == 0
        data, expected = read(out), read(file)
        np.testing.assert_allclose(data.to_array().astype(int), expected.to_array(), atol=1)
        assert np.array_equal(data.observed, expected.observed), path
        assert np.array_equal(data.inputs, expected.inputs), path


def test_a_run_reads_data_of_its_own_form_with_its_own_flags(tmp_path, blobs, quick_train):
    images = blobs(8, 6, 16, 16)
    for name, part in (("a.npy", images), ("b.npy", images[:5])):
        np.save(tmp_path / name, part[..., 0].swapaxes(0, 1) / 127.5 - 1)
    options = ReadOptions(layout="NSHW", pixel_range=(-1, 1))
    quick_train(tmp_path / "a.npy", tmp_path / "run", read_options=options)
    model = clap_pyro.load(tmp_path / "run")
    assert np.array_equal(model.prepare(tmp_path / "b.npy").images, images[:5])
    overruled = model.prepare(tmp_path / "b.npy", read_options=ReadOptions(layout="SNHW"))
    assert overruled.shape[:2] == (6, 5)
    Sequences(images).save(tmp_path / "clean.npz")
    assert np.array_equal(model.prepare(tmp_path / "clean.npz").images, images)
    resumed = quick_train(tmp_path / "a.npy", tmp_path / "run", steps=7, resume=True)
    assert resumed.history()[-1]["step"] == 7


@pytest.mark.filterwarnings("ignore::clap_pyro.ClapWarning")
def test_a_run_remembers_seconds_but_not_its_stretch(tmp_path, blobs, quick_train):
    first, *rest = map(Image.fromarray, blobs(1, 30, 16, 16)[0, ..., 0])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=100)
    options = ReadOptions(seconds=True, end=2)
    model = quick_train(tmp_path / "a.gif", tmp_path / "run", read_options=options)
    assert model.prepare(tmp_path / "a.gif").inputs[-1] == 2.9


def test_the_authors_mpi3d_parts_are_not_split_again(tmp_path, blobs, quick_train):
    image = np.moveaxis(blobs(10, 40, 16, 16, 3), 4, 2)
    for name in ("cache", "mpi3d_train", "mpi3d_test"):
        np.savez(tmp_path / f"{name}.npz", image=image)
    for name, split, scored in (("cache", "paper", 2), ("mpi3d_train", None, 10)):
        model = quick_train(
            tmp_path / f"{name}.npz", tmp_path / name, preset="few-sequences", steps=1
        )
        assert model.domain.mpi3d_split == split
        assert len(model.prepare(tmp_path / "cache.npz")) == scored
        assert len(model.prepare(tmp_path / "mpi3d_test.npz")) == 10
