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
from filelock import FileLock

import clap_pyro
from clap_pyro.analysis import evaluate_held_out, judge, score_world
from clap_pyro.data import builtin
from clap_pyro.data.generators.worlds import WORLDS

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "recipe.json"
HELD_OUT_VIEWS = [view for view in range(72) if view % 12 in (5, 6)]
WORLD_STEPS, PAPER_STEPS, PAPER_SEQUENCES = 300, 4000, 2000
SIMPLE = [name for name, world in WORLDS.items() if not world.things]
BRIEF = ["hard-crossing", "hard-specks", "hard-exposure", "hard-shadow"]
PAPER_SETS = {
    "boba-1": "scene",
    "boba-2": "scene",
    "crpm-triangle": "whole-frames",
    "crpm-double-triangle": "whole-frames",
    "crpm-circle": "scene",
    "crpm-double-circle": "scene",
    "room": "surfaces",
    "coil20": "views",
}
"""Each with the winner of its race, which an untrained model cannot run."""
UNTRAINED = {"steps": 1, "config": {"training": {"learning_rate": 1e-12}}}
NP_STEPS = {"room": 3600, "coil20": 6000}
"""As many as the NP takes in the time that the recipe needs, with its survey and race."""
ABLATIONS = {
    "whole": {},
    "tc": {"objective": {"beta_tc": [[0.1, 0], [0.3, 500]], "tc_width": 0.15}},
    "no-laws": {"objective": {"beta_target": 0.01, "beta_function": 0.01}},
}


def jobs():
    """Each job's name, its data, and its arguments to ``train``."""
    for name in WORLDS:
        budget = {"steps": WORLD_STEPS} if name in SIMPLE + BRIEF else {"minutes": 5}
        yield f"{name}/seed0", name, budget | {"seed": 0}
    for name in SIMPLE:  # Their swaps fail, which tests the verdict.
        yield f"{name}/patch", name, {"steps": WORLD_STEPS, "preset": "few-sequences"}
    for name in SIMPLE:
        yield f"{name}/untrained", name, UNTRAINED
    for name, winner in PAPER_SETS.items():
        yield f"{name}/seed0", name, {"steps": PAPER_STEPS}
        yield f"{name}/untrained", name, UNTRAINED | {"preset": winner}
    for name, steps in NP_STEPS.items():
        yield f"{name}/np", name, {"steps": steps, "preset": name, "model": "np"}
    for variant, config in ABLATIONS.items():
        settings = {"preset": "whole-frames", "steps": PAPER_STEPS, "config": config}
        yield f"ablation/{variant}", "crpm-triangle", settings


def run(name, settings, folder, coil20):
    settings, started = {"preset": "auto", "progress_bar": False, **settings}, time.process_time()
    count, tested = None if name == "room" else PAPER_SEQUENCES, 100
    if name in WORLDS and name not in SIMPLE:  # They are slow to read.
        count, tested = 200 if name in BRIEF else None, 60
    if name == "coil20":
        model = clap_pyro.train(coil20, folder, hide=HELD_OUT_VIEWS, **settings)
    else:
        data, validation = builtin(name, "train", count), builtin(name, "validation", tested)
        model = clap_pyro.train(data, folder, validation=validation, **settings)
    row = {
        "core_seconds": round(time.process_time() - started),
        "networks": model.config.model.networks,
        "laws": sorted(model.config.model.law_groups),
    }
    if name == "coil20":
        return row | evaluate_held_out(model, coil20, HELD_OUT_VIEWS, 8, repeats=2)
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
    args = parser.parse_args()
    warnings.simplefilter("ignore", clap_pyro.ClapWarning)

    def recorded():
        return json.loads(args.results.read_text()) if args.results.exists() else {}

    for job, name, settings in jobs():
        wanted = any(fnmatch(job, pattern) for pattern in args.patterns)
        if wanted and job not in recorded() and (name != "coil20" or args.coil20):
            with tempfile.TemporaryDirectory() as folder:
                row = run(name, settings, folder, args.coil20)
            with FileLock(Path(tempfile.gettempdir(), "clap-pyro-recipe.lock")):
                args.results.write_text(json.dumps(recorded() | {job: row}, indent=1) + "\n")
            print(job, {key: value for key, value in row.items() if key != "factors"}, flush=True)


if __name__ == "__main__":
    main()
