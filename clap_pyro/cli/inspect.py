"""``clap-pyro inspect``."""

import argparse
import json

from clap_pyro.cli.arguments import DATA_HELP
from clap_pyro.cli.data_options import add_data_options, read_options
from clap_pyro.data import inspect_data


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "say what DATA reads as"
    parser = commands.add_parser("inspect", help=summary, description=summary)
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", metavar="FILE", help=".npz or .h5 for the clean sequence file, .png for a sheet")
    add("--json", action="store_true", help="print one JSON object")
    add_data_options(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    facts = inspect_data(args.data, args.out, read_options(args))
    if args.json:
        print(json.dumps(facts))
        return
    for key, value in facts.items():
        if key != "warnings" and value != []:
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            print(f"{key.replace('_', ' '):14}{text.encode(errors='replace').decode()}")
