import tracemalloc

import numpy as np
import pytest
from PIL import Image

from clap_pyro.data import ReadOptions, read
from clap_pyro.errors import InputError


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "tolerance"),
    [
        ("a.mkv", "ffv1", "bgr0", 0),
        ("a.avi", "ffv1", "bgr0", 0),
        ("a.MP4", "libx264", "yuv420p", 4),
    ],
)
def test_a_video_reads_whole_or_not_at_all(
    write_video, tmp_path, name, codec, pixel_format, tolerance
):
    colours = np.linspace([20, 200, 90], [220, 40, 120], 60).astype(np.uint8)
    frames = np.broadcast_to(colours[:, None, None], (60, 32, 48, 3))
    path = write_video(tmp_path / name, frames, None, codec, pixel_format)
    data = read(path, size=lambda native: (native[0] // 2, native[1] // 2))
    assert data.shape == (1, 60, 16, 24, 3) and data.inputs is None
    assert np.abs(data.images[0] - frames[:, :16, :24].astype(int)).max() <= tolerance
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read(path)


def test_an_uneven_rate_gives_the_frames_that_are_there(write_video, tmp_path, rgb):
    times = np.array([0, 100, 120, 140, 440, 500, 9000, 15000, 15040, 21000, 21500])
    path = write_video(tmp_path / "a.mkv", rgb[0], times.tolist())
    assert np.array_equal(read(path).images, rgb[:1])
    for start, end, kept in [(None, None, np.s_[:]), (0.12, 0.5, np.s_[2:5]), (15, 99, np.s_[7:])]:
        data = read(path, ReadOptions(seconds=True, start=start, end=end))
        assert np.array_equal(data.images[0], rgb[0, kept])
        assert np.array_equal(data.inputs[:, 0], times[kept] / 1000)
    with pytest.raises(InputError, match="no frame from --start to --end"):
        read(path, ReadOptions(start=30))


def test_each_clip_of_a_folder_has_its_own_seconds(write_video, tmp_path, rgb):
    write_video(tmp_path / "a.mkv", rgb[0, :4])
    first, *rest = map(Image.fromarray, rgb[1, :3])
    first.save(tmp_path / "b.gif", save_all=True, append_images=rest, duration=[50, 200, 10])
    data = read(tmp_path, ReadOptions(seconds=True))
    assert data.inputs[data.observed].ravel().tolist() == [0, 0.04, 0.08, 0.12, 0, 0.05, 0.25]


def test_frames_are_reduced_as_they_come_and_may_stay_on_disk(write_video, tmp_path):
    frames = np.broadcast_to(
        np.arange(100, dtype=np.uint8)[:, None, None, None], (100, 240, 320, 3)
    )
    path = write_video(tmp_path / "a.mkv", frames)
    tracemalloc.start()
    data = read(path, ReadOptions(stream=True), size=(12, 16))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 10 and not isinstance(data.images, np.ndarray)
    assert np.array_equal(data.frames(0, [70, 3]), frames[[70, 3], :12, :16, :1])
