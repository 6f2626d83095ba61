"""``clap-pyro train``."""

import argparse

from clap_pyro.cli.arguments import DATA_HELP, at_least, listed
from clap_pyro.cli.data_options import add_data_options, read_options


def add_parser(commands: argparse._SubParsersAction) -> None:
    summary = "train a model into a run folder"
    parser = commands.add_parser("train", help=summary, description=summary)
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", metavar="RUN", help="the run folder (default: a new one under runs/)")
    add("--preset", metavar="P", help="default: DATA's name, or one that suits its shape")
    add("--config", metavar="FILE.toml", help="changes to the preset")
    add("--law", metavar="L", help="np, cnp, anp, gp or package.module:Class; or one per concept")
    add("--model", choices=("clap", "np", "gqn"), help="CLAP (the default) or a baseline")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--steps", metavar="N", type=at_least(1), help="from the run's start")
    budget.add_argument("--minutes", metavar="M", type=float, help="validation included")
    add("--hide", metavar="5,6", type=listed(int), help="frame indices to keep out of training")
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
        torch.set_num_threads(args.threads)
    names = "preset config law model steps minutes hide period validation seed device resume"
    settings = {
        name: getattr(args, name) for name in f"{names} tensorboard bfloat16 compile".split()
    }
    print(train(args.data, args.out, read_options=read_options(args), **settings).path)
