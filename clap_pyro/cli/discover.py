"""``clap-pyro discover``."""

import argparse
import json

from clap_pyro.cli.arguments import at_least
from clap_pyro.cli.data_options import add_data_options, read_options


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "infer the laws in one clip, or in a table of tracks"
    parser = commands.add_parser("discover", help=summary, description=summary)
    add = parser.add_argument
    add(
        "data",
        metavar="VIDEO",
        help="a video, a GIF or a TIFF stack; or a .csv of tracks",
    )
    add("--out", metavar="RUN", help="the run folder (default: a new one under runs/)")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", metavar="M", type=float, help="of training")
    budget.add_argument("--steps", metavar="N", type=at_least(1))
    add("--seed", metavar="N", type=at_least(0), default=0)
    add("--device", metavar="D", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--resume", action="store_true", help="continue the run in --out, if there is one")
    add("--json", action="store_true", help="print one JSON object")
    add_data_options(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import describe_laws, discover

    settings = {
        name: getattr(args, name) for name in ("minutes", "steps", "seed", "device", "resume")
    }
    found = discover(args.data, args.out, read_options=read_options(args), **settings)
    print(json.dumps(found.laws) if args.json else "\n".join(describe_laws(found.laws)))
