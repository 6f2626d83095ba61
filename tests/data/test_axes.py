"""Arrays whose axes, clips or gaps a shape alone does not reveal."""

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file, savemat

from clap_pyro.data import ReadOptions, load_data, read
from clap_pyro.errors import ClapWarning, InputError


def arranged(images, layout):
    kept = "".join(axis for axis in "SNHWC" if axis in layout)
    squeezed = images[tuple(slice(None) if axis in layout else 0 for axis in "SNHWC")]
    return squeezed.transpose([kept.index(axis) for axis in layout])


def shaped_for(blobs, layout, seed):
    rng = np.random.default_rng(seed)
    size = [(24, 32), (32, 32), (40, 28)][seed % 3]
    count = int(rng.integers(5, 9)) if "S" in layout else 1
    return blobs(count, int(rng.integers(6, 21)), *size, 3 if "C" in layout else 1, seed)


@pytest.mark.parametrize("layout", ["NHW", "NHWC", "SNHW", "SNHWC", "SNCHW"])
def test_the_usual_orders_raise_no_doubt(blobs, layout):
    for seed in range(12):
        images = shaped_for(blobs, layout, seed)
        assert np.array_equal(load_data(arranged(images, layout)).images, images)


@pytest.mark.parametrize("layout", ["NSHW", "NSHWC", "NSCHW", "HWN", "HWCN", "SHWN"])
def test_the_frames_reveal_another_order(blobs, layout):
    for seed in range(12):
        images = shaped_for(blobs, layout, seed)
        stored = arranged(images, layout)
        with pytest.warns(ClapWarning, match=f"--layout {layout}"):
            load_data(stored)
        assert np.array_equal(load_data(stored, options=ReadOptions(layout=layout)).images, images)


def test_flattened_frames(blobs):
    images = blobs(5, 6, 28, 28)
    for stored, expected in (
        (images.reshape(5, 6, -1), images),
        (images[0].reshape(6, -1), images[:1]),
    ):
        with pytest.warns(ClapWarning, match="--frame-shape 28,28"):
            assert np.array_equal(load_data(stored).images, expected)
    wide = blobs(1, 5, 40, 256)
    assert np.array_equal(load_data(wide[0, ..., 0]).images, wide)
    colour = blobs(5, 6, 20, 24, 3)
    planes = np.moveaxis(colour, 4, 2).reshape(5, 6, -1)
    with pytest.warns(ClapWarning, match="--frame-shape"):
        load_data(planes)
    options = ReadOptions(frame_shape=(3, 20, 24))
    assert np.array_equal(load_data(planes, options=options).images, colour)


def save_matlab_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({key: array.T for key, array in arrays.items()})
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize("save", [savemat, save_matlab_7_3])
def test_matlab_files(tmp_path, blobs, save):
    path = tmp_path / "a.mat"
    for layout in ("HWN", "HWCN", "NHW", "NHWC"):
        images = blobs(1, 9, 24, 32, 3 if "C" in layout else 1)
        save(path, {"movie": arranged(images, layout), "rate": np.full((1, 1), 25.0)})
        for options in (None, ReadOptions(layout=layout, stream=True)):
            assert np.array_equal(read(path, options).to_array(), images)
    if save is save_matlab_7_3:
        assert np.array_equal(read(path, ReadOptions(layout="CWHN")).images, images)
    images = blobs(3, 8, 32, 32)
    columns_first = images.swapaxes(2, 3).reshape(24, 1024) / 255
    save(path, {"fea": columns_first, "gnd": np.repeat([1.0, 2, 3], 8)[:, None]})
    with pytest.warns(ClapWarning, match="--frame-shape|--cut gnd") as caught:
        assert read(path).shape == (1, 24, 32, 32, 1)
    assert len(caught) == 2
    assert np.array_equal(read(path, ReadOptions(frame_shape=(32, 32), cut="gnd")).images, images)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "marks",
    [[4, 2, 5], [0, 4, 6], [4, 6, 11], [7] * 4 + [2] * 2 + [3] * 5, np.isin(range(11), [3, 5, 10])],
)
def test_joined_clips_are_cut(tmp_path, rgb, marks, stream):
    path = tmp_path / "a.npz"
    np.savez(path, frames=rgb[0], clips=marks, inputs=np.arange(11))
    with pytest.warns(ClapWarning, match="ignoring clips.*--cut clips"):
        read(path)
    data = read(path, ReadOptions(cut="clips", stream=stream))
    assert data.lengths.tolist() == [4, 2, 5]
    assert np.array_equal(data.to_array()[data.observed], rgb[0])
    assert data.inputs[data.observed].ravel().tolist() == list(range(11))
    assert read(path, ReadOptions(cut=4)).lengths.tolist() == [4, 4, 3]
    with pytest.raises(InputError, match="--cut other"):
        read(path, ReadOptions(cut="other"))
    np.savez(path, frames=rgb[0], lengths=[4, 2, 5])
    assert np.array_equal(read(path).images, data.to_array())


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -9999), ("f4", 9.96921e36), ("f4", np.nan)])
def test_fill_values_are_no_pixels(tmp_path, rgb, dtype, fill):
    expected = rgb[0, ..., 0].copy()
    stored = expected.astype(dtype)
    stored[2], stored[3, 0], expected[2], expected[3, 0] = fill, fill, 0, 0
    with h5py.File(tmp_path / "4.nc", "w") as file:
        file.create_dataset("field", data=stored).attrs["_FillValue"] = np.array([fill], dtype)
    with netcdf_file(tmp_path / "3.nc", "w") as file:
        for name, size in zip("tyx", stored.shape, strict=True):
            file.createDimension(name, size)
        variable = file.createVariable("field", dtype, tuple("tyx"))
        variable[:], variable.missing_value = stored, np.array(fill, dtype)
    for name in ("3.nc", "4.nc"):
        with pytest.warns(ClapWarning, match="fill value"):
            data = read(tmp_path / name)
        assert np.flatnonzero(~data.observed).tolist() == [2]
        assert np.array_equal(data.images[0, ..., 0], expected)


def test_a_streamed_archive_is_held_to_its_checksum(tmp_path, blobs):
    path = tmp_path / "a.npz"
    np.savez(path, images=blobs(4, 8, 32, 32))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="CRC"):
        read(path, ReadOptions(stream=True))


def test_other_containers_say_how_to_convert(tmp_path):
    (tmp_path / "a.pt").write_bytes(b"\x80\x02")
    (tmp_path / "store").mkdir()
    (tmp_path / "store/.zarray").touch()
    for name, call in (("a.pt", "torch.load"), ("store", "zarr.open")):
        with pytest.raises(InputError, match=f"numpy.save.*{call}"):
            read(tmp_path / name)
