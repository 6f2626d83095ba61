"""The solve command, with the bundled models on fresh puzzles."""

import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import clap_pyro
from clap_pyro.cli import main
from clap_pyro.data import raven_puzzles
from clap_pyro.data.generators.raven import LAYOUTS
from clap_pyro.reasoning import save_solutions


@pytest.fixture(scope="module")
def puzzles():
    return raven_puzzles("raven-center", 100, seed=3)


@pytest.fixture(scope="module")
def model():
    return clap_pyro.load("raven-center")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bundled_model_is_small_and_solves_its_layout(layout):
    model = clap_pyro.load(layout)
    assert sum(file.stat().st_size for file in model.path.iterdir()) <= 2e6
    assert clap_pyro.solve(model, raven_puzzles(layout, 50, seed=3)).accuracy >= 0.9


def test_the_named_rules_are_the_true_ones(model, puzzles):
    solutions = clap_pyro.solve(model, puzzles)
    laws = [(p, law) for p in range(len(puzzles)) for law in solutions.explanation(p)]
    assert sorted(solutions.names.values()) == ["grey", "size", "type"]
    assert np.mean([law["rule"] == puzzles.rules[law["name"]][p] for p, law in laws]) > 0.9


def test_the_candidates_change_neither_the_drawing_nor_each_others_odds(model, puzzles):
    images = puzzles.images.copy()
    images[:, 10:] = 0
    before, after = (clap_pyro.solve(model, p) for p in (puzzles, replace(puzzles, images=images)))
    assert np.array_equal(before.drawn, after.drawn)
    odds = [np.log(s.probabilities[:, 0] / s.probabilities[:, 1]) for s in (before, after)]
    np.testing.assert_allclose(*odds, atol=1e-2)


def test_without_the_context_the_model_guesses(model, puzzles):
    images = puzzles.images.copy()
    images[:, :8] = 255
    assert clap_pyro.solve(model, replace(puzzles, images=images)).accuracy < 0.25


def test_the_command_prints_choices_and_spares_its_input(puzzles, tmp_path, capsys):
    file, out = str(tmp_path / "puzzles.npz"), str(tmp_path / "out.npz")
    np.savez(file, image=puzzles.images[:4, ..., 0])
    assert main(["solve", "raven-center", file, "--json", "--out", out]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["choices"] == puzzles.target[:4].tolist() and "accuracy" not in printed
    with np.load(out) as saved:
        assert saved["drawn"].shape == (4, 40, 40, 1) and saved["rules"].shape == (4, 3)
    assert main(["solve", "raven-center", file, "--out", file]) == 2
    assert main(["solve", "boba-1", file]) == 2
    complaints = capsys.readouterr().err
    assert "would overwrite" in complaints and "--law rules" in complaints


def test_the_report_shows_failures_and_keeps_names_as_text(model, tmp_path):
    three = raven_puzzles("raven-center", 3)
    mislabelled = replace(
        three, target=(three.target + np.array([1, 0, 0])) % 8, names=("<b>", "x", "y")
    )
    save_solutions(clap_pyro.solve(model, mislabelled), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Failed: 1" in page and "Solved: 2" in page and "&lt;b&gt;" in page


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "raven-center", "--count", "3", "--out", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "raven.py"))
    assert "100.0% solved" in capsys.readouterr().out and (tmp_path / "raven-center.html").exists()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_says_which_files_the_model_is_not_for(layout, tmp_path, capsys):
    for folder in LAYOUTS:
        own = raven_puzzles(folder, 3, seed=4)
        (tmp_path / folder).mkdir()
        for n, (image, target) in enumerate(zip(own.images, own.target, strict=True)):
            np.savez(tmp_path / folder / f"RAVEN_{n}_test.npz", image=image[..., 0], target=target)
    page = tmp_path / "page.html"
    assert main(["solve", layout, str(tmp_path), "--json", "--out", str(page)]) == 0
    printed = capsys.readouterr()
    result, others = json.loads(printed.out), sorted(set(LAYOUTS) - {layout})
    assert [result["files"][n].split("/")[0] for n in result["foreign"]] == sorted(3 * others)
    for text in (printed.err, page.read_text("utf-8")):
        assert "not for 9 of the 12" in text and ", ".join(f"{o}/" for o in others) in text
