"""The CSV form of a table of concepts."""

import csv
import math

import numpy as np
import pytest

from clap_pyro import ClapWarning, Concept, Concepts, InputError, read_tracks, write_tracks
from clap_pyro.data import ReadOptions

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    """Read a table whose lines are parted by slashes."""

    def read(text, **options):
        (tmp_path / "t.csv").write_text(text.replace(" / ", "\n") + "\n", "utf-8", newline="")
        return read_tracks(tmp_path / "t.csv", ReadOptions(**options))

    return read


@pytest.fixture
def again(tmp_path):
    def again(table):
        write_tracks(table, tmp_path / "out.csv")
        return read_tracks(tmp_path / "out.csv")

    return again


def assert_same(found, table):
    assert set(found.concepts) == set(table.concepts)
    assert (found.sequences, found.input_unit) == (table.sequences, table.input_unit)
    for part in ("values", "deviations", "inputs", "observed"):
        np.testing.assert_array_equal(
            getattr(found.select(*table.names), part), getattr(table, part)
        )


def track(table, name, part="values"):
    return getattr(table, part)[0, :, table.index(name), 0].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_a_random_table_comes_back_to_the_last_digit(again, seed):
    random = np.random.default_rng(seed)
    things = sorted(random.choice(12, random.integers(1, 4), replace=False).tolist())
    concepts = [Concept("brightness", "light"), Concept("reach", thing=things[0], unit="cm")]
    for k in things:
        concepts += [Concept(f"x{k}", "place", k, "px"), Concept(f"shape_0_{k}", thing=k)]
        if random.random() < 0.5:
            concepts.append(Concept(f"angle{k}", "angle", k, "rad", period=math.tau))
    count, length = random.integers(1, 4), random.integers(2, 9)
    shape = count, length, len(concepts)
    values = random.normal(size=shape) * 10.0 ** random.integers(-20, 20, len(concepts))
    deviations = random.random(shape)
    values[:, 1:][random.random(shape)[:, 1:] < 0.3] = NAN
    deviations[random.random(shape) < 0.3] = NAN
    observed = np.arange(length) < np.r_[length, random.integers(1, length, count - 1)][:, None]
    times = np.where(observed, random.random((count, length)).cumsum(1) - 1, NAN)
    names = ["total", "#2", "=1+1", 'a, "b"', "v1.0", "日本", "007"]
    table = Concepts(
        values,
        times[..., None],
        concepts,
        deviations,
        observed=observed,
        input_unit=str(random.choice(["s", "min", "frames", ""])),
        sequences=random.permutation(names)[:count].tolist(),
    )
    assert_same(again(table), table)


def test_several_inputs_come_back_in_their_order(again):
    table = Concepts(
        [[[1, 4], [2, 5], [3, 6]]], [[5, 0], [1, 0], [1, 2]], [Concept("grey", "light"), "a"]
    )
    assert again(table).names == ["grey", "a"]
    assert_same(again(table), table)


def test_things_share_a_column_and_the_scene_is_repeated(read, again):
    table = read("time,thing,x,light / 0,2,5,.5 / 0,1,1,.5 / 1,1,2,.6")
    assert [(c.name, c.thing) for c in table.concepts] == [("x1", 1), ("x2", 2), ("light", None)]
    np.testing.assert_array_equal(table.values[0, :, :, 0], [[1, 5, 0.5], [2, NAN, 0.6]])
    assert_same(again(table), table)


def test_named_things_are_numbered_and_keep_their_names(read, again):
    table = read("time,thing,x / 0,cart,1 / 0,ball,1")
    assert [(c.name, c.thing) for c in table.concepts] == [("x_cart", 1), ("x_ball", 2)]
    assert_same(again(table), table)


@pytest.mark.parametrize("title", ["x_sd", "x_sd [px]", "X Sd"])
def test_deviations_and_empty_cells(read, title):
    table = read(f"time,x [px],{title} / 0,1,.5 / 1,,.5 / 2,3, / 3,NaN,")
    assert table.names == ["x"] and table.observed.all()
    np.testing.assert_array_equal(track(table, "x"), [1, NAN, 3, NAN])
    np.testing.assert_array_equal(track(table, "x", "deviations"), [0.5, NAN, NAN, NAN])


@pytest.mark.parametrize(
    ("title", "kind", "unit", "period"),
    [
        ("a [rad]", "angle", "rad", math.tau),
        ("a (degrees)", "angle", "degrees", 360),
        ("a_deg", "angle", "deg", 360),
        ("a [turns]", "angle", "turns", 1),
        ("a [rad/s]", "learnt", "rad/s", 0),
        ("angle", "learnt", "", 0),
        ("x_px", "place", "px", 0),
    ],
)
def test_only_an_angles_unit_makes_it_wrap(read, title, kind, unit, period):
    (concept,) = read(f"time,{title} / 0,1 / 1,2").concepts
    assert (concept.kind, concept.unit, concept.period) == (kind, unit, period)


def test_a_symmetric_shapes_angle_goes_into_half_turns(again):
    found = again(Concepts([[[30], [-45]]], [0, 1], [Concept("a", unit="°", period=120)], 6))
    assert (found.concepts[0].unit, found.concepts[0].period) == ("half turns", 2)
    assert track(found, "a") + track(found, "a", "deviations") == pytest.approx(
        [0.5, -0.75, 0.1, 0.1]
    )


