"""``clap-pyro train``."""

import argparse
import inspect
import os

from clap_pyro.cli.arguments import DATA_HELP, add_allow, at_least, listed
from clap_pyro.cli.data_options import add_data_options, read_options
from clap_pyro.errors import InputError
from clap_pyro.registry import DECODERS, ENCODERS, LAWS, LIKELIHOODS, NETWORKS

_MOST_THREADS = 256


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "train a model into a run folder"
    parser = commands.add_parser("train", help=summary, description=summary)
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", metavar="RUN", help="the run folder (default: a new one under runs/)")
    add("--preset", metavar="P", help="default: DATA's name, or one that suits its shape")
    add("--config", metavar="FILE.toml", help="changes to the preset")
    add("--law", metavar="L", help=f"{LAWS.choices}; or one per concept, with commas")
    for kind in (NETWORKS, ENCODERS, DECODERS, LIKELIHOODS):
        add(f"--{kind.key}", metavar="NAME", help=kind.choices)
    add("--from", dest="start_from", metavar="MODEL", help="start from this run or bundled model")
    add("--freeze", choices=("networks",), help="with --from, train only the laws, in seconds")
    add_allow(parser)
    add("--model", choices=("clap", "np", "gqn"), help="CLAP (the default) or a baseline")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--steps", metavar="N", type=at_least(1), help="from the run's start")
    budget.add_argument("--minutes", metavar="M", type=float, help="validation included")
    add(
        "--hide",
        metavar="5,6",
        type=listed(int),
        help="frame indices to keep out of training",
    )
    add("--period", metavar="P", type=listed(float), help="each input's period, or 0 for none")
    add("--validation", metavar="DATA", help="default: a part of DATA")
    add("--seed", metavar="N", type=at_least(0))
    add("--device", metavar="D", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--threads", metavar="N", type=at_least(1), help="CPU threads (default: PyTorch's choice)")
    add("--resume", action="store_true", help="continue the run in --out, if there is one")
    add("--tensorboard", action="store_true", default=None, help="also log for TensorBoard")
    add("--bfloat16", action="store_true", default=None, help="run the image networks in bfloat16")
    add("--compile", action="store_true", default=None, help="torch.compile the image networks")
    add_data_options(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import torch

    from clap_pyro.training import train

    if args.threads:
        most = max(_MOST_THREADS, os.cpu_count() or 1)
        if args.threads > most:
            raise InputError(
                f"--threads {args.threads} is past the limit of {most}. Give at most the number "
                "of cores."
            )
        torch.set_num_threads(args.threads)
    args.allow, args.read_options = args.allow_import or args.allow, read_options(args)
    # Each flag bears the name of train's argument.
    names = inspect.signature(train).parameters
    print(train(**{name: value for name, value in vars(args).items() if name in names}).path)
