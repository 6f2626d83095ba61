"""``discover`` as an instrument: its scale, its choice of things, its signals and its page."""

import csv
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import clap_pyro
from clap_pyro.data.readers import video

HEIGHT, WIDTH, TIMES = 144, 192, np.arange(30) / 25
RED = 20 + 100 * TIMES, 20 + 30 * TIMES**2
BLUE = 170 - 50 * TIMES, 120 + 0 * TIMES
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


def discs(*things):
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    frames = np.full((len(TIMES), HEIGHT, WIDTH, 3), 200.0)
    for (x, y), radius, colour in things:
        cover = (radius - np.hypot(columns - x[:, None, None], rows - y[:, None, None])).clip(0, 1)
        frames += cover[..., None] * (colour - frames)
    return frames.round().astype(np.uint8)


@pytest.fixture(scope="module")
def made(tmp_path_factory, write_video):
    folder = tmp_path_factory.mktemp("instrument")
    write_video(folder / "two.mkv", discs((RED, 7, (200, 30, 30)), (BLUE, 4, (30, 60, 200))))
    clap_pyro.discover(folder / "two.mkv", folder / "m", scale="50px=1m")
    return folder


@pytest.fixture
def clips(run, made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def trusted(printed, row=0):
    laws = json.loads(printed.out)["sequences"][row]["laws"]
    return {
        law["name"]: {name: ends["mean"] for name, ends in law["constants"].items()}
        for law in laws
        if law["trusted"]
    }


def test_a_scale_gives_metres_with_y_upwards(run, clips):
    printed, log = run("discover two.mkv --scale 50px=1m --out new")
    assert "survey" not in log
    assert re.match(r"The red thing \(1\) falls at 1\.(20|19)\d* ± [\d.]+ m/s²\.\n", printed)
    assert re.search(
        r"The blue thing \(2\) moves left at (1\.00|0\.99)\d* ± [\d.]+ m/s\.\n$", printed
    )
    tracks = clap_pyro.read_tracks("new/tracks.csv").select("y1")
    np.testing.assert_allclose(tracks.values.ravel(), (HEIGHT - RED[1]) / 50, atol=0.005)
    assert tracks.concepts[0].unit == "m"


def test_a_table_in_pixels_takes_a_scale_too(run):
    np.savetxt("t.csv", np.c_[TIMES, RED[1]], delimiter=",", header="time [s],y [px]", comments="")
    found = trusted(run("discover t.csv --scale 2cm=10px --out new --json"))
    assert found["y"]["acceleration"] == pytest.approx(-12, rel=1e-3)
    assert "no column in pixels" in run("discover new/tracks.csv --scale 1px=1m", status=2).err


@pytest.mark.parametrize(
    ("flags", "slope"),
    [
        ("--follow 170,120", -50),
        ("--follow 140,120,0.6", -50),
        ("--region 90,100,102,44", -50),
        ("--things 1", 100),
    ],
)
def test_the_user_chooses_what_is_followed(run, clips, flags, slope):
    found = trusted(run(f"discover two.mkv {flags} --out new --json"))
    assert found["x"]["slope"] == pytest.approx(slope, rel=0.01) and found.keys() <= {"x", "y"}
    # The run keeps to that choice.
    assert trusted(run("laws new two.mkv --json"))["x"] == found["x"]
    assert "another --follow" in run("discover two.mkv --things 2 --out new --resume", status=2).err


def test_things_are_numbered_in_the_order_of_their_points(run, clips):
    found = trusted(run("discover two.mkv --follow 170,120 --follow 20,20 --out new --json"))
    assert [found["x1"]["slope"], found["x2"]["slope"]] == pytest.approx([-50, 100], rel=0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("two.mkv --follow 20,120", "no thing that moves"),
        ("two.mkv --follow 500,20", "192 × 144"),
        ("two.mkv --follow 20,20,9", "outside the clip"),
        ("two.mkv --follow 20", "X,Y"),
        ("two.mkv --region 300,0,50,50", "outside the picture"),
        ("two.mkv --things 31", "from 1 to 30"),
        ("two.mkv --scale 168px", "168px=1m"),
        ("two.mkv --scale 0px=1m", "above zero"),
        ("two.mkv --law np", "trained first"),
        ("two.mkv --law spiral", "Unknown law"),
        ("m/tracks.csv --things 1", "are for clips"),
        ("two.mkv two.mkv", "twice"),
    ],
)
def test_mistakes_are_named_and_leave_no_run(run, clips, flags, message):
    assert message in run(f"discover {flags} --out new", status=2).err
    assert not Path("new/run.json").exists()


