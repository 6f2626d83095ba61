"""The models that ship. They also prove that runs in the first format still load."""

import json

import numpy as np
import pytest

import clap_pyro
from clap_pyro.runtime.trained import BUNDLED

SSE_2_AT_MOST = {
    "boba-1": 5,
    "boba-2": 150,
    "crpm-triangle": 10,
    "crpm-double-triangle": 13,
    "crpm-circle": 35,
    "crpm-double-circle": 50,
}


@pytest.mark.parametrize(("name", "limit"), SSE_2_AT_MOST.items())
def test_a_bundled_model_predicts_fresh_sequences(name, limit):
    data = clap_pyro.generate(name, 100, seed=7)
    scores = clap_pyro.evaluate(clap_pyro.load(name), data, [2], repeats=2, concepts=False)
    # The slack is for so small a sample; docs/results.md has the full figures.
    assert scores["targets"]["2"]["mean"] < 1.5 * limit


@pytest.mark.parametrize("name", [*SSE_2_AT_MOST, "room"])
def test_a_bundled_model_is_small_and_says_how_it_was_made(name):
    assert sum(file.stat().st_size for file in (BUNDLED / name).iterdir()) <= 3e6
    command = json.loads((BUNDLED / name / "run.json").read_text())["command"]
    assert command.startswith(f"clap-pyro train {name} ") and "--seed" in command


def test_edits_of_the_bundled_ball_are_clean():
    data = clap_pyro.generate("boba-1", 60, seed=7)
    factors = clap_pyro.evaluate(clap_pyro.load("boba-1"), data, [2], repeats=1)["factors"]
    assert [factors[name]["concept"] for name in ("x", "y", "color")] == [0, 1, 2]
    for match in factors.values():
        assert match["edit_error"] < match["no_edit_error"] / 10


def test_the_bundled_room_halves_the_nearest_frames_error():
    data = clap_pyro.generate("room", 12, seed=7)
    scores = clap_pyro.evaluate(clap_pyro.load("room"), data, [2, 5], frames=8, concepts=False)
    for row in scores["targets"].values():
        assert row["mean"] < row["nearest_frame"] / 2


def test_one_law_of_the_bundled_room_turns_the_camera_and_nothing_else():
    model, data = clap_pyro.load("room"), clap_pyro.generate("room", 8, seed=7)
    viewpoint = int(model.encode(data).std(1).mean((0, 2)).argmax())
    backwards = data.to_array()[:, ::-1]
    donors = clap_pyro.Sequences(np.roll(backwards, 1, 0), data.inputs)
    edited, unedited = clap_pyro.edit(model, data, [(donors, [viewpoint])]), data.to_array()
    error, no_edit = (np.square(a.astype("f4") - backwards).mean() for a in (edited, unedited))
    assert error < no_edit / 5


def test_every_public_name_resolves():
    assert all(getattr(clap_pyro, name).__name__ == name for name in clap_pyro.__all__)
