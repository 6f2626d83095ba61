"""Every command that takes ``--device`` runs on a stand-in card, and answers as on the CPU."""

import argparse
import runpy
import shutil
from pathlib import Path

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroModule, PyroSample

import clap_pyro
from clap_pyro import analysis
from clap_pyro.cli import main
from clap_pyro.cli.dispatch import _parser
from clap_pyro.data import raven_puzzles
from clap_pyro.data.grids import load_grid
from clap_pyro.data.grids.room import RenderedRoom
from clap_pyro.reasoning import StudyConfig
from clap_pyro.reasoning.encoders import train_vae

TESTS = Path(__file__).parents[1]
FIRST, SECOND = TESTS / "released" / "format-1", TESTS / "released" / "ec16013"
OSCILLATOR = "examples.oscillator:Oscillator"
SWITCH = "examples.switching_law:LineOrParabola"
SMOOTHER = "examples.custom_law:KernelSmoother"
PYRO_MODULE = "tests.laws.user_laws:Module"
JOINING = (
    "tests.laws.test_joint:SharedSlope,tests.laws.test_processes:Shaken",
    "tests.laws.test_processes:Spring",
    "gp,examples.laws.gaussian_process:Smooth",
)

BRIEF = """
episodes.validation_episodes = 2
training = { batch_size = 2, laws_batch_size = 2, validations = 1 }
"""
SMALL = """
episodes.blur = 1.0
episodes.between_share = 0.5
episodes.repeat_share = 0.5

[model]
law_options.gp.kernel = "rbf+matern+periodic+linear+deep"
concepts = 2
concept_size = 1
network_options.patch = { encoder_width = 8, decoder_width = 8, decoder_features = 2 }
baseline_options.np = { width = 8, latent_size = 4, predictor = [8] }
baseline_options.gqn = { representation = 4, state = 4, projection = 0 }
"""
STUDY = """
grids = ["$/shapes.h5"]
baselines = ["cnn", "one-hot"]
latents = 2
clap = { steps = 2, rows = 30 }
clap_rules = { seeds = 1, steps = 2, rows = 30 }
reasoning = { steps = 50, evaluate_every = 50, batch_size = 2, evaluation_puzzles = 4 }

[vae]
steps = 2
batch_size = 4
strengths = { beta-vae = [], annealed-vae = [], beta-tcvae = [], dip-vae-i = [], dip-vae-ii = [] }

[metrics.sizes]
train = 30
test = 10
votes_train = 10
votes_test = 5
vote_batch = 2
reconstruction = 10
"""
# Loops whose length no flag sets. A fault shows in their first rounds as well as in their last.
FEWER = {
    "scoring.calibration._DRAWS": 3,
    "analysis.table_laws._LAW_DRAWS": 2,
    "analysis.surprises._ROUNDS": 1,
    "reports.law_plots._DRAWS": 2,
    "reasoning.rule_reasoner._STEPS": 2,
}

