"""``clap-pyro data``."""

import argparse

from clap_pyro.cli.arguments import at_least
from clap_pyro.data import BUILTIN_NAMES, generate
from clap_pyro.files import check_output


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "write a sequence file from a built-in generator"
    parser = commands.add_parser("data", help=summary, description=summary)
    parser.add_argument("name", metavar="NAME", help=", ".join(BUILTIN_NAMES))
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, .h5 or .hdf5")
    parser.add_argument("--count", metavar="S", type=at_least(1), help="how many sequences")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.add_argument(
        "--uniform-directions", action="store_true", help="start the balls in any direction"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    check_output(args.out, (".npz", ".h5", ".hdf5"))
    data = generate(args.name, args.count, args.seed, uniform_directions=args.uniform_directions)
    data.save(args.out)
    print(args.out)
