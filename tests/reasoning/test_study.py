import csv
import json
import subprocess
import sys
import time
from dataclasses import replace

import joblib
import numpy as np
import pytest
from scipy.stats import spearmanr

from clap_pyro.cli import main
from clap_pyro.data.grids.room import RenderedRoom
from clap_pyro.errors import InputError
from clap_pyro.reasoning import StudyConfig, StudyResults, describe_study, run_study
from clap_pyro.reasoning.cells import Cell, run_cell
from clap_pyro.reasoning.results import METRIC_LABELS, Outcome, rank_correlation

TINY = """
grids = ["{grid}"]
baselines = ["cnn", "one-hot"]
latents = 2
clap = {{ steps = 4, rows = 30 }}
clap_rules = {{ seeds = 1, steps = 4, rows = 30 }}

[vae]
steps = 8
batch_size = 8
strengths = {{ beta-vae = [], annealed-vae = [], beta-tcvae = [], dip-vae-i = [], dip-vae-ii = [] }}

[metrics.sizes]
train = 30
test = 10
votes_train = 10
votes_test = 5
vote_batch = 2
reconstruction = 10

[reasoning]
steps = 100
evaluate_every = 50
batch_size = 2
evaluation_puzzles = 20
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """A miniature study of five cells, on a small file in 3dshapes' layout."""
    import h5py

    folder = tmp_path_factory.mktemp("study")
    levels = np.indices((3,) * 6).reshape(6, -1).T
    with h5py.File(folder / "shapes.h5", "w") as file:
        file["labels"], file["images"] = levels, RenderedRoom().render(levels)
    (folder / "tiny.toml").write_text(TINY.format(grid=(folder / "shapes.h5").as_posix()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLAP_PYRO_CACHE", str(folder / "cache"))
        patch.setenv("DASK_TEMPORARY_DIRECTORY", str(folder / "dask"))
        yield ["study", "--preset", "smoke", "--config", str(folder / "tiny.toml"), "--jobs", "1"]


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert main([*command, "--out", str(out)]) == 0
    return out


@pytest.fixture
def no_page(monkeypatch):
    """Drawing takes longer than the miniature's training."""
    monkeypatch.setattr("clap_pyro.reasoning.study.write_page", lambda *_: None)


def table(folder):
    with (folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_results(folder, other):
    for row, expected in zip(table(folder), table(other), strict=True):
        for key, value in expected.items():
            # Sums differ in their last bits between thread counts.
            assert row[key] == value or float(row[key]) == pytest.approx(float(value), rel=1e-4)


def test_a_study_writes_its_table_and_a_self_contained_page(finished):
    rows = table(finished)
    methods = ["cnn", "one-hot", "factor-vae", "clap", "clap-rules"]
    expected = [(method, step) for method in methods for step in ("50", "100")]
    assert [(row["method"], row["step"]) for row in rows] == expected
    assert all(row[metric] for row in rows[4:] for metric in METRIC_LABELS)
    assert [bool(row["rules_accuracy"]) for row in rows[::2]] == [False, True, True, True, True]
    assert len({(row["step"], row["answers_only"], row["last_row"]) for row in rows}) == 2
    page = (finished / "study.html").read_text(encoding="utf-8")
    assert page.count("src=") == page.count('src="data:image/png') == 5


def test_a_killed_study_resumes_to_the_same_results(command, finished, tmp_path, no_page):
    arguments = [*command, "--out", str(tmp_path)]
    with subprocess.Popen([sys.executable, "-m", "clap_pyro", *arguments]) as study:
        while not list(tmp_path.glob("*/factor-vae*/wren0/latest.*")) and study.poll() is None:
            time.sleep(0.005)
        study.kill()
    assert not (tmp_path / "results.csv").exists()
    done = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/*/result.json")}
    assert len(done) >= 2
    assert main(arguments) == 0
    assert all(file.stat().st_mtime_ns == written for file, written in done.items())
    assert_same_results(tmp_path, finished)


def test_a_dask_cluster_gives_the_same_results(command, finished, tmp_path, no_page):
    pytest.importorskip("distributed")
    assert main([*command, "--out", str(tmp_path), "--dask"]) == 0
    assert_same_results(tmp_path, finished)


def test_a_cell_does_not_hand_work_back_to_the_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "clap_pyro.reasoning.cells._work", lambda *_: {"jobs": joblib.effective_n_jobs(None)}
    )
    cell = Cell("", "grid", "cnn")
    with joblib.parallel_config("threading", n_jobs=3):
        run_cell(cell, StudyConfig(), tmp_path, "cpu", leader=-1)
    assert cell.result(tmp_path)["jobs"] == 1


def test_a_folder_keeps_its_study(command, finished, capsys):
    assert main([*command, "--out", str(finished), "--answers", "easy"]) == 2
    assert "other settings for reasoning" in capsys.readouterr().err


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="no study"):
        run_study("smoke", tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_failed_cell_spares_the_others(tmp_path, no_page):
    config = StudyConfig.preset("smoke").updated(
        {
            "grids": ["rendered-room"],
            "baselines": ["one-hot", "integer"],
            "vae": {"seeds": 0},
            "clap": {"seeds": 0},
            "reasoning": {"steps": 50, "evaluate_every": 50, "batch_size": 2},
        }
    )
    run_study(config, tmp_path, jobs=1)
    cell = tmp_path / "rendered-room" / "one-hot"
    (cell / "result.json").unlink()
    (cell / "wren0" / "latest.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"1 of 2 cells failed.*latest.safetensors is damaged"):
        run_study(config, tmp_path, jobs=1)
    assert [row["method"] for row in table(tmp_path)] == ["integer"]


@pytest.mark.parametrize(
    "settings, complaint",
    [
        ("vae.step = 1", "vae.step: unknown key"),
        ("metrics.sizes.tests = 5", "metrics.sizes.tests: unknown key"),
        ("reasoning.wrens = [{ width = 1 }]", "width: unknown key"),
        ("reasoning.steps = 750", "multiple of evaluate_every"),
        ("reasoning.rules = [7]", "from 1 to 6"),
        ('networks = "paper"', "64 pixels"),
        ('grids = ["sprites"]', "rendered-sprites"),
        ("clap.changes.model.laws = 1", "clap.changes"),
    ],
)
def test_bad_settings_are_explained_before_any_work(tmp_path, capsys, settings, complaint):
    (tmp_path / "bad.toml").write_text(settings)
    assert main(["study", "--config", str(tmp_path / "bad.toml"), "--out", f"{tmp_path}/out"]) == 2
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_presets_have_their_promised_sizes(capsys):
    assert main(["study", "--preset", "paper", "--dry-run"]) == 0
    paper = json.loads(capsys.readouterr().out)
    assert (paper["encoders"], paper["wrens"]) == (360, 3600)
    laptop = StudyConfig.preset("laptop")
    assert describe_study(laptop)["encoders"] == 20
    assert [len(strengths) for strengths in laptop.vae.strengths.values()] == [3] * 6


def test_rank_correlation_is_spearmans_and_its_interval_narrows():
    rng = np.random.default_rng(0)
    scores = rng.integers(8, size=200)
    accuracies = scores + 2 * rng.normal(size=200)
    few, many = (rank_correlation(scores[:n], accuracies[:n]) for n in (20, 200))
    assert many.rho == pytest.approx(spearmanr(scores, accuracies).statistic)
    assert many.low < many.rho < many.high
    assert many.high - many.low < 0.6 * (few.high - few.low)
    assert np.isnan(rank_correlation(np.ones(9), np.arange(9))).all()


def test_halves_are_split_by_final_accuracy_and_baselines_take_no_part(tmp_path):
    def outcome(score, final):
        curve = [{"accuracy": score}, {"accuracy": final}]
        return Outcome(Cell("", "grid", "beta-vae"), dict.fromkeys(METRIC_LABELS, score), [curve])

    outcomes = [outcome(*pair) for pair in enumerate([5, 4, 3, 2, 1, 0, *range(6, 12)])]
    baseline = replace(outcomes[0], cell=Cell("", "grid", "cnn"), scores={})
    results = StudyResults(tmp_path, StudyConfig.preset("smoke"), [baseline, *outcomes])
    rho = {(row["group"], row["step"]): row["rho"] for row in results.correlations}
    assert (rho["all", 100], rho["best", 200], rho["worst", 200]) == (1, 1, -1)