def test_a_law_can_be_imposed(run, clips):
    found = trusted(run("discover two.mkv --law parabola --out new --json"))
    assert found["x1"]["acceleration"] == pytest.approx(0, abs=0.5)


def test_several_files_give_one_table_and_a_bad_one_stops_nothing(run, clips, write_video):
    write_video("one.mkv", discs(((RED[0], 20 + 60 * TIMES**2), 7, (200, 30, 30))))
    Path("bad.mp4").write_text("no video")
    printed = run("discover two.mkv bad.mp4 one.mkv --out new --json")
    first, bad, last = json.loads(printed.out)["sequences"]
    assert [first["name"], bad["name"], last["name"]] == ["two.mkv", "bad.mp4", "one.mkv"]
    assert bad["laws"] == [] and "damaged" in bad["error"] and "bad.mp4 is left out" in printed.err
    assert trusted(printed, 2)["y"]["acceleration"] == pytest.approx(120, rel=0.01)
    with open("new/laws.csv", encoding="utf-8") as file:
        assert {row["sequence"] for row in csv.DictReader(file)} == {
            "two.mkv",
            "bad.mp4",
            "one.mkv",
        }
    tracks = clap_pyro.read_tracks("new/tracks.csv").select("x2")
    assert tracks.sequences == ("two.mkv", "one.mkv") and tracks.present.any((1, 2)).tolist() == [
        True,
        False,
    ]
    page = Path("new/report.html").read_text("utf-8")
    assert "Acceleration (px/s²)" in page and page.count('class="interval"') == 2
    assert clap_pyro.load("new/one").encode("one.mkv").shape[1] == len(TIMES)


def test_carts_that_stick_together_are_followed_on(run, write_video):
    steps, frames = np.arange(105), np.full((105, 48, 400, 3), 200.0)
    since = (steps - 30).clip(0)
    for x, colour in [
        (100 + 4 * steps - 2.5 * since, (200, 0, 0)),
        (260 + 1.5 * since, (0, 0, 200)),
    ]:
        cover = (20.5 - np.abs(np.arange(400) + 0.5 - x[:, None])).clip(0, 1)[:, None, :, None]
        frames[:, 14:34] += cover * (colour - frames[:, 14:34])
    write_video("carts.mkv", frames.round().astype(np.uint8))
    (sequence,) = json.loads(run("discover carts.mkv --out new --json").out)["sequences"]
    (event,) = sequence["events"]
    assert [event["mass_ratio"], event["restitution"]] == pytest.approx([5 / 3, 0], abs=0.05)


def test_a_table_may_be_a_txt_and_its_csv_has_each_constants_unit(run):
    np.savetxt("t.txt", np.c_[TIMES, RED[1]], delimiter="\t", header="t [s]\ty [m]", comments="")
    run("discover t.txt --out new")
    with open("new/laws.csv", encoding="utf-8") as file:
        units = {row["constant"]: row["constant_unit"] for row in csv.DictReader(file)}
    assert (units["acceleration"], units["slope"], units["start"]) == ("m/s²", "m/s", "m")


def test_a_large_clip_is_decoded_once(run, clips, monkeypatch):
    converted, convert = [], video._Display.pixels
    monkeypatch.setattr(video._Display, "pixels", lambda *a: converted.append(0) or convert(*a))
    run("discover two.mkv --out new")
    assert len(converted) == len(TIMES)


def test_a_long_clip_stays_on_disk_and_gives_the_same_tracks(run, clips, monkeypatch):
    monkeypatch.setattr("clap_pyro.workflows.clip_laws._HELD_FRAMES", 4)
    monkeypatch.delattr("clap_pyro.data.stores.materialise")
    run("discover two.mkv --scale 50px=1m --out new")
    assert Path("new/tracks.csv").read_text() == Path("m/tracks.csv").read_text()


