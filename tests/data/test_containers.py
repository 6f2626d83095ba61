"""A video is read as a player shows it, whatever holds it."""

import shutil
import struct
import zipfile
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from clap_pyro import InputError
from clap_pyro.data import ReadOptions, read
from clap_pyro.data.readers import pictures, tiff

H264 = {"codec": "libx264", "pixel_format": "yuv420p", "qp": "4"}


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.flv", "flv"),
        ("a.3gp", "3gp"),
        ("a.m2ts", "mpegts"),
        ("a.nut", "nut"),
        ("a.txt", "h264"),
        ("download", "mp4"),
        ("a.gif", "mp4"),
        ("a.mp4", "matroska"),
    ],
)
def test_the_content_decides_not_the_suffix(write_video, tmp_path, ramp, numbers, name, form):
    (folder := tmp_path / "takes").mkdir()
    path = write_video(folder / name, ramp, form=form, **H264)
    (folder / "notes.txt").write_text("A line of notes.\n" * 999)
    (folder / "README").write_text("More notes.")
    assert numbers(read(path)) == list(range(60))
    assert read(folder).shape == (1, 60, 32, 48, 1)
    with pytest.raises(InputError, match=r"notes\.txt: unknown file type"):
        read(folder / "notes.txt")


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_cover_is_not_the_video(tmp_path, ramp, numbers, is_marked):
    with av.open(str(path := tmp_path / ("a.mp4" if is_marked else "a.mkv")), "w") as container:
        cover = container.add_stream("mjpeg", 25, width=96, height=64, pix_fmt="yuvj420p")
        film = container.add_stream("mpeg4", 25, width=48, height=32)
        if is_marked:
            cover.disposition = av.stream.Disposition.attached_pic.value
        for stream, frames in ((cover, np.zeros((1, 64, 96, 3), np.uint8)), (film, ramp)):
            for pixels in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.copy())))
            container.mux(stream.encode())
    if is_marked:  # The muxer writes the cover after the track. Other tools put it before.
        content = path.read_bytes()
        track, tags = (content.rindex(name) - 4 for name in (b"trak", b"udta"))
        path.write_bytes(content[:track] + content[tags:] + content[track:tags])
    with av.open(str(path)) as container:
        assert container.streams.video[0].codec_context.name == "mjpeg"
    data = read(path)
    assert data.shape[1:4] == (60, 32, 48) and numbers(data)[::59] == [0, 59]


@pytest.mark.parametrize("name", ["a.png", "a.apng"])
def test_an_animations_poster_is_not_a_frame(tmp_path, ramp, numbers, name):
    poster, *frames = map(Image.fromarray, ramp[[50, 1, 2, 3]])
    path = tmp_path / name
    poster.save(path, "PNG", save_all=True, append_images=frames, default_image=True, duration=50)
    data = read(path, ReadOptions(seconds=True))
    assert (numbers(data), data.inputs[:, 0].tolist()) == ([1, 2, 3], [0, 0.05, 0.1])


def with_matrix(path, a, b, c, d):
    content = path.read_bytes()
    at = content.index(b"tkhd") + 44
    matrix = struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    path.write_bytes(content[:at] + matrix + content[at + 36 :])
    return path


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((1, 0, 0, 1), None),
        ((-1, 0, 0, 1), "FLIP_LEFT_RIGHT"),
        ((1, 0, 0, -1), "FLIP_TOP_BOTTOM"),
        ((-1, 0, 0, -1), "ROTATE_180"),
        ((0, 1, -1, 0), "ROTATE_270"),
        ((0, -1, 1, 0), "ROTATE_90"),
        ((0, 1, 1, 0), "TRANSPOSE"),
        ((0, -1, -1, 0), "TRANSVERSE"),
    ],
)
def test_all_eight_orientations(write_video, tmp_path, rgb, matrix, shown):
    path = with_matrix(write_video(tmp_path / "a.mov", rgb[0], None, "png", "rgb24"), *matrix)
    last = Image.fromarray(rgb[0, -1])
    expected = last.transpose(Image.Transpose[shown]) if shown else last
    np.testing.assert_array_equal(read(path).images[0, -1], expected)


