"""``clap-pyro solve`` and ``study``: Raven's matrices, and the study of abstract reasoning."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from clap_pyro.cli.arguments import load_model, model_command
from clap_pyro.cli.data_options import read_options
from clap_pyro.errors import InputError
from clap_pyro.files import check_output

if TYPE_CHECKING:
    from clap_pyro.reasoning import StudyConfig


def add_parser(commands: argparse._SubParsersAction) -> None:
    _add_solve(commands)
    _add_study(commands)


def _add_solve(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "solve", "answer Raven's matrices, and explain the rules")
    parser.add_argument("--out", metavar="FILE", help="a report (.html), a .png or an .npz")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_solve)


def _solve(args: argparse.Namespace) -> None:
    from clap_pyro.reasoning.solutions_page import SOLUTION_FILES, save_solutions
    from clap_pyro.reasoning.solving import solve

    if args.out:
        check_output(args.out, SOLUTION_FILES, [args.data])
    solutions = solve(load_model(args), args.data, read_options=read_options(args))
    if args.out:
        save_solutions(solutions, args.out)
    if args.json:
        print(json.dumps(solutions.summary()))
        return
    puzzles, foreign = solutions.puzzles, set(solutions.foreign)
    for puzzle, choice in enumerate(solutions.choices):
        laws = ", ".join(
            f"{law['name']}: {law['rule']} ({law['probability']:.2f})"
            for law in solutions.explanation(puzzle)
        )
        wrong = puzzles.target is not None and puzzles.target[puzzle] != choice
        name = puzzles.names[puzzle] if puzzles.names else f"puzzle {puzzle}"
        laws = "a guess: the model is not for this puzzle" if puzzle in foreign else laws
        print(f"{name}  chose {choice}{' (wrong)' * bool(wrong)}  {laws}")
    if solutions.accuracy is not None:
        print(f"Accuracy: {solutions.accuracy:.1%} of {len(puzzles)} puzzles; chance is 12.5%.")
    own = [puzzle for puzzle in range(len(puzzles)) if puzzle not in foreign]
    if foreign and own and puzzles.target is not None:
        share = (solutions.choices == puzzles.target)[own].mean()
        print(f"Of the {len(own)} that the model is for: {share:.1%}.")


def _add_study(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "study",
        help="ask whether disentangled codes help abstract reasoning",
        description="Train encoders, score their disentanglement, train relation networks on "
        "their codes, and write the tables and a page. Repeat the command to resume it.",
    )
    add = parser.add_argument
    add("--out", metavar="FOLDER", help="where the study and its results go")
    add(
        "--preset",
        choices=["smoke", "laptop", "paper"],
        default="laptop",
        help="about two minutes, about half an hour (default), or the published scale",
    )
    add("--config", metavar="FILE.toml", help="changes to the preset")
    add(
        "--grids",
        nargs="+",
        metavar="GRID",
        help="rendered-sprites, rendered-room, or the official dSprites or 3dshapes file",
    )
    add(
        "--answers",
        choices=["easy", "hard", "balanced", "decoy"],
        help="the wrong answers (default: hard)",
    )
    add("--seed", type=int, metavar="N")
    add("--jobs", type=int, metavar="N", help="cells at once (default: one a core; 2 on a card)")
    add(
        "--dask",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="run on this Dask scheduler or, with no address, on a new local cluster",
    )
    add("--device", default="cpu", help="cpu (default), cuda, cuda:N or auto")
    add("--dry-run", action="store_true", help="print the study's size and settings as JSON")
    add("--json", action="store_true", help="print the correlations as one JSON object")
    parser.set_defaults(run=_study)


def _study(args: argparse.Namespace) -> None:
    if args.out is None and not args.dry_run:
        raise InputError("The study needs a folder. Name one with --out.")

    from clap_pyro.reasoning import describe_study, run_study

    config = _study_config(args)
    if args.dry_run:
        print(json.dumps(describe_study(config), indent=2))
        return
    results = run_study(config, args.out, jobs=args.jobs, dask=args.dask, device=args.device)
    files = {"page": str(results.page), "results": str(results.folder / "results.csv")}
    if args.json:
        # NaN, the only value unequal to itself, is not JSON.
        tables = {
            name: [
                {k: v if v == v else None for k, v in row.items()} for row in getattr(results, name)
            ]
            for name in ("correlations", "rule_correlations")
        }
        print(json.dumps({**files, **tables}))
    else:
        print("\n".join(files.values()))


def _study_config(args: argparse.Namespace) -> "StudyConfig":
    from clap_pyro.reasoning import StudyConfig
    from clap_pyro.runtime.config import read_toml

    config = StudyConfig.preset(args.preset)
    if args.config is not None:
        config = config.updated(read_toml(args.config), args.config)
    flags: dict[str, Any] = {"grids": args.grids, "seed": args.seed}
    flags["reasoning"] = args.answers and {"answers": args.answers}
    return config.updated({k: v for k, v in flags.items() if v is not None}, "The arguments")
