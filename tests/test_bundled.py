"""The models that ship. They also prove that runs in the first format still load."""

import json

import numpy as np
import pytest

import clap_pyro
from clap_pyro.runtime.trained import BUNDLED

# On the seeded samples below, which are small; docs/results.md has the full figures.
SSE_2 = {
    "boba-1": 0.35,
    "boba-2": 95.7,
    "crpm-triangle": 6.46,
    "crpm-double-triangle": 7.14,
    "crpm-circle": 9.71,
    "crpm-double-circle": 6.16,
}
ROOM_SSE = {"2": 7.33, "5": 18.4}
SLACK = 1.15


@pytest.mark.parametrize(("name", "error"), SSE_2.items())
def test_a_bundled_model_predicts_fresh_sequences(name, error):
    data = clap_pyro.generate(name, 100, seed=7)
    scores = clap_pyro.evaluate(
        clap_pyro.load(name), data, [2], repeats=2, concepts=False, laws=False
    )
    assert scores["targets"]["2"]["mean"] < SLACK * error


@pytest.mark.parametrize("name", [*SSE_2, "room"])
def test_a_bundled_model_is_small_and_says_how_it_was_made(name):
    assert sum(file.stat().st_size for file in (BUNDLED / name).iterdir()) <= 3e6
    command = json.loads((BUNDLED / name / "run.json").read_text())["command"]
    assert command.startswith(f"clap-pyro train {name} ") and "--seed" in command


def test_edits_of_the_bundled_ball_are_clean():
    data = clap_pyro.generate("boba-1", 60, seed=7)
    factors = clap_pyro.evaluate(clap_pyro.load("boba-1"), data, [2], repeats=1, laws=False)[
        "factors"
    ]
    assert [factors[name]["concept"] for name in ("x", "y", "color")] == [0, 1, 2]
    for match in factors.values():
        assert match["edit_error"] < SLACK * 0.19 < match["no_edit_error"] / 500


def test_the_bundled_room_predicts_fresh_views():
    data = clap_pyro.generate("room", 12, seed=7)
    scores = clap_pyro.evaluate(
        clap_pyro.load("room"), data, [2, 5], frames=8, concepts=False, laws=False
    )
    for targets, error in ROOM_SSE.items():
        assert scores["targets"][targets]["mean"] < SLACK * error


def test_one_law_of_the_bundled_room_turns_the_camera_and_nothing_else():
    model, data = clap_pyro.load("room"), clap_pyro.generate("room", 8, seed=7)
    viewpoint = int(model.encode(data).std(1).mean((0, 2)).argmax())
    backwards = data.to_array()[:, ::-1]
    donors = clap_pyro.Sequences(np.roll(backwards, 1, 0), data.inputs)
    edited, unedited = clap_pyro.edit(model, data, [(donors, [viewpoint])]), data.to_array()
    error, no_edit = (np.square(a.astype("f4") - backwards).mean() for a in (edited, unedited))
    assert error < SLACK * 17.7 < no_edit / 20


def test_every_public_name_resolves():
    assert all(getattr(clap_pyro, name).__name__ == name for name in clap_pyro.__all__)
