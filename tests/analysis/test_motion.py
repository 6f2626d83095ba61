"""The laws that people film, their events, and when they are trusted, from drawn tracks."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from clap_pyro import Concept, Concepts, read_laws
from clap_pyro.analysis.motion.arcs import find_arcs
from clap_pyro.analysis.motion.path import Path
from clap_pyro.analysis.quantities import plus_minus
from clap_pyro.analysis.sentences import sentences

T = np.arange(90) / 30


def table(*paths, noise=0.2, times=T, seed=0):
    """Each path is a thing's x, or its x and y."""
    columns = [
        (k, axis, v) for k, path in enumerate(paths, 1) for axis, v in zip("xy", path, strict=False)
    ]
    concepts = [
        Concept(axis + str(k) * (len(paths) > 1), "place", k, "px") for k, axis, _ in columns
    ]
    values = np.stack([v + 0 * times for *_, v in columns], -1)
    values += noise * np.random.default_rng(seed).normal(size=values.shape)
    return Concepts(values[None], times, concepts, input_unit="s")


def read(*paths, law=None, **options):
    return read_laws(table(*paths, **options), law=law)["sequences"][0]


def named(sequence, name):
    return next(law for law in sequence["laws"] if law["name"] == name)


def mean(law, constant):
    return law["constants"][constant]["mean"]


def holds(law, constant, truth):
    return law["constants"][constant]["low"] <= truth <= law["constants"][constant]["high"]


def bouncing(t, gravity=900.0, restitution=0.8, height=200.0):
    speed = (2 * gravity * height) ** 0.5
    ends = np.r_[0, np.cumsum(2 * speed / gravity * restitution ** np.arange(30))] - speed / gravity
    k = np.searchsorted(ends, t)
    return -gravity / 2 * (t - ends[k - 1]) * (ends[k] - t)


def smooth(seed, t=T):
    rng = np.random.default_rng(seed)
    return 5 * np.cos(np.outer(t, rng.normal(size=99) / 0.7) + rng.uniform(0, 7, 99)).sum(1)


@pytest.mark.parametrize("fallen", [lambda u: u + np.expm1(-u), lambda u: np.log(np.cosh(u))])
def test_either_drag_gives_the_terminal_speed(fallen):
    (law,) = read([-80 * 0.6 * fallen(T / 0.6)])["laws"]
    assert (law["form"], law["trusted"]) == ("drag", True)
    assert mean(law, "terminal_speed") == pytest.approx(80, rel=0.01)


def test_a_parabolas_slope_is_its_mean_velocity():
    (law,) = read([10 * T + 20 * T**2])["laws"]
    assert (law["form"], mean(law, "slope")) == (
        "parabola",
        pytest.approx(10 + 20 * T[-1], rel=0.002),
    )


def test_growth_has_a_doubling_time_and_decay_a_half_life():
    values = np.stack([5 * 2 ** (T / 0.7), 9 + 90 * 2 ** (-T / 0.4)], -1)
    values += 0.3 * np.random.default_rng(0).normal(size=values.shape)
    found = read_laws(Concepts(values[None], T, ["up", "down"]))["sequences"][0]
    assert mean(named(found, "up"), "doubling_time") == pytest.approx(0.7, rel=0.02)
    assert mean(named(found, "down"), "half_life") == pytest.approx(0.4, rel=0.02)
    assert "doubling_time" not in named(found, "down")["constants"]


@pytest.mark.parametrize(
    "shape",
    [lambda a: 10 * np.cos(a) + 30 * np.cos(2 * a + 1), lambda a: 40 * np.exp(8 * np.cos(a) - 8)],
)
def test_a_signal_of_any_shape_has_its_whole_period(shape):
    (law,) = read([shape(math.tau * T / 0.7)])["laws"]
    assert (law["form"], law["trusted"]) == ("periodic", True)
    assert mean(law, "period") == pytest.approx(0.7, rel=0.003)


@pytest.mark.parametrize("slant", [1, 0.7])
def test_a_circle_is_one_law_of_x_and_y_even_at_a_slant_and_over_a_gap(slant):
    angle = np.where((T > 1) & (T < 1.8), np.nan, math.tau * T / 1.1)
    circle, *parts = read([100 + 50 * np.cos(angle), 80 + 50 * slant * np.sin(angle)])["laws"]
    assert (circle["form"], circle["concepts"], circle["trusted"]) == ("circle", [0, 1], True)
    found = [mean(circle, name) for name in ("period", "radius", "centre_x", "centre_y", "speed")]
    assert found == pytest.approx([1.1, 50, 100, 80, math.tau * 50 / 1.1], rel=0.005)
    assert [law["part_of"] for law in parts] == ["x, y"] * 2


