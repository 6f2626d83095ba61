import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clap_pyro.data import ReadOptions, Sequences, load_data, read
from clap_pyro.data.readers import options
from clap_pyro.errors import ClapWarning, InputError

CONTAINERS = ["npy", "fortran.npy", "npz", "deflated.npz", "h5"]
PIXEL_TYPES = {
    "uint8": lambda x: x,
    "uint16": lambda x: x.astype(np.uint16) * 257,
    "big-endian": lambda x: (x.astype(np.uint16) * 257).astype(">u2"),
    "int64": lambda x: x.astype(np.int64),
    "float16 to 1": lambda x: (x / 255).astype(np.float16),
    "float64 to 1": lambda x: x / 255,
    "float32 to 255": lambda x: x.astype(np.float32),
}


def save(folder, container="npz", **content):
    path = folder / f"data.{container}"
    if container.endswith("npy"):
        (array,) = content.values()
        np.save(path, np.asarray(array, order="F" if "fortran" in container else "C"))
    elif container == "h5":
        with h5py.File(path, "w") as file:
            file.update(content)
    else:
        (np.savez_compressed if "deflated" in container else np.savez)(path, **content)
    return path


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("stream", [None, True])
def test_every_form_gives_the_same_frames(tmp_path, rgb, container, stream):
    rgba = np.concatenate([rgb, np.full_like(rgb[..., :1], 255)], axis=-1)
    grey = rgb[..., :1]
    forms = [(convert(rgb), rgb) for convert in PIXEL_TYPES.values()] + [
        (np.moveaxis(rgb, 4, 2), rgb),
        (np.moveaxis(rgb, 4, 1), rgb),
        (rgba, rgb),
        (np.moveaxis(rgba, 4, 2) / 255, rgb),
        (rgb[0], rgb[:1]),
        (grey[..., 0], grey),
        (grey[0, ..., 0], grey[:1]),
        (np.moveaxis(grey[0], 3, 1), grey[:1]),
        (grey > 99, (grey > 99) * 255),
    ]
    for stored, expected in forms:
        data = read(save(tmp_path, container, clips=stored), ReadOptions(stream=stream))
        assert isinstance(data.images, np.ndarray) != bool(stream)
        assert np.array_equal(data.to_array(), expected)
        assert np.array_equal(load_data(stored).images, expected)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    layout=st.permutations("SNHWC").map("".join),
    shape=st.tuples(*[st.integers(1, 4)] * 4, st.sampled_from([1, 3])),
    container=st.sampled_from(CONTAINERS),
    pixel_type=st.sampled_from(sorted(PIXEL_TYPES)),
    stream=st.booleans(),
)
def test_any_named_layout_reads(tmp_path_factory, layout, shape, container, pixel_type, stream):
    rng = np.random.default_rng(shape)
    images = rng.integers(0, 256, shape, dtype=np.uint8)
    images[0, 0, 0, 0] = [255, 0, 0][: shape[4]]
    stored = PIXEL_TYPES[pixel_type](images).transpose(["SNHWC".index(axis) for axis in layout])
    path = save(tmp_path_factory.mktemp("layout"), container, images=stored)
    data = read(path, ReadOptions(layout=layout, stream=stream))
    pairs = rng.integers(shape[0], size=9), rng.integers(shape[1], size=9)
    assert np.array_equal(data.frames(*pairs), images[pairs])


def test_grey_stored_as_rgb_is_grey(tmp_path, rgb):
    path = save(tmp_path, images=rgb[..., :1].repeat(3, axis=-1))
    assert np.array_equal(read(path).images, rgb[..., :1])


def test_lists_and_memory_maps(tmp_path, rgb):
    data = load_data([rgb[0] / 255, rgb[1, :4] / 255])
    assert data.lengths.tolist() == [11, 4]
    assert np.array_equal(data.to_array()[data.observed], rgb[data.observed])
    assert load_data([rgb[0, :1], rgb[1, :2]]).lengths.tolist() == [1, 2]
    mapped = np.load(save(tmp_path, "npy", images=rgb), mmap_mode="r")
    assert np.shares_memory(load_data(mapped).images, mapped)


def test_other_arrays_come_along_and_settle_the_layout(tmp_path, rgb):
    first = np.moveaxis(rgb[0], 3, 1)
    with pytest.raises(InputError, match=r"NCHW or SNHW.*--layout"):
        read(save(tmp_path, images=first))
    data = read(save(tmp_path, images=first, inputs=np.arange(11), note=np.array([{}])))
    assert np.array_equal(data.images, rgb[:1])
    assert np.array_equal(data.inputs, np.arange(11.0)[:, None])
    assert read(save(tmp_path, images=first, observed=np.ones((11, 3)))).shape == (11, 3, 6, 8, 1)


