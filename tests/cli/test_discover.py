"""``discover``: its clock and units, and what it must leave alone."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import clap_pyro
from clap_pyro.analysis import concept_names
from clap_pyro.data.readers import video
from clap_pyro.training import export

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")

COUNT, PERIOD, AMPLITUDE = 30, 10, 9  # in frames and pixels


def places():
    return 16 + AMPLITUDE * np.cos(2 * np.pi * np.arange(COUNT) / PERIOD)


def swing(zoom=1):
    rows, columns = (np.mgrid[: 16 * zoom, : 32 * zoom] + 0.5) / zoom
    disc = (3.5 - np.hypot(columns - places()[:, None, None], rows - 8)).clip(0, 1)
    return np.repeat((200 - 170 * disc).astype(np.uint8)[..., None], 3, -1)


def first_law(printed):
    (sequence,) = json.loads(printed.out)["sequences"]
    law = sequence["laws"][0]
    return sequence | law | {name: c["mean"] for name, c in law["constants"].items()}


@pytest.fixture(scope="module")
def discovered(tmp_path_factory, write_video):
    folder = tmp_path_factory.mktemp("discovered")
    write_video(folder / "clip.mkv", swing())
    clap_pyro.discover(folder / "clip.mkv", folder / "m", steps=2, progress_bar=False)
    return folder


@pytest.fixture
def clip(run, discovered, tmp_path):
    """A clip at 25 frames a second, and its run ``m``."""
    shutil.copytree(discovered, tmp_path, dirs_exist_ok=True)


def axis_titles(page):
    return set(re.findall(r'class="axis-title">(.*?)<', page))


@pytest.mark.parametrize(
    ("line", "step", "unit", "axis"),
    [
        ("timed.mkv --start 0.2", 3, "min", "time (min)"),
        ("clip.mkv --fps 200", 1 / 200, "s", "time (s)"),
        ("clip.mkv --no-seconds", 1, "frames", "frame"),
    ],
)
def test_every_output_has_the_true_unit(run, clip, line, step, unit, axis):
    shutil.copy("clip.mkv", "timed.mkv")
    np.savetxt("timed.csv", 3 * np.arange(COUNT), header="time (min)", comments="")
    law = first_law(run(f"discover {line} --out new --steps 1 --json"))
    assert (law["input_unit"], law["period"]) == (unit, pytest.approx(PERIOD * step, rel=0.005))
    with open("new/laws.csv", encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    assert (row["unit"], row["input_unit"]) == ("px", unit)
    page = Path("new/report.html").read_text("utf-8")
    assert f" {unit}.<" in page.partition("a period of")[2][:40] and axis_titles(page) == {axis}
    assert ("in seconds" in page) == (unit == "s")
    # The run reads the clip in the same way again.
    name, *flags = line.split()
    flags = " ".join(flags) if unit == "min" else ""
    assert f"with t in {unit}" in run(f"laws new {name} {flags}").out


def test_a_model_warns_of_inputs_in_another_unit(run, clip):
    np.savetxt("t.csv", np.arange(COUNT), header="minutes", comments="")
    printed = run("laws m clip.mkv --csv t.csv")
    assert "in min, but the model was trained on inputs in s" in printed.err


def test_the_clip_is_decoded_once(run, clip, monkeypatch):
    converted, convert = [], video._Display.pixels
    monkeypatch.setattr(video._Display, "pixels", lambda *a: converted.append(0) or convert(*a))
    assert run("discover clip.mkv --out new --steps 1").err.count("Read clip.mkv") == 1
    assert len(converted) == COUNT


@pytest.mark.parametrize(
    ("victim", "flags", "message"),
    [
        ("mine/laws.csv", "--csv mine/laws.csv --out mine", "overwrite the input"),
        ("mine/laws.csv", "--out mine", "not this run's"),
        ("mine/report.html", "--out mine", "not this run's"),
        ("m/report.html", "--out m --resume", "not this run's"),
        ("m/laws.csv", "--out m --resume", "not this run's"),
    ],
)
def test_it_writes_over_no_file_of_the_users(run, clip, victim, flags, message):
    Path("mine").mkdir()
    Path(victim).write_text(text := "\n".join(["time", *map(str, range(COUNT))]))
    assert message in run(f"discover clip.mkv --steps 1 {flags}", status=2).err
    assert Path(victim).read_text() == text and not Path("mine/run.json").exists()


@pytest.fixture
def named(run, clip):
    rows = [f"{frame},{x / 4}" for frame, x in enumerate(places()[:12])]
    Path("labels.csv").write_text("\n".join(["frame,reach (cm)", *rows]))
    run("name m clip.mkv --labels labels.csv")


def test_resuming_keeps_the_users_names(run, named):
    law = first_law(run("discover clip.mkv --out m --steps 3 --resume --json"))
    assert (law["name"], law["unit"]) == ("reach", "cm")
    assert law["amplitude"] == pytest.approx(AMPLITUDE / 4, rel=0.02)
    assert concept_names(clap_pyro.load("m"))[1].name == "y"


def test_resuming_keeps_the_stretch(run, clip):
    before = first_law(run("discover clip.mkv --out new --steps 1 --start 0.3 --json"))
    assert first_law(run("discover clip.mkv --out new --steps 1 --resume --json")) == before


def test_places_are_in_each_clips_own_pixels(run, clip, write_video):
    Path("both").mkdir()
    shutil.copy("clip.mkv", "both/a.mkv")
    write_video("both/b.mkv", swing(zoom=3))
    table = json.loads(run("laws m both --json").out)["sequences"]
    found = [sequence["laws"][0]["constants"]["amplitude"]["mean"] for sequence in table]
    assert found == pytest.approx([AMPLITUDE, 3 * AMPLITUDE], rel=0.02)
    run("encode m both/b.mkv --out z.npz")
    with np.load("z.npz") as file:
        expected = 3 * np.c_[places(), np.full(COUNT, 8)]
        np.testing.assert_allclose(file["values"][0, :, :2], expected, atol=0.6)


@pytest.mark.parametrize(
    "flags", ["", "--freeze networks --law oscillator", "--law line+oscillator"]
)
def test_a_new_training_keeps_the_unit(run, named, flags):
    run(f"train clip.mkv --from m --out new --steps 1 {flags}")
    law = first_law(run("laws new clip.mkv --json"))
    amplitude = law["oscillator/amplitude" if "+" in flags else "amplitude"]
    assert (law["unit"], amplitude) == ("cm", pytest.approx(AMPLITUDE / 4, rel=0.02))


def test_a_plug_ins_constants_say_that_they_are_not_in_the_unit(run, named, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    run("train clip.mkv --from m --out new --steps 1 --freeze networks --law oscillator:Oscillator")
    law = first_law(run("laws new clip.mkv --json --allow-import"))
    assert "unit" not in law
    assert float(law["note"].split()[-2]) == pytest.approx(4, rel=0.02) and "cm" in law["note"]


def test_an_export_keeps_the_names(named):
    export("m", "small")
    assert concept_names(clap_pyro.load("small")) == concept_names(clap_pyro.load("m"))


def test_a_clip_that_is_too_short_leaves_no_folder(run, clip):
    assert "at least 8" in run("discover clip.mkv --end 0.2 --out new", status=2).err
    assert not Path("new").exists()


def test_a_table_of_laws_beside_the_clip_is_not_its_clock(run, clip):
    run("laws m clip.mkv --out clip.csv")
    assert json.loads(run("inspect clip.mkv --json").out)["inputs"] == "the frame index"


def test_borrowed_times_and_an_idle_law_are_pointed_out(run, clip):
    messages = run("laws m clip.mkv --no-seconds --law line").err
    assert "given those of the training data, in s" in messages
    assert "--law line has no effect" in messages


def constants(printed):
    (sequence,) = json.loads(printed.out)["sequences"]
    return {law["name"]: (law["form"], law["constants"]) for law in sequence["laws"]}


def test_its_own_tracks_give_the_same_constants(run, clip):
    found = constants(run("discover m/tracks.csv --out new --json"))
    assert found == constants(run("laws m clip.mkv --json")) and found["x"][0] == "oscillator"
    assert Path("new/tracks.csv").read_bytes() == Path("m/tracks.csv").read_bytes()
    assert "image/gif" not in Path("new/report.html").read_text("utf-8")


def test_encode_writes_the_same_tracks(run, clip):
    assert "warning" not in run("encode m clip.mkv --out z.csv").err
    assert Path("z.csv").read_bytes() == Path("m/tracks.csv").read_bytes()
    table = clap_pyro.read_tracks("z.csv").select("x")
    np.testing.assert_allclose(table.values.ravel(), places(), atol=0.2)
    np.testing.assert_allclose(table.inputs.ravel(), np.arange(COUNT) / 25, atol=1e-6)
    assert "Rename it" in run("encode m clip.mkv --out clip.csv").err


def mend(file):
    lines = Path(file).read_text("utf-8").splitlines(keepends=True)
    Path(file).write_text("".join(lines[:5] + lines[6:]), "utf-8")
    return Path(file).read_bytes()


def test_mended_tracks_are_never_overwritten(run, clip):
    mended = mend("m/tracks.csv")
    assert "was edited" in run("discover clip.mkv --out m --steps 3 --resume", status=2).err
    assert "holds a run" in run("discover m/tracks.csv --out m --resume", status=2).err
    run("discover m/tracks.csv --out new")
    assert "--resume" in run("discover m/tracks.csv --out new", status=2).err
    twice = mend("new/tracks.csv")
    run("discover new/tracks.csv --out new --resume")
    assert f"{COUNT - 2} frames" in Path("new/report.html").read_text("utf-8")
    assert "was edited" in run("discover m/tracks.csv --out new --resume", status=2).err
    assert [Path(f, "tracks.csv").read_bytes() for f in ("m", "new")] == [mended, twice]


def test_tracks_that_are_mended_during_training_are_kept(run, clip, monkeypatch):
    mended = []
    monkeypatch.setattr(
        "clap_pyro.workflows.clip_laws._name_places", lambda *_: mended.append(mend("m/tracks.csv"))
    )
    assert "was edited" in run("discover clip.mkv --out m --steps 2 --resume", status=2).err
    assert [Path("m/tracks.csv").read_bytes()] == mended


def test_a_tables_page_keeps_names_as_text_and_lists_what_is_absent(run):
    rows = [f"<b>,{t},{2 * t}," for t in range(9)] + [f"=c,{t},,{3 * t}" for t in range(9)]
    Path("t.csv").write_text("\n".join([r"sequence,time,<i>$\no$,y", *rows]))
    run("discover t.csv --out new")
    page = Path("new/report.html").read_text("utf-8")
    assert "<b>" not in page and "<i>" not in page and "<h2>&lt;b&gt;" in page
    assert "it is present in 0 frame(s)" in page and axis_titles(page) == {"time"}
    assert "at least 8" in run("discover t.csv --end 5 --out short", status=2).err
    assert not Path("short").exists()