def test_frames_go_by_time_and_sequences_by_the_file(read):
    table = read("sequence,time,x / b,2,3 / a,5,9 / b,0,1 / b,1,2")
    assert table.sequences == ("b", "a") and track(table, "x") == [1, 2, 3]
    assert table.observed.sum(1).tolist() == [3, 1]


@pytest.mark.parametrize(
    "text",
    [
        ",y,x,frame,particle / 0,5,1,0,0.0 / 1,6,2,1,0.0",
        "frame,y,x,frame,particle / 0,5,1,0,0 / 1,6,2,1,0",
        "mass A / t\tx\ty / 0.000E0\t1.000E0\t5 / 5.000E-1\t2.000E0\t6",
        "ID,TRACK_ID,x,y,Time / 7,0,1,5,0 / 8,0,2,6,0.5",
        "Unnamed: 0,id,time,x,y / 0,7,0,1,5 / 1,8,0.5,2,6",
        "time;x;y / 0,5;2,0;6 / 0;1,0;5",
    ],
)
def test_other_tools_tables(read, text):
    table = read(text, fps=2 if "frame" in text else None)
    assert sorted(table.names) == ["x", "y"] and table.inputs.ravel().tolist() == [0, 0.5]
    assert track(table, "x") + track(table, "y") == [1, 2, 5, 6]


def test_the_stretch_is_in_seconds(read):
    text = "time [ms],x / -500,0 / 0,1 / 500,2 / 1000,3"
    assert track(read(text), "x") == [0, 1, 2, 3]
    assert track(read(text, start=0, end=1), "x") == [1, 2]


def test_names_stay_text_and_are_never_taken_for_keys(again, tmp_path):
    names = ["=cmd", "f(x)", "time", "object", "a", "a_sd"]
    found = again(Concepts(np.ones((1, 2, 6)), [0, 1], names, sequences=["@me"]))
    assert found.names == ["=cmd", "f(x)", "time_value", "object_value", "a", "a_sd_value"]
    with open(tmp_path / "out.csv", encoding="utf-8") as file:
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)


@pytest.mark.parametrize(("names", "sequences"), [("aa", "pq"), ("ab", "pp")])
def test_names_that_would_merge_are_refused(again, names, sequences):
    with pytest.raises(InputError, match="would merge"):
        again(Concepts(np.ones((2, 2, 2)), [0, 1], list(names), sequences=list(sequences)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,x,note / 0,1,lost / 1,2,", "'note' holds no numbers"),
        ("time,,x / 0,1,2 / 1,2,3", "Column 2 has no title"),
        ("sequence,time,x / left,0,1 / Left,1,2", "'left' and 'Left' are kept apart"),
    ],
)
def test_what_may_be_a_slip_is_pointed_out(read, text, message):
    with pytest.warns(ClapWarning, match=message):
        assert read(text).names == ["x"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,x / 0,1 / 1,2", {}, "no column is called time.*a, x"),
        ("time / 0 / 1", {}, "no column holds a concept"),
        ("time,x / 0,1 / ,2", {}, "line 3 has no time"),
        ("time,x / 0,1 / 1,2 / 0,3", {}, "lines 2 and 4 are for the same time"),
        ("time,x / 0,1 / 1,2o", {}, "column 'x': line 3: cannot read '2o'"),
        ("time,x,x / 0,1,2 / 1,2,3", {}, "two columns are called 'x'"),
        ("time,thing,x / 0,1,1 / 1,,2", {}, "line 3 has no thing"),
        ("time,x,x_sd / 0,1,1 / 1,2,-1", {}, "line 3: x_sd is negative"),
        ("time,x [m],x_sd [cm] / 0,1,1 / 1,2,1", {}, "different units"),
        ("date,time,x / 2024-01-01,23:59:59,1 / 2024-01-02,0:00:01,2", {}, "Join them"),
        ("time,x / 0,1 / 1,2", {"fps": 30}, "no column is called frame"),
        ("time,x / 0,1 / 1,2", {"start": 5}, "no row lies between"),
        ("time,x / 0,1 / 1,2", {"layout": "NHW"}, "--layout is not for"),
    ],
)
def test_mistakes_are_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


@pytest.mark.parametrize(("limit", "most"), [("BYTES", 37), ("CONCEPTS", 2), ("VALUES", 4)])
def test_limits(read, monkeypatch, limit, most):
    text = "time,thing,x / 0,1,1 / 0,2,2 / 1,1,3 / 1,2,4"
    monkeypatch.setattr(f"clap_pyro.tracks.reading._MOST_{limit}", most)
    assert read(text).names == ["x1", "x2"]
    monkeypatch.setattr(f"clap_pyro.tracks.reading._MOST_{limit}", most - 1)
    with pytest.raises(InputError, match="plit the file"):
        read(text)


@pytest.mark.parametrize("name", ["#1", "total eclipse"])
def test_a_sequence_may_be_called_like_a_remark(read, name):
    table = read(f"sequence,time,x / {name},0,1 / {name},1,2 / b,0,3 / b,1,4 / Total,,10")
    assert table.sequences == (name, "b")
    assert table.values[..., 0, 0].tolist() == [[1, 2], [3, 4]]


def test_a_row_of_units_may_hold_pixels(read):
    table = read("time,x,angle / s,px,rad / 0,1,2 / 1,2,3")
    assert [(c.unit, c.period) for c in table.concepts] == [("px", 0), ("rad", math.tau)]
