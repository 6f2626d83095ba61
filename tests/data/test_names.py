"""Which files are frames, and in what order."""

import os
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image

from clap_pyro.data import ReadOptions, read
from clap_pyro.errors import ClapWarning, InputError


@pytest.fixture
def check(tmp_path_factory):
    """Writes sequences of names, with None for a gap, and sees that they read back as such."""

    def run(*sequences, also=(), **options):
        root = tmp_path_factory.mktemp("names")
        expected = np.zeros((len(sequences), max(map(len, sequences))), np.uint8)
        for s, names in enumerate(sequences):
            for n, name in enumerate(names):
                if name:
                    expected[s, n] = 40 * s + n + 20
                    (root / name).parent.mkdir(exist_ok=True)
                    Image.new("L", (2, 2), int(expected[s, n])).save(root / f"{name}.png")
        for name in also:
            (root / name).parent.mkdir(exist_ok=True)
            Image.new("L", (2, 2), 1).save(root / name)
        data = read(root, ReadOptions(**options))
        assert data.images[..., 0, 0, 0].tolist() == expected.tolist(), sequences
        return root

    return run


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y_%m_%d",
        "%Y.%m.%d",
        "%Y%m%d",
        "cam1_%Y-%m-%d_v2",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%m_%d_%Y",
        "%d%b%Y",
        "%B-%d-%Y",
        "IMG_%Y%m%d_%H%M%S",
        "%Y-%m-%dT%H-%M-%S",
        "%Y-%m-%d_%H.%M",
        "%Y%m%d%H%M%S",
    ],
)
def test_dates(check, form):
    rng = np.random.default_rng(0)
    for hours in (24 * np.arange(8), np.cumsum(rng.uniform(24, 400, 8))):
        moments = [datetime(2023, 12, 28, 9) + timedelta(hours=float(hour)) for hour in hours]
        check([moment.strftime(form) for moment in moments])


@pytest.mark.parametrize(
    "names",
    [
        "t0 t0.25 t0.5 t0.75 t1 t1.25",
        "0.05s 0.1s 0.5s 2.0s 10.5s",
        "t0,5 t1 t1,25 t1,5",
        " ".join(f"t{n / 10:.1f}" for n in range(25)),
        "angle_-30 angle_-20 angle_-10 angle_0 angle_10",
        "t-2 t-1 t0 t1 t2",
        "-15 -10 -5",
        "x-1.5 x-0.25 x+0.0 x+0.5",
        "img_t008_z000_c1 img_t009_z000_c1 img_t010_z000_c1",
        "f9_x73_y5 f10_x12_y5 f11_x40_y2",
        "2023-11 2023-12 2024-01 2024-02",
        "11-59-40 11-59-50 12-00-00 12-00-10",
        "1700000000123 1700000000523 1700000301000",
        "frame-1 frame-2 frame-3",
        " ".join(f"shot1.{n}" for n in range(1, 13)),
    ],
)
def test_one_sequence(check, names):
    check(names.split())


@pytest.mark.parametrize(
    "form",
    [
        "shot{s}.{n:04}",
        "{s}.{n}",
        "{s}-{n}",
        "01_{s:02}_{n:02}",
        "2024-01-1{s}_{n:03}",
        "2024011{s}_{n:06}",
        "speed0.{s}5_frame{n}",
        "img_t{n:03}_z{s:03}_c1",
        "well{s}/img_t{n}_c1",
        "2024-01-0{n}_cam{s}",
    ],
)
def test_counters_tell_sequences_apart_and_keep_their_gaps(check, form):
    rows = [[form.format(s=s, n=n) for n in range(1, 7)] for s in (1, 2, 3)]
    rows[1][2] = None
    check(*rows)


def test_dates_that_could_be_either_way_round(check):
    names = ["01-02-2024", "02-02-2024", "01-03-2024"]
    with pytest.raises(InputError, match="--day-first"):
        check(names)
    check(names, day_first=True)


def test_a_time_that_may_not_be_one(check):
    with pytest.warns(ClapWarning, match="last number.*--pattern"):
        check(["t1_img1", "t1_img2"], ["t2_img1", "t2_img2"])


def test_masks_under_any_name_get_a_warning(write_folder, rgb):
    with pytest.warns(ClapWarning, match="s1_frame is nearly black.*--pattern"):
        read(write_folder([rgb[0], rgb[1] // 64]))


def test_a_pattern_says_which_number_counts(check):
    check(["0_1", "1_1", "2_1"], ["0_2", "1_2", "2_2"], pattern="#_*.png")


def test_a_table_finds_frames_by_any_name(check):
    root = check(["t0", "t0.05", "t0.5"])
    (root / "log.csv").write_text("file,angle\nt0.5.png,9\nt0.png,1\nt0.05.png,4\n")
    assert read(root).inputs.ravel().tolist() == [1, 4, 9]


@pytest.mark.parametrize("mask", ["mask{}.png", "t{}_seg.png", "labels/t{}.png", "01_GT/man{}.png"])
def test_masks_are_no_frames(check, mask):
    masks = [mask.format(n) for n in range(3)]
    with pytest.warns(ClapWarning, match="--pattern"):
        root = check(["t0", "t1", "t2"], also=masks)
    assert len(read(root, ReadOptions(pattern="*"))) == 2


@pytest.mark.parametrize("stills", [["cover_128.png"], ["take0.jpg", "take1.jpg"]])
def test_thumbnails_do_not_hide_clips(tmp_path, rgb, stills):
    for index, frames in enumerate(rgb[..., 0]):
        first, *rest = map(Image.fromarray, frames)
        first.save(tmp_path / f"take{index}.gif", save_all=True, append_images=rest)
    for name in stills:
        first.save(tmp_path / name)
    with pytest.warns(ClapWarning, match=f"{stills[0]}.*--pattern"):
        assert np.array_equal(read(tmp_path).images, rgb[..., :1])


def test_odd_names_and_closed_folders(check, tmp_path, monkeypatch):
    root = check([os.fsdecode(b"caf\xe9%d" % n) for n in range(3)])
    with pytest.raises(InputError, match="too long"):
        read(tmp_path / ("x" * 300 + ".npz"))
    longest = root.rename(root.with_name("x" * 255))
    assert read(longest).shape[1] == 3

    def closed(path):  # chmod would not stop root
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr(os, "scandir", closed)
    with pytest.raises(InputError, match="Permission denied"):
        read(longest)


def test_a_file_in_a_closed_folder_is_not_called_missing(tmp_path, monkeypatch):
    def closed(path, **_):
        raise PermissionError(13, "Permission denied", os.fspath(path))

    with monkeypatch.context() as patch, pytest.raises(InputError) as caught:
        patch.setattr(os, "stat", closed)
        read(tmp_path / "closed" / "a.npz")
    assert caught.match(r"a\.npz: it lies in a folder that cannot be entered")