def test_a_run_is_untrained_by_default_and_can_be_trained_later(run, clips):
    assert clap_pyro.load("m").history() == [] and "image/gif" not in Path(
        "m/report.html"
    ).read_text("utf-8")
    assert "Give it again" in run("discover two.mkv --out m --resume", status=2).err
    run("discover two.mkv --out m --resume --steps 2 --scale 50px=1m")
    assert clap_pyro.load("m").history()[-1]["step"] == 2 and "image/gif" in Path(
        "m/report.html"
    ).read_text("utf-8")


def signals(run, frames):
    np.save("clip.npy", frames[None, ..., None].clip(0, 255).astype(np.uint8))
    return trusted(run("discover clip.npy --fps 25 --out new --json"))


def test_a_pattern_that_comes_back_has_a_period(run):
    times, x = np.arange(60)[:, None, None] / 25, np.arange(48) + np.zeros((32, 1))
    found = signals(run, 120 + 60 * np.cos(x / 3 - 2 * np.pi * times / 0.7))
    assert found["mode_1"]["period"] == pytest.approx(0.7, rel=0.005)


def test_a_mode_is_no_period_if_the_picture_never_comes_back():
    from clap_pyro.vision.frames import Clip
    from clap_pyro.vision.signals import signals_of

    times = np.arange(60.0)
    bump = np.exp(-np.square((np.arange(48) + np.zeros((32, 1)) - 0.8 * times[:, None, None]) / 4))
    frames = (100 + 100 * bump[..., None]).astype(np.uint8)
    found = signals_of(Clip.of(frames, times), np.s_[:, :], 1.0)
    assert np.count_nonzero(np.diff(np.sign(found.values[:, 4]))) >= 3
    assert found.changes and not found.returns() and not found.returns(30.0)


def test_an_area_that_grows_has_a_doubling_time(run):
    radius = 4 * 2 ** (np.arange(60)[:, None, None] / 25 / 0.5 / 2)
    found = signals(
        run, 200 - 150 * (radius + 0.5 - np.hypot(*np.mgrid[-32:32, -32:32])).clip(0, 1)
    )
    assert found["area"]["doubling_time"] == pytest.approx(0.5, rel=0.02)


DRIVER = """<script>
const find = (selector) => document.querySelector(selector), seen = {};
const slider = find("input[type=range]"), stage = find(".stage");
const box = stage.getBoundingClientRect();
const click = (x, y) => stage.dispatchEvent(new MouseEvent("click", {
  clientX: box.left + (x * box.width) / 192, clientY: box.top + (y * box.height) / 144}));
const before = find(".stage img").src;
slider.value = 25;
slider.dispatchEvent(new Event("input"));
click(120, 50);
seen.follow = find(".follow").textContent;
click(150, 90);
const mark = find(".mark").getBoundingClientRect(), chart = find(".panel svg");
const { low, high } = chart.dataset;
const cursor = parseFloat(chart.querySelector(".cursor").getAttribute("d").slice(1));
Object.assign(seen, {
  scale: find(".scale").textContent,
  isNewFrame: find(".stage img").src !== before,
  mark: [(mark.x + mark.width / 2 - box.x) / box.width,
    (mark.y + mark.height / 2 - box.y) / box.height],
  cursor: Number(low) + (cursor / 1000) * (high - low),
  overflow: document.documentElement.scrollWidth - innerWidth,
});
document.title = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
@pytest.mark.parametrize("width", [1280, 500])
def test_the_slider_moves_the_frame_and_the_charts_and_clicks_give_flags(
    run, clips, tmp_path, width
):
    page = Path("m/report.html").read_text("utf-8")
    assert not re.search(r"(src|href)=.(?!data:)|https?:", page)
    (driven := tmp_path / "driven.html").write_text(page + DRIVER, "utf-8")
    flags = f"--headless --no-sandbox --dump-dom --window-size={width},800".split()
    command = [BROWSER, *flags, f"--user-data-dir={tmp_path / 'profile'}", driven.as_uri()]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=60, check=True
    ).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert seen["isNewFrame"] and seen["overflow"] <= 0 and seen["cursor"] == pytest.approx(1)
    assert np.multiply(seen["mark"], [WIDTH, HEIGHT]) == pytest.approx([120, 50], abs=0.5)
    assert float(re.fullmatch(r"--scale (.*)px=1m", seen["scale"])[1]) == pytest.approx(50, abs=0.7)
    found = trusted(run(f"discover two.mkv {seen['follow']} {seen['scale']} --out new --json"))
    assert found["y"]["acceleration"] == pytest.approx(-1.2, rel=0.02)
