"""The table of concepts, and what is read from it with no frames."""

import math
import re
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import pytest

import clap_pyro
from clap_pyro import Concept, Concepts, InputError, law_posterior, read_laws, surprise
from clap_pyro.analysis import concepts_to_pandas, concepts_to_xarray
from clap_pyro.concepts import Scale

TIMES = np.arange(30) / 10
NOISE = np.random.default_rng(0).normal(size=30)
SWING = 100 + 40 * np.cos(math.tau * TIMES / 1.3) + 0.5 * NOISE
LINE = 1 + 2 * TIMES + 0.1 * NOISE


class Slope(clap_pyro.RandomFunction):
    def model(self, x):
        start = pyro.sample("start", dist.Normal(0.0, 10.0))
        rate = pyro.sample("rate", dist.Normal(0.0, 10.0))
        return dist.Normal(start + rate * self.spec.user_inputs(x)[..., 0], self.spec.sigma_z)


def one(values, deviation=0.5, concept="x", times=TIMES):
    return Concepts(values[None, :, None], times, [concept], deviation, input_unit="s")


def first_law(table, **options):
    law = read_laws(table, **options)["sequences"][0]["laws"][0]
    return law | {name: constant["mean"] for name, constant in law["constants"].items()}


@pytest.fixture
def small():
    values = np.arange(12.0).reshape(2, 3, 2)
    values[0, 1, 0] = np.nan
    concepts = [Concept("x", unit="px"), "y"]
    observed = [[True, True, True], [True, True, False]]
    return Concepts(
        values, [0, 2, 4], concepts, [0.1, 0.2], observed=observed, sequences=["a", "b"]
    )


def test_a_value_is_absent_if_it_is_nan_unobserved_or_infinitely_unsure(small):
    assert np.argwhere(~small.present).tolist() == [[0, 1, 0], [1, 2, 0], [1, 2, 1]]
    assert np.array_equal(np.isnan(small.deviations[..., 0]), ~small.present)
    assert not small.replace(deviations=np.inf).present.any()


def test_indexing_and_selecting(small):
    part = small[-1].select("y")
    assert (part.sequences, part.names) == (("b",), ["y"])
    np.testing.assert_array_equal(part.values.ravel(), [7, 9, np.nan])
    assert [sequence.sequences for sequence in small] == [("a",), ("b",)]


def test_a_scale_carries_values_and_deviations_into_the_unit():
    concept = Concept("x", unit="px", scale=Scale(weights=[1], coefficients=[0.5, 0.5]))
    table = Concepts(np.zeros((2, 1, 1)), [0], [concept], 0.1, zoom=[[100], [200]]).in_units()
    assert table.values.ravel().tolist() == [50, 100]
    assert table.deviations.ravel() == pytest.approx([5, 10])
    assert np.array_equal(table.in_units().values, table.values)


