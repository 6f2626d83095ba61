"""``clap-pyro data`` and ``inspect``: making sequences, and seeing how a file reads."""

import argparse
import json

from clap_pyro.cli.arguments import DATA_HELP, at_least
from clap_pyro.cli.data_options import add_data_options, read_options
from clap_pyro.data import BUILTIN_NAMES, generate, inspect_data
from clap_pyro.files import check_output


def add_parser(commands: argparse._SubParsersAction) -> None:
    _add_data(commands)
    _add_inspect(commands)


def _add_data(commands: argparse._SubParsersAction) -> None:
    summary = "write a sequence file from a built-in generator"
    parser = commands.add_parser("data", help=summary, description=summary)
    parser.add_argument("name", metavar="NAME", help=", ".join(BUILTIN_NAMES))
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, .h5 or .hdf5")
    parser.add_argument("--count", metavar="S", type=at_least(1), help="how many sequences")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.add_argument(
        "--uniform-directions", action="store_true", help="start the balls in any direction"
    )
    parser.set_defaults(run=_data)


def _data(args: argparse.Namespace) -> None:
    check_output(args.out, (".npz", ".h5", ".hdf5"))
    data = generate(args.name, args.count, args.seed, uniform_directions=args.uniform_directions)
    data.save(args.out)
    print(args.out)


def _add_inspect(commands: argparse._SubParsersAction) -> None:
    summary = "say what DATA reads as"
    parser = commands.add_parser("inspect", help=summary, description=summary)
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", metavar="FILE", help=".npz or .h5 for the clean sequence file, .png for a sheet")
    add("--json", action="store_true", help="print one JSON object")
    add_data_options(parser)
    parser.set_defaults(run=_inspect)


def _inspect(args: argparse.Namespace) -> None:
    facts = inspect_data(args.data, args.out, read_options(args))
    if args.json:
        print(json.dumps(facts))
        return
    for key, value in facts.items():
        if key != "warnings" and value != []:
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            print(f"{key.replace('_', ' '):14}{text.encode(errors='replace').decode()}")