def test_a_wide_swing_that_dies_down_gives_gravity():
    times, length, gravity = np.arange(240) / 30, 100, 2500
    angle = solve_ivp(
        lambda _, s: [s[1], -gravity / length * np.sin(s[0]) - 0.1 * s[1]],
        (0, 8),
        [2.0, 0],
        t_eval=times,
        rtol=1e-9,
    ).y[0]
    swing = named(read([length * np.sin(angle), length * np.cos(angle)], times=times), "swing")
    assert swing["trusted"] and mean(swing, "period") > 1.15 * mean(swing, "small_angle_period")
    assert mean(swing, "gravity") == pytest.approx(gravity, rel=0.01)


def test_arcs_are_cut_where_the_path_breaks():
    z = np.select(
        [T < 0.5, T < 2], [0 * T, 100 * (T - 0.5)], 150 - 80 * (T - 2) + 90 * (T - 2) ** 2
    )
    arcs = find_arcs(Path.of([table([z])], 0))
    assert [len(arc.coefficients) for arc in arcs] == [1, 2, 3]
    assert [arc.points.start for arc in arcs] == pytest.approx([0, 15, 60], abs=1)
    assert arcs[2].at(2.5, 2) == pytest.approx([180], rel=0.02)


def test_a_ball_that_is_held_and_then_bounces_needs_no_trimming():
    since = (T - 0.4).clip(0)
    found = read([60 * since, bouncing(since)])
    y = named(found, "y")
    assert (y["form"], y["trusted"], y["segments"][0]["form"]) == ("bounce", True, "constant")
    assert [mean(y, "acceleration"), mean(y, "restitution")] == pytest.approx([900, 0.8], rel=0.01)
    assert [event["kind"] for event in found["events"]] == ["release", "bounce", "bounce"]
    assert [event["time"] for event in found["events"]] == pytest.approx(
        [0.4, 1.067, 2.133], abs=0.02
    )


@pytest.mark.parametrize("contact", [1e-3, 0.08])
def test_a_collision_gives_the_velocities_the_masses_and_the_restitution(contact):
    # The second has three times the mass, and they part at 0.6 of the speed at which they met.
    since = contact * np.logaddexp(0, (T - 1.4) / contact * 2) / 2
    found = read([100 * T - 120 * since, 20 * T], [160 + 40 * since, 28])
    (event,) = found["events"]
    assert (event["kind"], event["things"], event["time"]) == (
        "collision",
        [2, 1],
        pytest.approx(1.4, abs=0.05),
    )
    np.testing.assert_allclose(
        [event["before"], event["after"]], [[[0, 0], [100, 20]], [[40, 0], [-20, 20]]], atol=1
    )
    assert [event["mass_ratio"], event["restitution"]] == pytest.approx([3, 0.6], rel=0.02)
    first, second = named(found, "x1")["segments"]
    assert [mean(first, "slope"), mean(second, "slope")] == pytest.approx([100, -20], rel=0.02)
    assert named(found, "y1")["form"] == "line"


def test_two_things_that_each_hit_a_wall_do_not_collide():
    apart = 100 * (1.4 - np.abs(T - 1.4))
    events = read([100 - apart], [120 + apart])["events"]
    assert [event["kind"] for event in events] == ["bounce", "bounce"]


@pytest.mark.parametrize("points", [24, 120])
def test_random_paths_are_seldom_trusted(points):
    times = np.linspace(0, 3, points)
    walks = np.random.default_rng(0).normal(size=(4, points)).cumsum(1)
    paths = [*walks, *(smooth(seed, times) for seed in range(9))]
    found = [read([path], times=times, seed=seed) for seed, path in enumerate(paths)]
    assert sum(own["laws"][0]["trusted"] for own in found) <= 1
    assert not any(own["events"] for own in found)


def test_less_than_a_period_is_no_trusted_oscillator():
    (law,) = read([50 * np.cos(math.tau * T / 3.6 + 1)], law="oscillator")["laws"]
    assert not law["trusted"] and "less than one period" in law["note"]


def test_an_imposed_form_that_does_not_fit_says_so():
    (law,) = read([50 * np.cos(math.tau * T)], law="parabola")["laws"]
    assert (law["form"], law["trusted"]) == ("parabola", False) and "fit is poor" in law["note"]


@pytest.mark.parametrize(
    ("track", "fault"),
    [
        (np.where(np.arange(90) % 40 < 6, 50 * T, np.nan), "lost in 80%"),
        (smooth(0) + 300 * (T > 1.5), "jumps at 1.5"),
        (np.where(T < 0.15, 50 * T, np.nan), "too short"),
    ],
)
def test_the_note_blames_the_track_where_that_is_at_fault(track, fault):
    (law,) = read([track])["laws"]
    assert not law["trusted"] and law["note"].startswith("The track") and fault in law["note"]