def test_a_concept_of_several_numbers_is_split():
    table = Concepts([[[[1, 2]]]], [0], ["p"]).in_units()
    assert (table.names, table.values.ravel().tolist()) == (["p.0", "p.1"], [1, 2])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t.replace(values=np.ones((3, 2))), r"values\[None\]"),
        (lambda t: t.replace(inputs=[0, 1]), "inputs are"),
        (lambda t: t.replace(inputs=[0, 1, np.nan]), "finite inputs"),
        (lambda t: t.replace(deviations=-1), "negative"),
        (lambda t: t.replace(sequences=["a"]), "each of the 2"),
        (lambda t: t.select("z"), "one of x, y"),
        (lambda t: t["x"], "select"),
        (lambda t: concepts_to_xarray(t, t), "needs no data"),
        (lambda t: surprise(t, law="np"), "trained first"),
        (lambda t: law_posterior(t), "Name the concept"),
        (lambda t: law_posterior(t, concept="x", sequence=2), "no sequence 2"),
        (lambda t: law_posterior(t, concept="x", hide=[3]), "0 to 2"),
    ],
)
def test_mistakes_are_named(small, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(small)


def test_pandas_and_xarray_hold_what_is_present(small):
    dataset, rows = concepts_to_xarray(small), concepts_to_pandas(small)
    np.testing.assert_array_equal(dataset["z"], small.values)
    assert dataset["sd"].sel(sequence=0, input=4, concept=1).item() == 0.2
    assert rows["z"].tolist() == small.values[small.present].ravel().tolist()
    last = rows.iloc[-2][["sequence_name", "input", "name", "unit", "z", "sd"]]
    assert last.tolist() == ["b", 2, "x", "px", 8, 0.1]


def test_constants_are_in_the_tables_units():
    law = first_law(one(SWING, concept=Concept("x", "place", unit="px")))
    assert (law["form"], law["name"], law["unit"]) == ("oscillator", "x", "px")
    assert [law["period"], law["amplitude"], law["centre"]] == pytest.approx([1.3, 40, 100], 0.02)


def test_an_angle_wraps_with_its_unit():
    law = first_law(one((400 * TIMES + NOISE) % 360, 1, Concept("a", "angle", period=360)))
    assert (law["form"], law["period"]) == ("rotation", pytest.approx(0.9, rel=0.005))


def test_an_absent_value_equals_a_deleted_frame():
    kept = np.arange(30) % 7 != 3
    absent, deleted = one(np.where(kept, SWING, np.nan)), one(SWING[kept], times=TIMES[kept])
    found, expected = (first_law(table, law="oscillator") for table in (absent, deleted))
    for name, constant in expected["constants"].items():
        assert found["constants"][name] == pytest.approx(constant)
    found, expected = (surprise(t, law="oscillator")["by_concept"][0] for t in (absent, deleted))
    assert np.isnan(found[~kept]).all()
    np.testing.assert_allclose(found[kept], expected, atol=1e-4)


def test_a_slip_is_the_greatest_surprise_unless_its_deviation_allows_it():
    is_slip = np.arange(30) == 12
    sure = surprise(one(SWING + 20 * is_slip))["surprise"][0]
    unsure = surprise(one(SWING + 20 * is_slip, 0.5 + 20 * is_slip[:, None]))["surprise"][0]
    assert sure[12] > 50 * sure[~is_slip].max() and unsure[12] < 6


def test_a_plug_in_gives_the_least_squares_line():
    table = one(LINE, 0.1)
    rate, error = np.polyfit(TIMES, LINE, 1)[0], 0.1 / (30 * TIMES.var()) ** 0.5
    law = first_law(table, law=Slope)
    assert (law["form"], law["rate"]) == ("Slope", pytest.approx(rate, abs=error / 4))
    draws = law_posterior(table, concept="x", law=Slope, method="svi", warmup=60).posterior["rate"]
    assert draws.mean().item() == pytest.approx(rate, abs=error / 4)
    assert draws.std().item() == pytest.approx(error, rel=0.2)
    assert surprise(one(LINE + (TIMES == 1), 0.1), law=Slope)["surprise"].argmax() == 10


def test_a_posterior_sees_only_the_frames_that_show_its_concept():
    table = one(np.where(TIMES == 0.1, np.nan, LINE), 0.1)
    found = law_posterior(table, concept=0, law="line", hide=[2], method="svi", warmup=20)
    assert found.observed_data["frame"].values.tolist() == [0, *range(3, 30)]
    assert found.posterior["slope"].mean().item() == pytest.approx(2, abs=0.06)


def test_the_manuals_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "tracks.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["period"]["mean"] == pytest.approx(1.3, rel=0.01)
    Path("shown.csv").write_text(re.findall(r"```text\n(.*?)```", page, re.DOTALL)[0])
    assert clap_pyro.read_tracks("shown.csv").names == ["x1", "angle1", "x2", "angle2"]


def test_a_short_track_in_a_long_table_keeps_its_law():
    times = np.arange(600) / 10
    values = np.full(600, np.nan)
    values[300:330] = 5 * (TIMES - 1) ** 2 + 0.02 * NOISE
    law = first_law(one(values, 0.02, times=times))
    assert (law["form"], law["acceleration"]) == ("parabola", pytest.approx(10, 0.01))


def test_a_concept_that_is_never_present_says_so():
    assert "present in 0 frame(s)" in first_law(one(np.full(30, np.nan)))["note"]


@pytest.mark.parametrize("others", [0.1, np.nan])
@pytest.mark.parametrize("concept", ["x", Concept("look_0", still=True)])
def test_doubting_a_wrong_value_is_as_good_as_deleting_it(others, concept):
    values, deviations = LINE.copy(), np.full((1, 30, 1), others)
    values[12], deviations[0, 12] = np.nan, 300
    deleted = first_law(one(values, deviations, concept))
    values[12] = 150
    doubted = first_law(one(values, deviations, concept))
    key = "slope" if concept == "x" else "level"
    assert (doubted["form"], doubted["poor_fit"]) == (deleted["form"], False)
    assert doubted[key] == pytest.approx(deleted[key], abs=0.01)


def test_values_that_jump_beyond_their_deviation_are_surely_no_constant():
    law = first_law(one(np.random.default_rng(2).normal(size=30), 0.01))
    assert law["form"] == "none" and law["probability"] > 0.99


def test_a_still_thing_with_jitter_and_no_deviations_is_constant():
    values = 77 + 0.5 * np.random.default_rng(2).normal(size=30)
    law = first_law(one(values, np.nan))
    assert (law["form"], law["level"]) == ("constant", pytest.approx(values.mean(), abs=0.03))


def test_an_angle_wraps_by_its_unit():
    law = first_law(one((SWING - 100) % 360, concept=Concept("a", "angle", unit="deg")))
    assert (law["form"], law["period"]) == ("oscillator", pytest.approx(1.3, 0.01))
    with pytest.raises(InputError, match="no kind of concept"):
        Concept("x", "px")
