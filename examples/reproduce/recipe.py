"""Train and score the recipe that needs no preset. Stop it at any time: it resumes.

python examples/reproduce/recipe.py 'thrown*' 'crpm-*'
"""

import argparse
import json
import tempfile
import time
import warnings
from fnmatch import fnmatch
from pathlib import Path

import law_scores
import sprites
from filelock import FileLock

import clap_pyro
from clap_pyro.analysis import evaluate_held_out, judge, score_world
from clap_pyro.data import builtin
from clap_pyro.data.generators.worlds import WORLDS
from clap_pyro.data.generators.worlds.supple import SUPPLE

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "recipe.json"
HELD_OUT_VIEWS = [view for view in range(72) if view % 12 in (5, 6)]
WORLD_STEPS, PAPER_STEPS, PAPER_SEQUENCES = 300, 4000, 2000
LOOSE = [world.name for world in SUPPLE]
SIMPLE = [name for name, world in WORLDS.items() if not world.things and name not in LOOSE]
BRIEF = ["hard-crossing", "hard-specks", "hard-exposure", "hard-shadow"]
FOLLOWED = ["walker", "flag"]
MATRICES = ["crpm-triangle", "crpm-double-triangle", "crpm-circle", "crpm-double-circle"]
LEARNT = [*MATRICES, "sprites", "room", "coil20"]
UNTRAINED = {"steps": 1, "config": {"training": {"learning_rate": 1e-12}}}
NP_STEPS = {"room": 3600, "coil20": 6000}
"""As many as the NP takes in the time that the recipe needs, with its survey and race."""
ABLATIONS = {
    "whole": {},
    "tc": {"objective": {"beta_tc": [[0.1, 0], [0.3, 500]], "tc_width": 0.15}},
    "no-laws": {"objective": {"beta_target": 0.01, "beta_function": 0.01}},
}
NO_LAWS = {"preset": "learnt", "law": "auto", "minutes": 2, "config": ABLATIONS["no-laws"]}
PAIRED = ["ripples", "leg", "crpm-circle", "sprites"]
"""These also get the ablation's settings with the laws left in, so that nothing else differs."""


def jobs():
    """Each job's name, its data, and its arguments to ``train``."""
    for name in WORLDS:
        budget = {"steps": WORLD_STEPS} if name in SIMPLE + BRIEF else {"minutes": 5}
        yield f"{name}/seed0", name, budget | {"seed": 0}
    for name in SIMPLE:  # Their swaps fail, which tests the verdict.
        yield f"{name}/patch", name, {"steps": WORLD_STEPS, "preset": "few-sequences"}
    for name in SIMPLE:
        yield f"{name}/untrained", name, UNTRAINED
    for name in ("boba-1", "boba-2"):
        yield f"{name}/seed0", name, {"steps": PAPER_STEPS}
        yield f"{name}/untrained", name, UNTRAINED | {"preset": "scene"}
    for name in (*LOOSE, *LEARNT):
        for seed in range(name in LOOSE, 3):
            yield f"{name}/seed{seed}", name, {"minutes": 5, "seed": seed}
        yield f"{name}/untrained", name, UNTRAINED | {"preset": "learnt"}
        if name not in FOLLOWED:
            yield f"{name}/no-laws", name, NO_LAWS
        if name in PAIRED:
            yield f"{name}/with-laws", name, NO_LAWS | {"config": {}}
    for name, steps in NP_STEPS.items():
        yield f"{name}/np", name, {"steps": steps, "preset": name, "model": "np"}
    for variant, config in ABLATIONS.items():
        settings = {"preset": "whole-frames", "steps": PAPER_STEPS, "config": config}
        yield f"ablation/{variant}", "crpm-triangle", settings


def run(name, settings, folder, args):
    settings, started = {"preset": "auto", "progress_bar": False, **settings}, time.process_time()
    count, tested = None if name == "room" else PAPER_SEQUENCES, 100
    if name in LOOSE:
        count = 400
    elif name in WORLDS and name not in SIMPLE:  # They are slow to read.
        count, tested = 200 if name in BRIEF else None, 60
    if name == "coil20":
        model = clap_pyro.train(args.coil20, folder, hide=HELD_OUT_VIEWS, **settings)
    elif name == "sprites":
        model = clap_pyro.train(args.sprites / "train.npz", folder, **settings)
    else:
        data, validation = builtin(name, "train", count), builtin(name, "validation", tested)
        model = clap_pyro.train(data, folder, validation=validation, **settings)
    row = {
        "core_seconds": round(time.process_time() - started),
        "networks": model.config.model.networks,
        "laws": sorted(model.config.model.law_groups),
        "moving": model.config.model.concepts - len(model.config.model.still),
    }
    if name == "coil20":
        return row | evaluate_held_out(model, args.coil20, HELD_OUT_VIEWS, 8, repeats=2)
    if name == "sprites":
        return row | sprites.scores(model, args.sprites / "test.npz")
    test = builtin(name, "test", tested)
    if name in WORLDS:
        row |= score_world(model, name, test)
        if settings.get("steps") == 1:
            return row
        covered = test if name in SIMPLE else test[:24]
        scores = clap_pyro.evaluate(model, covered, [2], repeats=1, concepts=False)
        row |= {key: scores[key] for key in ("coverage_moving", "coverage_still")}
        if name not in SIMPLE:
            return row
        if settings.get("seed") == 0 and not WORLDS[name].set_aside:
            row["forms"] = law_scores.forms(model, WORLDS[name], row["factors"])
            row["surprises"] = law_scores.surprises(model, WORLDS[name])
        return row | {"verdict": judge(model, test).swaps_work}
    frames = 8 if name == "room" else None
    scores = clap_pyro.evaluate(
        model, test, [2], frames=frames, repeats=2, laws=False, concepts=name.startswith("crpm")
    )
    errors = {key: scores["targets"]["2"][key] for key in ("mean", "sampled", "mean_image")}
    return row | errors | {"factors": scores.get("factors", {})}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="job names, such as '*/seed0'")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--coil20", help="the COIL-20 folder; without it, its job is skipped")
    parser.add_argument("--sprites", type=Path, help="the same for Sprites' train.npz and test.npz")
    args = parser.parse_args()
    warnings.simplefilter("ignore", clap_pyro.ClapWarning)

    def recorded():
        return json.loads(args.results.read_text()) if args.results.exists() else {}

    for job, name, settings in jobs():
        wanted = any(fnmatch(job, pattern) for pattern in args.patterns)
        if wanted and job not in recorded() and getattr(args, name, True):
            with tempfile.TemporaryDirectory() as folder:
                row = run(name, settings, folder, args)
            with FileLock(Path(tempfile.gettempdir(), "clap-pyro-recipe.lock")):
                args.results.write_text(json.dumps(recorded() | {job: row}, indent=1) + "\n")
            print(job, {key: value for key, value in row.items() if key != "factors"}, flush=True)


if __name__ == "__main__":
    main()