def test_one_axis_is_not_trusted_while_the_other_has_no_law():
    found = read([30 * T, 2 * smooth(1)])
    assert (
        named(found, "x")["form"] == "line" and "y has no trusted law" in named(found, "x")["note"]
    )
    slight = named(read([300 * T, 2 * T]), "y")
    assert (slight["form"], slight["minor"], slight["trusted"]) == ("line", True, False)


def test_perspective_widens_the_interval_to_both_halves():
    fall = 450 * (T - 1.5) ** 2 / (1 + 0.02 * (T - 1.5))
    (law,) = read([fall])["laws"]
    early, late = law["halves"]["acceleration"]
    assert law["trusted"] and early > 930 > 870 > late
    assert mean(law, "acceleration") == pytest.approx(2 * np.polyfit(T, fall, 2)[0], rel=0.002)
    assert holds(law, "acceleration", 930) and holds(law, "acceleration", 870)


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (9.7312, 0.23, "9.7 ± 0.2"),
        (1.7, 1.3e-4, "1.70000 ± 0.00013"),
        (3972.4, 82, "3970 ± 80"),
        (-0.001, 0.4, "0.0 ± 0.4"),
        (2.5e-9, 3e-10, "(2.5 ± 0.3) × 10^-9"),
    ],
)
def test_a_number_is_rounded_to_its_error(value, margin, text):
    assert plus_minus(value, margin) == text


@pytest.mark.parametrize(
    ("points", "start"), [("down", "falls at 90"), ("up", "accelerates up at 90")]
)
def test_a_sentence_knows_which_way_is_down(points, start):
    (line,) = sentences(read([40 * T, 45 * (T - 1) ** 2]) | {"y_points": points})
    assert line.replace("89.9", "90").startswith(f"Thing 1 {start}") and line.endswith("px/s².")


def renamed(found, *concepts):
    return read_laws(found.replace(concepts=concepts))["sequences"][0]


def test_a_pendulum_that_is_held_and_released_has_a_rest_and_an_oscillator():
    times = np.arange(225) / 30
    (law,) = read([100 * np.cos(math.tau * (times - 1.2).clip(0) / 2)], times=times)["laws"]
    assert [own["form"] for own in law["segments"]] == ["constant", "oscillator"]
    assert law["trusted"] and mean(law, "period") == pytest.approx(2, rel=0.002)


def test_a_thing_that_rests_for_most_of_its_track_lies_on_no_circle():
    since = (T - 2.5).clip(0)
    found = read([(200 * since).round(), (500 * since**2).round()], noise=0)
    assert [law["form"] for law in found["laws"]] == ["piecewise"] * 2


@pytest.mark.parametrize("things", [(1, 2), (None, None)])
def test_things_collide_whatever_they_are_called_but_not_from_afar(things):
    since = (T - 1.4).clip(0)
    concepts = [
        Concept(name, "place", k) for name, k in zip(("x_red", "x_blue"), things, strict=True)
    ]
    near, far = (
        renamed(table([100 * T - 120 * since], [x + 40 * since]), *concepts) for x in (160, 900)
    )
    assert [event["kind"] for event in near["events"]] == ["collision"]
    assert "collision" not in [event["kind"] for event in far["events"]]
    assert sentences(near)[0].startswith("Thing red moves along")


def test_a_circle_knows_its_x_from_its_y():
    circling = table([5 + np.sin(4 * T), 2 + np.cos(4 * T)], noise=0.01)
    circle = renamed(circling, Concept("Y", "place"), Concept("X", "place"))["laws"][0]
    found = [mean(circle, name) for name in ("centre_x", "centre_y", "angular_velocity")]
    assert found == pytest.approx([2, 5, math.degrees(4)], rel=0.01)


def test_axes_in_different_units_are_not_compared():
    concepts = Concept("x", "place", 1, "mm"), Concept("y", "place", 1, "m")
    assert named(renamed(table([1000 * T, 4.9 * T**2], noise=0.01), *concepts), "y")["trusted"]


@pytest.mark.parametrize(("law", "track"), [("constant", 20 * T), ("line+oscillator", 0 * T)])
def test_an_imposed_form_that_explains_nothing_is_not_trusted(law, track):
    assert not read([track], law=law)["laws"][0]["trusted"]


def test_an_angle_keeps_its_own_law_when_drag_is_imposed():
    spinning = table([T + np.expm1(-T), 100 * T % 360], noise=0.01)
    concepts = Concept("x", "place"), Concept("angle", "angle", unit="deg")
    laws = read_laws(spinning.replace(concepts=concepts), law="drag")["sequences"][0]["laws"]
    assert {law["form"] for law in laws} == {"drag", "rotation"}


def test_a_late_stretch_keeps_the_digits_of_its_times():
    (line,) = sentences(read([100 * (T - 1).clip(0)], times=T + 1200))
    assert "from 1201.00 to 1202.97 s" in line
