"""The tutorials and the demo at a tiny budget, and what the site makes from the code."""

import ast
import html
import inspect
import json
import re
import runpy
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import clap_pyro

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
tutorials, reference = (
    runpy.run_path(str(DOCS / "site" / f"{name}.py")) for name in ("tutorials", "reference")
)

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """One step on a few small frames. The demo is given the runs that the tutorials made."""
    train, discover, runs = clap_pyro.train, clap_pyro.discover, {}
    posterior = partial(clap_pyro.law_posterior, method="svi")
    small = {"model": {"image_size": 32}, "episodes": {"validation_episodes": 2}}

    def brief_train(data, law=None, config=None, preset=None, **budget):
        if law not in runs:
            few, out = clap_pyro.load_data(data, "test")[:8], tmp_path_factory.mktemp("run")
            runs[law] = train(
                few, out, preset=preset, law=law, config=(config or {}) | small, steps=1
            )
        return runs[law]

    def brief_discover(clip, minutes=None, **settings):
        return discover(clip, tmp_path_factory.mktemp("clip"), **settings)

    return {
        "train": brief_train,
        "discover": brief_discover,
        "law_posterior": lambda *given, **named: posterior(*given, **named | {"warmup": 2}),
    }


@pytest.fixture
def briefly(stand_ins, tmp_path, monkeypatch):
    """Work in a scratch folder, with every budget cut short."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(clap_pyro, name, stand_in, False)
    monkeypatch.setattr("clap_pyro.workflows.clip_laws._LARGEST_SIDE", 64)
    monkeypatch.setattr("draw_clip.RATE", 5)


def follow(name):
    variables = tutorials["run"](name)
    drawn = tutorials["pictures"](name)
    assert drawn and all(Path(picture).is_file() for picture in drawn)
    return variables


def test_own_data(briefly):
    model = follow("own-data")["model"]
    assert np.flatnonzero(~clap_pyro.analysis.still_concepts(model)).tolist() == [0, 1]


def test_own_law(briefly):
    source = (ROOT / "examples" / "oscillator.py").read_text()
    assert source[source.index("import math") :] in tutorials["PAGES"]["own-law"].read_text("utf-8")
    page = follow("own-law")
    assert page["periods"].min() < page["true_period"] < page["periods"].max()


def test_video(briefly, monkeypatch):
    monkeypatch.setattr("draw_clip.RATE", 30)
    assert follow("video")["g"]["mean"] == pytest.approx(-9.81, rel=0.01)


def test_raven(briefly):
    assert follow("raven")["solutions"].accuracy == 1


def test_demo(briefly, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["demo.py"])
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    printed = capsys.readouterr().out
    written = re.findall(r"^\S+\.(?:png|gif|html)$", printed, re.MULTILINE)
    assert len(written) == 3 and all(Path(path).is_file() for path in written)
    assert "oscillates with a period" in printed


def test_the_readmes_law_reads_a_throw(briefly):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(code, page := {"__name__": "readme"})
    throws = clap_pyro.generate("thrown", 4, seed=1)
    found = []
    for sequence in clap_pyro.read_laws(page["model"], throws)["sequences"]:
        (y,) = (law for law in sequence["laws"] if law["concept"] == 1)
        found.append(y["constants"]["a"]["mean"])
    heights = zip(throws.inputs[..., 0], throws.factors[..., -1] / 32, strict=True)
    np.testing.assert_allclose(found, [2 * np.polyfit(t, y, 2)[0] for t, y in heights], atol=0.05)


def test_the_examples_page_lists_every_script():
    page = (DOCS / "examples.md").read_text("utf-8")
    assert [s.name for s in (ROOT / "examples").glob("[!_]*.py") if s.name not in page] == []


@pytest.mark.parametrize("name", tutorials["PAGES"])
def test_a_notebook_has_the_pages_python_and_no_other_code(name):
    cells = json.loads(tutorials["notebook"](name))["cells"]
    code = ["".join(cell["source"]) + "\n" for cell in cells if cell["cell_type"] == "code"]
    shown = [cell for cell in code if "display.Image" in cell]
    assert [cell for cell in code if cell not in shown] == tutorials["python_blocks"](name)
    assert len(shown) == len(tutorials["pictures"](name))


def public_names():
    for path in sorted((ROOT / "clap_pyro").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                for name in ast.literal_eval(node.value):
                    yield name, getattr(import_module(module), name)


def test_every_public_name_has_an_entry_with_a_docstring():
    entries = {
        (name, id(getattr(import_module(module), name)))
        for module, names in reference["entries"]().items()
        for name in re.findall(r":: (\w+)$", reference["page"](module, names), re.MULTILINE)
        if name in names
    }
    public = list(public_names())
    assert [name for name, value in public if (name, id(value)) not in entries] == []
    code = [(n, v) for n, v in public if inspect.isclass(v) or inspect.isfunction(v)]
    assert [n for n, value in code if not value.__doc__ or value.__doc__.startswith(f"{n}(")] == []


def test_the_plate_diagram_has_the_arrows_that_the_model_gives():
    source = runpy.run_path(str(DOCS / "site" / "diagrams.py"))["plates"]().source
    drawn = html.unescape((DOCS / "images" / "plates.svg").read_text("utf-8"))
    arrows = set(re.findall(r"(\w+) -> (\w+)", source))
    assert arrows and arrows == set(re.findall(r"<title>(\w+)->(\w+)", drawn)), "Run diagrams.py."