def test_options_settle_key_and_range(tmp_path, rgb):
    path = save(tmp_path, "h5", **{"run/a": rgb / 127.5 - 1, "run/b": rgb})
    for key, remedy in [(None, "--key"), ("c", "run/b"), ("run/a", "--pixel-range")]:
        with pytest.raises(InputError, match=remedy):
            read(path, ReadOptions(key=key))
    assert np.array_equal(read(path, ReadOptions(key="run/a", pixel_range=(-1, 1))).images, rgb)


def test_nearly_black_frames_get_a_warning(rgb):
    for dark in (rgb // 128, rgb.astype(np.uint16) * 16):
        with pytest.warns(ClapWarning, match="--pixel-range"):
            load_data(dark)


def test_the_authors_layouts_get_their_inputs(tmp_path, rgb):
    video = read(save(tmp_path, "h5", video=rgb, fps=5, masks=rgb))
    assert np.array_equal(video.images, rgb) and np.allclose(video.inputs[:3, 0], [0, 0.2, 0.4])
    panel = read(save(tmp_path, "h5", panel=rgb[:, :9, None, ..., 0], label=np.zeros((2, 3))))
    assert np.array_equal(panel.images, rgb[:, :9, ..., :1])
    assert panel.inputs[[0, 1, 8]].tolist() == [[-1, -1], [-1, 0], [1, 1]]


@pytest.mark.parametrize("stream", [False, True])
def test_nan_is_refused_only_in_observed_frames(tmp_path, rgb, stream):
    images, observed = rgb / 255, np.ones((2, 11), bool)
    images[1, 10, 0, 0], observed[1, 10] = np.nan, False
    with pytest.raises(InputError, match=r"data\.h5.*NaN"):
        read(save(tmp_path, "h5", images=images), ReadOptions(stream=stream))
    data = read(save(tmp_path, "h5", images=images, observed=observed), ReadOptions(stream=stream))
    assert np.array_equal(data.to_array()[observed], rgb[observed])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("stream", [False, True])
def test_cut_files_are_refused_at_once(tmp_path, rgb, container, stream):
    path = save(tmp_path, container, images=rgb)
    content = path.read_bytes()
    for kept in (0, 3, 40, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:kept])
        with pytest.raises(InputError, match=rf"{path.name}: the file is (empty|truncated)"):
            read(path, ReadOptions(stream=stream))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"images": np.array([[[[{}] * 5] * 5] * 5])}, "never unpickled"),
        ({"images": np.zeros((2, 5, 6, 7, 8))}, "--layout"),
        ({"images": np.zeros((2, 0, 6, 7, 1))}, "empty"),
        ({"images": np.zeros((2, 5, 6, 7), complex)}, "complex"),
        ({"images": np.full((2, 5, 6, 7), 2.5)}, "--pixel-range"),
        ({"images": np.zeros((2, 5, 6, 7)), "inputs": np.zeros(4)}, "'inputs' has shape"),
        ({"images": np.zeros((2, 5, 6, 7)), "observed": np.zeros((2, 5))}, "no observed frame"),
        ({"images": np.zeros((2, 5, 6, 7)), "format_version": 2}, "Upgrade"),
        ({"codes": np.zeros((4, 2))}, r"holds codes \(4, 2\)"),
    ],
)
def test_bad_content_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"data\.npz: .*{message}"):
        read(save(tmp_path, **content))


def test_missing_and_unknown_files(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        load_data(tmp_path / "a.npz")
    (tmp_path / "a.txt").write_text("hello")
    with pytest.raises(InputError, match="unknown file type"):
        load_data(tmp_path / "a.txt")


@pytest.mark.parametrize("shape", [(1, 2, 9000, 9000, 1), (1, 100_001, 8, 8, 3)])
def test_limits_are_refused_from_the_header(tmp_path, shape):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "images.npy")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", shape, np.uint8)
    for name in ("a.npy", "a.npz", "a.h5"):
        with pytest.raises(InputError, match="over the limit"):
            read(tmp_path / name)


@pytest.mark.parametrize("container", ["npy", "npz", "h5"])
def test_large_files_stream_in_little_memory(tmp_path, monkeypatch, container):
    monkeypatch.setattr(options, "STREAM_ABOVE_BYTES", 10**6)
    images = np.random.default_rng(0).integers(0, 256, (100, 10, 64, 64, 3), dtype=np.uint8)
    path = save(tmp_path, container, images=images)
    tracemalloc.start()
    data = read(path)
    frames = data.frames([99, 0, 99], [9, 3, 9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 10
    assert np.array_equal(frames, images[[99, 0, 99], [9, 3, 9]])
    assert np.array_equal(pickle.loads(pickle.dumps(data))[5].to_array(), images[5:6])
    small = read(path, size=lambda native: (native[0] // 8, 4))
    assert isinstance(small.images, np.ndarray)
    assert np.array_equal(small.images[:3], Sequences(images[:3]).resized((8, 4)).images)
