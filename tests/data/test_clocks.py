"""When each frame was taken: by a file's stamps, its tags, a table, or --fps."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from clap_pyro import ClapWarning, InputError
from clap_pyro.data import ReadOptions, Sequences, inspect_data, load_data, read
from clap_pyro.data.readers import clock

H264 = {"codec": "libx264", "pixel_format": "yuv420p", "qp": "4"}
MPEG2 = {"codec": "mpeg2video", "pixel_format": "yuv420p", "bf": "2", "qmax": "2"}


def seconds(path, **options):
    data = read(path, ReadOptions(**{"seconds": True} | options))
    assert data.input_unit == "s"
    return data.inputs[..., 0]


@pytest.mark.parametrize(
    ("rate", "captured", "true_rate"),
    [
        (30, "240.0", 240),
        (25, "100", 100),
        (30, "2", 2),
        (120, "120", 120),
        (15, "30", 15),
        (Fraction(60000, 1001), "60", 60000 / 1001),
        (30, "0", 30),
        (30, "fast", 30),
    ],
)
def test_slow_motion_has_the_cameras_clock(write_video, tmp_path, ramp, rate, captured, true_rate):
    tags = {"com.android.capture.fps": captured}
    path = write_video(tmp_path / "a.mp4", ramp, rate=rate, tags=tags, **H264)
    np.testing.assert_allclose(seconds(path), np.arange(60) / true_rate, atol=2e-5)
    # A stretch is in the seconds that a player shows.
    kept = seconds(path, start=float(9.5 / rate), end=float(12.5 / rate))
    np.testing.assert_allclose(kept, np.arange(10, 13) / true_rate, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "coding"),
    [
        ("sparse.mpg", H264),
        ("shuffled.avi", H264),
        ("long-shuffle.avi", H264 | {"x264-params": "bframes=16:b-adapt=0:scenecut=0"}),
        ("shuffled-mpeg4.avi", MPEG2 | {"codec": "mpeg4"}),
        ("bare.h264", H264),
        ("bare.m1v", MPEG2 | {"codec": "mpeg1video"}),
    ],
)
def test_sparse_shuffled_and_missing_stamps(write_video, tmp_path, ramp, numbers, name, coding):
    path = write_video(tmp_path / name, ramp, rate=30, **coding)
    np.testing.assert_allclose(seconds(path), np.arange(60) / 30, atol=1e-6)
    part = read(path, ReadOptions(seconds=True, start=1, end=1.5))
    assert numbers(part) == list(range(30, 45))
    np.testing.assert_allclose(part.inputs[:, 0], np.arange(30, 45) / 30, atol=1e-6)


def test_a_late_stretch_of_shuffled_stamps(write_video, tmp_path, ramp, numbers):
    path = write_video(tmp_path / "a.avi", ramp, rate=2, g="6", **H264)
    part = read(path, ReadOptions(seconds=True, start=25, end=27))
    assert numbers(part) == [50, 51, 52, 53]
    assert part.inputs[:, 0].tolist() == [25, 25.5, 26, 26.5]


@pytest.mark.parametrize("starts", [(0, 0, 0), (5000, 1, 0), (0, 600, 1)], ids=str)
@pytest.mark.parametrize(("form", "coding"), [("mpegts", H264), ("mpegts", MPEG2), ("mpeg", MPEG2)])
def test_joined_takes_share_one_clock(write_video, tmp_path, ramp, numbers, form, coding, starts):
    path = tmp_path / "joined.mts"
    for part, start in zip(np.split(ramp, [7, 40]), starts, strict=True):
        muxing = {"output_ts_offset": str(start)}
        take = write_video(tmp_path / "take", part, form=form, muxing=muxing, **coding)
        with path.open("ab") as joined:
            joined.write(take.read_bytes())
    np.testing.assert_allclose(seconds(path), np.arange(60) / 25, atol=1e-6)
    assert numbers(read(path, ReadOptions(start=2))) == list(range(50, 60))


def test_a_time_lapse_is_not_taken_for_restarts(write_video, tmp_path, ramp):
    path = write_video(tmp_path / "a.ts", ramp[:9], list(range(0, 270_000, 30_000)), **H264)
    assert seconds(path).tolist() == list(range(0, 270, 30))


def test_a_row_of_pictures_has_no_clock(write_video, tmp_path, ramp, numbers):
    path = write_video(tmp_path / "a.mjpeg", ramp, None, "mjpeg", "yuvj420p")
    with pytest.warns(ClapWarning, match="no timestamps.*--fps"):
        data = read(path, ReadOptions(seconds=True))
    assert (data.inputs, data.input_unit, len(numbers(data))) == (None, "frames", 60)
    with pytest.raises(InputError, match=r"keeps no time.*--fps"):
        read(path, ReadOptions(start=1))
    assert seconds(path, fps=10, start=5.7).tolist() == [5.7, 5.8, 5.9]


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_frames_with_no_delay_play_as_in_a_browser(tmp_path, ramp, name):
    first, *rest = map(Image.fromarray, ramp[:4])
    first.save(path := tmp_path / name, save_all=True, append_images=rest, duration=[0, 30, 0, 0])
    with pytest.warns(ClapWarning, match="no delay"):
        assert seconds(path).tolist() == [0, 0.1, 0.13, 0.23]
    assert read(path).inputs is None
    assert seconds(path, fps=4).tolist() == [0, 0.25, 0.5, 0.75]


UNEVEN = [7.0, 7.5, 9.0, 9.25]


@pytest.mark.parametrize(
    ("kind", "stated", "expected"),
    [
        ("imagej", {"finterval": 0.05}, [0, 0.05, 0.1, 0.15]),
        ("imagej", {"finterval": 2, "tunit": "min"}, [0, 120, 240, 360]),
        ("imagej", {"finterval": 2.5, "tunit": "\\u00B5s"}, [0, 2.5e-6, 5e-6, 7.5e-6]),
        ("imagej", {"finterval": 40, "tunit": "msec", "axes": "ZYX"}, [0, 0.04, 0.08, 0.12]),
        ("ome", {"TimeIncrement": 0.5}, [0, 0.5, 1, 1.5]),
        ("ome", {"TimeIncrement": 1.0, "TimeIncrementUnit": "h"}, [0, 3600, 7200, 10800]),
        ("ome", {"TimeIncrement": 1.0, "Plane": {"DeltaT": UNEVEN}}, [0, 0.5, 2, 2.25]),
        ("ome", {"Plane": {"DeltaT": UNEVEN, "DeltaTUnit": ["min"] * 4}}, [0, 30, 120, 135]),
    ],
)
def test_a_stack_states_its_times(tmp_path, ramp, numbers, kind, stated, expected):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, ramp[:4, ..., 0], metadata={"axes": "TYX"} | stated, **{kind: True})
    np.testing.assert_allclose(seconds(path), expected, rtol=1e-9)
    assert numbers(read(path, ReadOptions(start=expected[2]))) == [2, 3]
    assert read(path).inputs is None


def test_a_frame_of_several_planes_has_its_first_ones_time(tmp_path, ramp):
    stated = {"axes": "TCYX", "Plane": {"DeltaT": [0, 0.1, 3, 3.1, 5, 5.1]}}
    stack = ramp[:6, ..., 0].reshape(3, 2, 32, 48)
    tifffile.imwrite(path := tmp_path / "a.ome.tif", stack, metadata=stated)
    assert seconds(path).tolist() == [0, 3, 5]


@pytest.mark.parametrize("stated", [{"fps": 7}, {"finterval": 1, "tunit": "beats"}])
def test_a_playing_speed_or_a_strange_unit_is_no_clock(tmp_path, ramp, stated):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, ramp[:5, ..., 0], imagej=True, metadata={"axes": "TYX"} | stated)
    with pytest.warns(ClapWarning, match="no timestamps"):
        assert read(path, ReadOptions(seconds=True)).inputs is None


@pytest.mark.parametrize(
    ("rows", "title"),
    [
        ([f"{n},{n / 100}" for n in range(60)], "frame,time (s)"),
        ([f"{n + 1},{n / 100}" for n in range(60)], "frame,time (s)"),
        ([f"{n},{n / 100}" for n in range(20, 40)], "frame,time (s)"),
        ([f"{n / 100}" for n in range(60)], "seconds"),
        ([f"{n / 100}" for n in range(25, 30)], "seconds"),
    ],
)
def test_a_table_keeps_to_its_frames_in_a_stretch(write_video, tmp_path, ramp, rows, title):
    path = write_video(tmp_path / "a.mkv", ramp)
    (tmp_path / "a.csv").write_text("\n".join([title, *rows]))
    assert seconds(path, seconds="auto", start=1, end=1.2).tolist() == [
        0.25,
        0.26,
        0.27,
        0.28,
        0.29,
    ]
    assert seconds(path, start=1, end=1.1).tolist() == [1, 1.04, 1.08]
    assert "a.csv" in inspect_data(path, options=ReadOptions(seconds=True))["ignored"][0]


@pytest.mark.parametrize(
    ("top", "cell", "unit"),
    [
        ("time (min)", "{}", "min"),
        ("Time [Hours]", "{}", "h"),
        ("time_ms", "{}", "ms"),
        ("minutes", "{}", "min"),
        ("time\nmin", "{}", "min"),
        ("time", "{} min", "min"),
        ("time (generations)", "{}", "generations"),
        ("angle_deg", "{}", "°"),
        ("time", "0:0{}", "s"),
        ("time (mm:ss)", "0:0{}", "s"),
        ("time", "{}", ""),
    ],
)
def test_a_tables_unit_is_kept(write_video, tmp_path, ramp, top, cell, unit):
    path = write_video(tmp_path / "a.mkv", ramp[:4])
    (tmp_path / "a.csv").write_text("\n".join([top, *map(cell.format, range(4))]))
    for name in ("clean.npz", "clean.h5"):
        assert inspect_data(path, tmp_path / name)["input_unit"] == unit
        data = read(tmp_path / name)
        assert (data.input_unit, data.inputs[:, 0].tolist()) == (unit, [0, 1, 2, 3])


def test_fps_overrules_any_data(write_video, write_folder, tmp_path, ramp, rgb):
    path = write_video(tmp_path / "a.mkv", ramp, rate=2)
    (tmp_path / "a.csv").write_text("time\n1\n2")
    assert seconds(path, fps=100, start=28.5).tolist() == [0.57, 0.58, 0.59]
    folder = write_folder(rgb)
    (folder / "s0_frame4.png").unlink()
    for source in (folder, rgb, Sequences(rgb, np.arange(11.0) ** 2)):
        data = load_data(source, options=ReadOptions(fps=0.5))
        assert (data.input_unit, data.inputs[:, 0].tolist()) == ("s", list(range(0, 22, 2)))


@pytest.mark.parametrize(
    "options", [{"fps": 0}, {"fps": np.nan}, {"fps": 9, "csv": "a"}, {"fps": 9, "seconds": False}]
)
def test_a_wrong_or_contradicted_rate_is_refused(options):
    with pytest.raises(InputError, match="--fps"):
        ReadOptions(**options)


def test_a_stretch_of_data_with_no_clock_is_not_dropped_in_silence(rgb):
    with pytest.warns(ClapWarning, match="read whole"):
        assert load_data(rgb, options=ReadOptions(start=1)).shape == rgb.shape


@pytest.mark.parametrize(
    ("name", "options", "count", "first", "last"),
    [
        ("slow_motion.mp4", {}, 360, 0, 2.992),
        ("imagej_interval.tif", {}, 80, 0, 3.95),
        ("program_stream.mpg", {}, 100, 0, 3.96),
        ("b_frames.avi", {"start": 1, "end": 2}, 30, 1, 1.967),
        ("joined_takes.mts", {}, 120, 0, 3.967),
        ("raw_stream.h264", {}, 60, 0, 1.967),
        ("cover_first.mp4", {}, 60, 0, 1.967),
    ],
)
def test_the_sample_clips(sample_data, name, options, count, first, last):
    times = seconds(sample_data / "video-forms" / name, **options)
    np.testing.assert_allclose(times, np.linspace(first, last, count), atol=1e-3)


def test_a_stray_stamp_moves_no_frame():
    stamps = [0, None, 20, 70, None, 50, 40, 70, None, 200, 210, 220]
    frames = clock.without_strays([SimpleNamespace(pts=stamp) for stamp in stamps], 10)
    found = [second for second, _ in clock.timed(frames, 0.1, 1)]
    assert found == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 21, 22]  # A true pause shows one stamp late.


@pytest.mark.parametrize("form", ["mpegts", "mpeg"])
@pytest.mark.parametrize("takes", [1, 2])
def test_a_late_stretch_of_joined_takes(write_video, tmp_path, ramp, numbers, form, takes):
    parts = [
        write_video(tmp_path / "take", part, form=form, rate=2, g="5", **H264).read_bytes()
        for part in np.split(ramp, takes)
    ]
    (path := tmp_path / "a.mts").write_bytes(b"".join(parts))
    part = read(path, ReadOptions(seconds=True, start=27.5, end=29))
    assert (numbers(part), part.inputs[:, 0].tolist()) == ([55, 56, 57], [27.5, 28, 28.5])


def test_half_speed_is_pointed_out(write_video, tmp_path, ramp):
    tags = {"com.android.capture.fps": "60"}
    path = write_video(tmp_path / "a.mp4", ramp, rate=30, tags=tags, **H264)
    with pytest.warns(ClapWarning, match="half speed.*--fps"):
        assert seconds(path)[30] == 0.5


@pytest.mark.parametrize(
    ("header", "step"),
    [("frame,angle (deg)", 0.04), ("time,angle", 1), ("time,flow per minute", 1), ("t,hours", 1)],
)
def test_only_a_column_of_times_replaces_a_clips_clock(write_video, tmp_path, ramp, header, step):
    path = write_video(tmp_path / "a.mkv", ramp[:4])
    (tmp_path / "a.csv").write_text("\n".join([header, *(f"{n},{n * 7}" for n in range(4))]))
    found = read(path, ReadOptions(seconds="auto")).inputs[:, 0]
    np.testing.assert_allclose(found, step * np.arange(4))


def test_a_table_of_some_frames_leaves_a_clip_its_clock(write_video, tmp_path, ramp):
    path = write_video(tmp_path / "a.mkv", ramp[:4])
    (tmp_path / "a.csv").write_text("t,x,y\n0.5,1,2\n0.6,3,4")
    with pytest.warns(ClapWarning, match="passed over.*2 rows for 4 frames"):
        assert seconds(path, seconds="auto").tolist() == [0, 0.04, 0.08, 0.12]


@pytest.mark.parametrize("title", ["time (h:min)", "Time [hh:mm]"])
def test_a_title_can_say_that_a_clock_has_hours(write_video, tmp_path, ramp, title):
    path = write_video(tmp_path / "a.mkv", ramp[:3])
    (tmp_path / "a.csv").write_text(f"{title}\n0:58\n1:00\n1:02")
    assert seconds(path, seconds=None).tolist() == [3480, 3600, 3720]


def test_an_exposure_or_a_column_that_does_not_rise_is_no_clock(write_video, tmp_path, ramp):
    path = write_video(tmp_path / "a.mkv", ramp[:3])
    (tmp_path / "a.csv").write_text("frame,exposure time (ms)\n0,5\n1,6\n2,7")
    assert seconds(path, seconds="auto").tolist() == [0, 0.04, 0.08]
    (tmp_path / "a.csv").write_text("frame,lamp time\n0,5\n1,7\n2,6")
    with pytest.warns(ClapWarning, match="does not rise"):
        assert seconds(path, seconds="auto").tolist() == [0, 0.04, 0.08]


def test_an_avi_whose_clock_is_finer_than_its_frames(write_video, tmp_path, ramp):
    first, path = write_video(tmp_path / "a.ts", ramp[:20], **H264), tmp_path / "a.avi"
    with av.open(str(first)) as source, av.open(str(path), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        stream.time_base = Fraction(1, 50)
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            copy.mux(packet)
    np.testing.assert_allclose(seconds(path), np.arange(20) / 25)


def test_a_file_with_no_clock_among_others_is_named(write_video, tmp_path, ramp):
    write_video(tmp_path / "a.mkv", ramp[:3])
    write_video(tmp_path / "b.mjpeg", ramp[:3], None, "mjpeg", "yuvj420p")
    with pytest.warns(ClapWarning) as caught:
        assert read(tmp_path, ReadOptions(seconds=True)).inputs is None
    assert "b.mjpeg keeps no time" in str(caught[0].message)