@pytest.mark.parametrize(
    ("name", "aspect", "is_turned"),
    [("a.mts", Fraction(4, 3), False), ("a.mkv", Fraction(2, 3), False), ("a.mp4", 2, True)],
)
def test_a_disc_of_wide_or_narrow_pixels_is_round(write_video, tmp_path, name, aspect, is_turned):
    rows, columns = np.mgrid[-31.5:32, -47.5:48]
    disc = np.uint8(255) * (np.hypot(columns * float(aspect), rows) < 20)
    frames = np.broadcast_to(disc[..., None], (3, 64, 96, 3))
    path = write_video(tmp_path / name, frames, aspect=Fraction(aspect), **H264)
    shown = read(with_matrix(path, 0, 1, -1, 0) if is_turned else path).images[0, 0, ..., 0] > 127
    assert (shown.T if is_turned else shown).shape == (64, 96 * aspect)
    assert shown.any(0).sum() == pytest.approx(40, abs=1) == shown.any(1).sum()


@pytest.mark.parametrize(
    ("pixel_format", "bits"),
    [("gray10le", 10), ("gray12le", 12), ("gray16le", 16), ("gbrp12le", 12)],
)
def test_deep_video_keeps_its_own_range(tmp_path, pixel_format, bits):
    white = 2**bits - 1
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=16, pix_fmt=pixel_format)
        for share in (0.08, 0.2, 0.32):
            frame = av.VideoFrame(32, 16, pixel_format)
            for plane in frame.planes:
                plane.update(np.full(plane.buffer_size // 2, round(share * white), "<u2"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    for top, levels in ((None, [20, 51, 82]), (1, [20, 51, 82]), (0.4, [51, 128, 204])):
        data = read(path, ReadOptions(pixel_range=top and (0, top * white)))
        assert data.images[0].mean((1, 2, 3)) == pytest.approx(levels, abs=1)


def test_deep_colour_video_takes_a_range_in_its_own_values(write_video, tmp_path, ramp):
    path = write_video(tmp_path / "a.mkv", ramp, None, "ffv1", "yuv420p10le")
    for options in (ReadOptions(), ReadOptions(pixel_range=(0, 1023))):
        assert read(path, options).images[0, 40].mean() == pytest.approx(160, abs=2)


def test_tags_in_another_encoding_do_no_harm(write_video, tmp_path, ramp, numbers):
    path = write_video(tmp_path / "a.mp4", ramp, tags={"title": "caf#"}, **H264)
    path.write_bytes(path.read_bytes().replace(b"caf#", b"caf\xe9"))
    assert numbers(read(path)) == list(range(60))


def test_lost_packets_are_not_taken_for_a_joint(write_video, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(30, 32, 48, 3), dtype=np.uint8)
    path = write_video(tmp_path / "a.ts", frames, sc_threshold="0", **H264)
    content = path.read_bytes()
    middle = len(content) // 376 * 188
    path.write_bytes(content[:middle] + content[middle + 5 * 188 :])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "stand_in"),
    [
        ("a.mkv", av, "open", lambda file: None),
        ("a.gif", Image, "open", lambda file: None),
        ("a.gif", pictures, "ImageOps", None),
        ("a.tif", tiff, "_LETTERS", {}),
    ],
)
def test_our_own_error_is_not_blamed_on_the_file(
    write_video, tmp_path, ramp, monkeypatch, name, owner, attribute, stand_in
):
    write_video(tmp_path / "a.mkv", ramp)
    first, *rest = map(Image.fromarray, ramp[:5])
    for picture in ("a.gif", "a.tif"):
        first.save(tmp_path / picture, save_all=True, append_images=rest)
    monkeypatch.setattr(owner, attribute, stand_in)
    with pytest.raises((TypeError, AttributeError, KeyError)):
        read(tmp_path / name)


def test_the_sample_clips(sample_data):
    assert read(sample_data / "video-forms/wide_pixels.mts").shape[2:4] == (128, 256)
    deep = read(sample_data / "video-forms/twelve_bit.mkv", ReadOptions(pixel_range=(0, 4095)))
    assert deep.images.mean() == pytest.approx(166.9, abs=0.05)


def test_an_archive_of_pictures_is_no_video(write_folder, rgb, tmp_path):
    folder = write_folder(rgb, "s{s}_{n}.jpg")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for file in folder.iterdir():
            archive.write(file, file.name)
    for path in (tmp_path / "a.zip", shutil.make_archive(tmp_path / "a", "tar", folder)):
        with pytest.raises(InputError, match="unpack an archive"):
            read(path)


def test_a_cameras_previews_are_no_sequences(write_video, tmp_path, ramp):
    write_video(tmp_path / "GX01.MP4", ramp, **H264)
    write_video(tmp_path / "GL01.LRV", ramp[:, :16, :24], form="mp4", **H264)
    assert read(tmp_path).shape[:4] == (1, 60, 32, 48)
