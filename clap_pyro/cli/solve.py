"""``clap-pyro solve``."""

import argparse
import json

from clap_pyro.cli.arguments import load_model, model_command
from clap_pyro.cli.data_options import read_options
from clap_pyro.files import check_output


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "solve", "answer Raven's matrices, and explain the rules")
    parser.add_argument("--out", metavar="FILE", help="a report (.html), a .png or an .npz")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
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
