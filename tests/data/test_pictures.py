import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from clap_pyro.data import Sequences, read
from clap_pyro.errors import ClapWarning, InputError


def palette(frame):
    colours, indices = np.unique(frame.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.fromarray(indices.reshape(frame.shape[:2]).astype(np.uint8))
    image.putpalette(colours.tobytes())
    return image


def in_mode(mode):
    return lambda frame: Image.fromarray(frame).convert(mode)


def sixteen_bit(frame):
    return Image.fromarray(frame.astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("pattern", "to_image"),
    [
        ("s{s}_frame{n}.png", in_mode("RGB")),
        ("S{s}_Frame{n:03}.PNG", in_mode("RGBA")),
        ("take {s}/{n}.png", palette),
        ("a/b{s}/v2_{n}_left.Tiff", in_mode("RGB")),
        ("all/{s}-{n}.ppm", in_mode("RGB")),
    ],
)
def test_colour_folders(write_folder, rgb, pattern, to_image):
    root = write_folder(rgb, pattern, to_image, first=1)
    for stray in ("Thumbs.db", "._s0_frame1.png", "notes 1.txt", "labels.csv"):
        (root / stray).write_text("label\n1\n")
    Image.new("RGB", (3, 3)).save(root / "overview.png")
    data = read(root)
    assert np.array_equal(data.images, rgb) and data.observed.all() and data.inputs is None


@pytest.mark.parametrize(
    ("suffix", "to_image"),
    [
        ("png", in_mode("L")),
        ("png", in_mode("LA")),
        ("png", in_mode("RGB")),
        ("pgm", in_mode("L")),
        ("png", sixteen_bit),
        ("pgm", sixteen_bit),
        ("tif", sixteen_bit),
        ("tif", lambda frame: Image.fromarray(np.float32(frame / 255))),
        ("tif", in_mode("F")),
    ],
)
def test_grey_folders(write_folder, rgb, suffix, to_image):
    grey = rgb[..., :1].copy()
    grey[0, 0] = 1  # on its own, this frame would be taken for white
    assert np.array_equal(read(write_folder(grey, "{s}/{n}." + suffix, to_image)).images, grey)


def test_one_bit_pictures(write_folder, rgb):
    bits = rgb[..., :1] > 99
    assert np.array_equal(read(write_folder(bits)).images, bits * 255)


def test_photographs_are_turned_upright(tmp_path):
    frame = np.zeros((16, 32), np.uint8)
    frame[:, :16] = 200
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(frame).save(tmp_path / "IMG_1.JPG", exif=exif)
    Image.fromarray(np.rot90(frame, -1)).save(tmp_path / "img_2.jpeg")
    assert np.abs(read(tmp_path).images[0, ..., 0] - np.rot90(frame, -1).astype(int)).max() <= 2


def test_transparency_is_laid_over_black(tmp_path):
    Image.new("RGBA", (2, 2), (255, 100, 0, 51)).save(tmp_path / "0.png")
    with pytest.warns(ClapWarning, match="over black"):
        assert read(tmp_path).images[0, 0, 0, 0].tolist() == [51, 20, 0]


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(
    st.lists(st.sets(st.integers(0, 12), min_size=2, max_size=5), min_size=1, max_size=3),
    st.sampled_from(["obj{s}__{n}.png", "obj{s}/f{n:04}.pgm"]),
)
def test_numbers_place_frames_and_gaps_are_missing(tmp_path_factory, numbers, pattern):
    root, first = tmp_path_factory.mktemp("gaps"), min(map(min, numbers))
    expected = np.zeros((len(numbers), max(map(max, numbers)) - first + 1), np.uint8)
    for s, present in enumerate(numbers):
        for n in present:
            path = root / pattern.format(s=s + 9, n=n)
            path.parent.mkdir(exist_ok=True)
            expected[s, n - first] = 20 * s + n + 1
            Image.new("L", (1, 1), 20 * s + n + 1).save(path)
    data = read(root)
    assert np.array_equal(data.images[..., 0, 0, 0], expected)
    assert np.array_equal(data.observed, expected > 0)
    assert data.lengths.tolist() == [max(present) - first + 1 for present in numbers]


def test_sequences_of_other_sizes_are_resized_as_they_are_read(write_folder, rgb, caplog):
    caplog.set_level("INFO")
    root = write_folder([rgb[0], rgb[1].repeat(2, axis=1).repeat(3, axis=2)])
    assert np.array_equal(read(root).images, rgb)
    assert np.array_equal(read(root, size=(3, 4)).images, Sequences(rgb).resized((3, 4)).images)
    assert "12 × 24 to 3 × 4" in caplog.text


def huge_png(path):
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 30_000, 30_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("s0_frame3.png", lambda path: path.write_bytes(path.read_bytes()[:90]), "truncated"),
        ("s0_frame3.png", lambda path: path.write_bytes(b""), "truncated"),
        ("s0_frame3.png", Image.new("L", (5, 5)).save, "one size"),
        ("s0_frame3.png", huge_png, "over the limit"),
        ("s0_frame03.pgm", Image.new("L", (8, 6)).save, "Remove or rename"),
        ("s0_frame20240101.png", Image.new("L", (8, 6)).save, "over the limit"),
    ],
)
def test_a_bad_frame_is_named(write_folder, rgb, name, spoil, message):
    root = write_folder(rgb[:1])
    spoil(root / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(root)


def test_a_folder_without_frames(tmp_path):
    with pytest.raises(InputError, match="no numbered images"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["gif", "tiff", "png"])
def test_a_file_of_many_pictures_is_one_sequence(tmp_path, rgb, suffix):
    for name, frames in (("clip2", rgb[0]), ("clip10", rgb[1, :5])):
        first, *rest = map(palette if suffix == "gif" else Image.fromarray, frames)
        first.save(tmp_path / f"{name}.{suffix}", save_all=True, append_images=rest)
    path = tmp_path / f"clip2.{suffix}"
    assert np.array_equal(read(path).images, rgb[:1])
    both = read(tmp_path)
    assert both.lengths.tolist() == [11, 5] and np.array_equal(both.images[1, :5], rgb[1, :5])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        read(path)


def test_a_gif_cut_between_frames(tmp_path, rgb):
    first, *rest = map(palette, rgb[0])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=50)
    content = (tmp_path / "a.gif").read_bytes()
    (tmp_path / "a.gif").write_bytes(content[: content.rindex(b"\x21\xf9\x04")])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "a.gif")


def test_coil20_and_real_gifs(sample_data):
    data = read(sample_data / "coil20")
    assert data.shape == (20, 72, 128, 128, 1) and data.observed.all()
    with Image.open(sample_data / "coil20/obj10__11.png") as image:
        assert np.array_equal(data.images[9, 11, ..., 0], image)
    with Image.open(sample_data / "mpi3d-gifs/real1.gif") as image:
        image.seek(image.n_frames - 1)
        assert np.array_equal(read(image.filename).images[0, -1], image.convert("RGB"))
