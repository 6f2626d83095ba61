"""The models that ship. They also prove that runs in the first format still load."""

import json

import pytest

import clap_pyro
from clap_pyro.training.trained import BUNDLED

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


@pytest.mark.parametrize("name", SSE_2_AT_MOST)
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


def test_every_public_name_resolves():
    assert all(getattr(clap_pyro, name).__name__ == name for name in clap_pyro.__all__)
