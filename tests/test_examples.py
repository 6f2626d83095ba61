"""The examples and the code in the docs, run as a user would run them."""

import json
import re
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clap_pyro
from clap_pyro.data import builtin
from clap_pyro.testing import check_law

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SETS = [
    "boba-1",
    "boba-2",
    "crpm-triangle",
    "crpm-double-triangle",
    "crpm-circle",
    "crpm-double-circle",
]

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Run a script in a scratch folder, with the built-in sets cut short."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("clap_pyro.data.readers.dispatch.builtin", partial(builtin, count=8))
    monkeypatch.setattr("clap_pyro.training.validation._EPISODES_OF_FRAMES", 8)
    generate = clap_pyro.generate
    monkeypatch.setattr(
        clap_pyro,
        "generate",
        lambda name, count, seed=0: generate(name, min(count, 10), seed),
        False,
    )

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def pictures(printed):
    """The sizes of the pictures that a script says it wrote."""
    sizes = []
    for path in re.findall(r"^\S+\.(?:png|gif)$", printed, re.MULTILINE):
        with Image.open(path) as picture:
            sizes.append(picture.size)
    return sizes


@pytest.mark.parametrize("name", SETS)
def test_each_data_sets_example(example, name):
    printed = example(f"{name.replace('-', '_')}.py", "--minutes", 0.001)
    assert "SSE-2" in printed and len(pictures(printed)) == 1
    assert clap_pyro.load(f"./runs/{name}").domain.source == name


def test_coil20_on_a_folder_of_the_same_layout(example, dots):
    Path("coil").mkdir()
    for (thing, view), _ in np.ndenumerate(np.empty((2, 72))):
        frame = dots(1, 72, seed=thing).to_array()[0, view, ..., 0]
        Image.fromarray(frame).save(f"coil/obj{thing + 1}__{view}.png")
    assert "linear_blend" in example("coil20.py", "coil", "--minutes", 0.001)
    model = clap_pyro.load("runs/coil")
    assert model.domain.scaling.period == [72] and len(model.config.episodes.hide) == 12


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["swap_and_compose.py"], 3),
        (["failure_cases.py"], 1),
        (["room.py"], 1),
        (["room.py", "--minutes", 0.001], 1),
    ],
)
def test_picture_scripts(example, arguments, count):
    assert len(pictures(example(*arguments))) == count


def test_motion_carries_over_to_unseen_concepts(example):
    for scores in json.loads(example("unseen_concepts.py", "--count", 20)).values():
        assert scores["mean_px"] < scores["previous_frame_px"] / 2


def test_the_example_law_is_short_and_keeps_the_contract():
    assert len((EXAMPLES / "custom_law.py").read_text().splitlines()) < 40
    check_law(runpy.run_path(str(EXAMPLES / "custom_law.py"))["KernelSmoother"])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
def test_the_gpytorch_law_keeps_the_contract_and_reloads(tmp_path, quick_train, dots):
    pytest.importorskip("gpytorch")
    law = runpy.run_path(str(EXAMPLES / "gpytorch_law.py"))["RationalQuadratic"]
    check_law(law)
    expected = quick_train(dots(), tmp_path, law=law).predict(dots(2), [1])
    np.testing.assert_array_equal(
        clap_pyro.load(tmp_path, laws=[law]).predict(dots(2), [1]), expected
    )


@pytest.mark.parametrize(
    "page", ["tutorial.md", "model.md", "editing.md", "joint-laws.md", "forces.md"]
)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("graphviz")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert" in code
    exec(compile(code, page, "exec"), {})


def test_the_laws_page_shows_the_example_and_runs():
    text = (ROOT / "docs" / "laws.md").read_text(encoding="utf-8")
    source = (EXAMPLES / "switching_law.py").read_text()
    assert source[source.index("class ") :] in text and len(source.splitlines()) <= 30
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    exec(compile(code, "laws.md", "exec"), {"__name__": "page"})


def test_mpi3d_on_a_file_of_the_official_layout(example):
    np.savez("mpi3d.npz", images=np.zeros((460_800, 1, 1, 3), np.uint8) + np.uint8([9, 99, 199]))
    printed = example("mpi3d.py", "mpi3d.npz", "--minutes", 0.001)
    assert all(f"Test-{k}:" in printed for k in (2, 5, 10, 20))
    assert clap_pyro.load("runs/mpi3d").domain.mpi3d_split == "leak-free"


def test_the_pages_show_the_recorded_results(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "reproduce")
    tables = runpy.run_path(str(EXAMPLES / "reproduce" / "tables.py"))
    for path in tables["PAGES"]:
        page = path.read_text(encoding="utf-8")
        assert tables["filled"](re.sub(r"(-->\n)\n(\|.*\n)+", r"\1", page)) == page