# In these lines, $ is the folder of inputs. A line's commands are separated by semicolons.
TRAIN = "train $/dots.npz --out run --steps 2 --config $/small.toml"
AFTERWARDS = (
    "sample run --allow-import --count 1 --out out.npz; laws run $/dots.npz --allow-import; "
    "evaluate run $/dots.npz --against run --allow-import"
)
RECIPE = "--out run --steps 3 --config $/brief.toml"
# These are too slow to run twice.
ON_THE_CARD = [
    f"train $/scene-spin-data.npz --preset scene {RECIPE}",
    f"train $/room.npz {RECIPE}",  # The survey leaves this one to the race.
    *(
        f"train $/dots.npz --preset learnt --law {law} {RECIPE}; "
        "edit run $/dots.npz --donor $/dots.npz --concepts still --out out.npz"
        for law in ("auto", "course", "courses")
    ),
    f"train $/raven-data.npz --from $/raven {RECIPE}",
    *(f"{TRAIN} --law {law}" for law in ("gp,anp", "np,cnp", "bounce,line+oscillator")),
    f"{TRAIN} --law {OSCILLATOR},{SWITCH}",
    f"{TRAIN} --law {SMOOTHER},still",
    f"{TRAIN} --law {PYRO_MODULE}",
    *(f"{TRAIN} --law {law}; {AFTERWARDS}" for law in JOINING),
    *(f"{TRAIN} --networks {name}" for name in ("sprite", "dial")),
    *(f"{TRAIN} --model {name}" for name in ("np", "gqn")),
    f"{TRAIN} --hide 2; {TRAIN} --hide 2 --steps 4 --resume",
    f"train $/balls.npz --from $/palette-gp --freeze networks --law auto {RECIPE}",
    f"train $/balls.npz --from $/paper-gp {RECIPE}",
    "discover $/clip.mkv --out run --steps 2",
    "report $/readable $/readable-data.npz --out out.html",
    "report $/image-np $/balls.npz --out out.html",
    "evaluate $/scene-spin $/scene-spin-data.npz --targets 2 --repeats 1 --json",
    "evaluate $/programs $/dots.npz --allow-import --targets 2 --repeats 1 --json",
    "surprise $/programs $/dots.npz --allow-import --out out.npz",
    "study --preset smoke --config $/study.toml --out study --jobs 1",
]
ON_BOTH = [
    *(
        f"predict $/{run} $/balls.npz --hide 2 --samples 2 --out out.npz"
        for run in ("patch-np", "sprite-anp", "dial-cnp", "palette-gp", "image-np", "gqn")
    ),
    "predict $/surfaces $/surfaces-data.npz --hide 2 --out out.npz",
    "predict $/readable $/readable-data.npz --at 0.5,1.5 --samples 2 --out out.npz",
    "predict $/programs $/dots.npz --allow-import --at 0.25 --out out.npz",
    "evaluate $/palette-gp $/balls.npz --targets 2 --repeats 1 --json",
    "evaluate $/gqn $/balls.npz --hide 2 --context 3 --repeats 1 --json",
    "encode $/scene-swing $/scene-swing-data.npz --out out.npz",
    "encode $/scene-pair $/scene-pair-data.npz --out out.npz",
    "encode $/views $/views-data.npz --out out.npz",
    "edit $/patch-np $/balls.npz --donor $/balls.npz --concepts 1 --out out.npz",
    "edit $/discovered $/clip.mkv --donor $/clip.mkv --concepts moving --out out.npz",
    "laws $/readable $/readable-data.npz --json",
    "laws $/programs $/dots.npz --allow-import --json",
    "laws $/discovered $/clip.mkv --json",
    "surprise $/palette-gp $/balls.npz --out out.npz",
    "surprise $/readable $/readable-data.npz --out out.npz",
    "surprise $/raven $/raven-data.npz --out out.npz",
    "name $/discovered $/clip.mkv --labels $/labels.csv --out run",
    "solve $/raven $/puzzles.npz --json --out out.html",
]

pytestmark = pytest.mark.filterwarnings("ignore::clap_pyro.ClapWarning")


@pytest.fixture(autouse=True)
def _short_loops(monkeypatch):
    for name, count in FEWER.items():
        monkeypatch.setattr(f"clap_pyro.{name}", count)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, dots, quick_train):
    import h5py

    folder = tmp_path_factory.mktemp("inputs")
    for release in (FIRST, SECOND):
        shutil.copytree(release, folder, dirs_exist_ok=True)
    shutil.copy(FIRST / "sequences.npz", folder / "balls.npz")
    dots(4).save(folder / "dots.npz")
    clap_pyro.generate("room", 4).resized((16, 16)).save(folder / "room.npz")
    quick_train(dots(4), folder / "programs", law=[OSCILLATOR, SWITCH], steps=2)

    puzzles = raven_puzzles("raven-center", 2)
    np.savez(folder / "puzzles.npz", image=puzzles.images, target=puzzles.target)
    place = runpy.run_path(str(TESTS / "released" / "make_ec16013.py"))["place"]
    labels = [f"{frame},{place(frame / 10)}" for frame in range(12)]
    (folder / "labels.csv").write_text("\n".join(["frame,reach (cm)", *labels]))
    levels = np.indices((3,) * 6).reshape(6, -1).T
    with h5py.File(folder / "shapes.h5", "w") as file:
        file["labels"], file["images"] = levels, RenderedRoom().render(levels)
    for name, text in {"brief": BRIEF, "small": BRIEF + SMALL, "study": STUDY}.items():
        (folder / f"{name}.toml").write_text(text.replace("$", folder.as_posix()))
    return folder


