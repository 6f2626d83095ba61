"""``clap-pyro discover``."""

import argparse
import json
import logging

from clap_pyro.cli.arguments import at_least
from clap_pyro.cli.data_options import add_data_options, read_options

_PASSED_ON = (
    "minutes",
    "steps",
    "seed",
    "device",
    "resume",
    "scale",
    "follow",
    "region",
    "things",
    "law",
)


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "infer the laws in clips, or in a table of tracks"
    parser = commands.add_parser("discover", help=summary, description=summary)
    add = parser.add_argument
    add(
        "data",
        metavar="VIDEO",
        nargs="+",
        help="a video, a GIF or a TIFF stack; or a .csv of tracks",
    )
    add("--out", metavar="RUN", help="the run folder (default: a new one under runs/)")
    add("--scale", metavar="168px=1m", help="give lengths in that unit, with y pointing up")
    add(
        "--follow",
        metavar="X,Y[,SECONDS]",
        type=numbers,
        action="append",
        default=[],
        help="a point on a thing to follow; it may repeat",
    )
    add("--region", metavar="X,Y,W,H", type=numbers, help="the part of the picture to read")
    add("--things", metavar="N", type=at_least(1), help="how many things there are")
    add("--law", metavar="L", help="a form to impose, such as parabola or circle, or module:Class")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes", metavar="M", type=float, help="of training, for better drawn frames"
    )
    budget.add_argument("--steps", metavar="N", type=at_least(1))
    add("--seed", metavar="N", type=at_least(0), default=0)
    add("--device", metavar="D", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--resume", action="store_true", help="continue the run in --out, if there is one")
    add("--json", action="store_true", help="print one JSON object")
    add_data_options(parser)
    parser.set_defaults(run=_run)


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _run(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import discover

    settings = {name: getattr(args, name) for name in _PASSED_ON}
    found = discover(args.data, args.out, read_options=read_options(args), **settings)
    print(json.dumps(found.laws) if args.json else found)
    logging.getLogger(__name__).info("Each ± is a 90%% interval. The page is %s", found.report)