@pytest.fixture
def answers(inputs, tmp_path, monkeypatch, capsys):
    """Run a line in a folder of its own, and return what it printed and the arrays it wrote."""

    def run(line, device):
        (tmp_path / device).mkdir()
        monkeypatch.chdir(tmp_path / device)
        for command in line.split(";"):
            words = [word.replace("$", str(inputs)) for word in command.split()]
            assert main([*words, "--device", device]) == 0, capsys.readouterr().err
        found = {"printed": capsys.readouterr().out}
        if Path("out.npz").exists():
            with np.load("out.npz") as arrays:
                found |= arrays
        return found

    return run


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_forces_are_found_and_followed_on_the_card(card, tmp_path):
    data = clap_pyro.data.builtin("hard-spring", "train", 9)
    brief = {"steps": 1, "config": {"episodes": {"validation_episodes": 2}}, "progress_bar": False}
    with card:
        model = clap_pyro.train(data, tmp_path / "run", device="cuda", **brief)
        drawn = model.predict(data[:1], [7, 15], samples=1)[0]
        clap_pyro.surprise(model, data[:1])
    assert model.config.model.law == ["forces"]
    assert (
        np.abs(drawn - clap_pyro.load(model.path).predict(data[:1], [7, 15]).astype(int)).mean()
        < 0.1
    )


def test_no_command_with_a_device_is_left_out():
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    with_device = {
        name
        for name, parser in commands.choices.items()
        if any("--device" in action.option_strings for action in parser._actions)
    }
    run = ";".join(ON_THE_CARD + ON_BOTH).split(";")
    assert {command.split()[0] for command in run} == with_device


@pytest.mark.parametrize("line", ON_THE_CARD, ids=lambda line: line.replace(TRAIN, "train")[:120])
def test_a_command_runs_on_the_card(line, card, answers):
    with card:
        answers(line, "cuda")
    assert card.calls


@pytest.mark.parametrize("method", ["annealed-vae", "beta-tcvae", "dip-vae-i", "dip-vae-ii"])
def test_the_other_vaes_train_on_the_card(method, card, inputs, tmp_path):
    """They differ from the study's one only in their loss, and a whole cell costs far more."""
    config = StudyConfig.preset("smoke").updated({"vae": {"steps": 2, "batch_size": 4}})
    grid = load_grid(str(inputs / "shapes.h5"), config.image_size)
    with card:
        train_vae(grid, method, 1.0, 0, config, tmp_path, torch.device("cuda", 0))
    assert card.calls


@pytest.mark.parametrize("line", ON_BOTH)
def test_a_command_answers_on_the_card_as_on_the_cpu(line, card, answers):
    with card:
        found = answers(line, "cuda")
    assert card.calls
    np.testing.assert_equal(found, answers(line, "cpu"))


@pytest.mark.parametrize(
    ("run", "data", "concept", "method"),
    [("readable", "readable-data", 0, "nuts"), ("programs", "dots", 1, "svi")],
)
def test_a_posterior_is_the_same_on_the_card(run, data, concept, method, card, inputs):
    def posterior(device):
        model = clap_pyro.load(inputs / run, allow=True, device=device)
        budget = {"method": method, "draws": 4, "warmup": 2, "chains": 1}
        return analysis.law_posterior(model, inputs / f"{data}.npz", concept, **budget).posterior

    with card:
        found = posterior("cuda")
    assert card.calls
    assert found.equals(posterior("cpu"))


class NestedPrior(clap_pyro.RandomFunction, PyroModule):
    def __init__(self, spec):
        super().__init__(spec)
        shift = dist.transforms.AffineTransform(torch.ones(1), torch.ones(1))
        self.level = PyroSample(dist.TransformedDistribution(dist.Normal(0.0, 1.0), [shift]))

    def model(self, x):
        return dist.Normal(self.level, 0.3)


def test_a_prior_made_with_its_law_follows_it_to_the_card_and_back(
    card, quick_train, dots, tmp_path
):
    with card:
        model = quick_train(dots(4), tmp_path, law=NestedPrior, steps=2, device="cuda")
        there = model.predict(dots(1), [2])
        model.network.to("cpu")
        np.testing.assert_equal(model.predict(dots(1), [2]), there)
