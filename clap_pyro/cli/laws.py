"""``clap-pyro laws`` and ``surprise``: what the laws are, and where they break."""

import argparse
import json

from clap_pyro.cli.arguments import at_least, load_model, load_sequences, model_command
from clap_pyro.files import check_output


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "laws", "read each concept's form and constants")
    parser.add_argument("--out", metavar="FILE.csv", help="write a row for each constant")
    parser.add_argument("--chart", metavar="FILE.png", help="draw the force between two things")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.set_defaults(run=_laws)

    parser = model_command(commands, "surprise", "score each frame, given the others")
    parser.add_argument("--out", metavar="FILE.npz", required=True)
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.set_defaults(run=_surprise)


def _laws(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import describe_laws, read_laws, save_force_chart, save_laws

    if args.out is not None:
        check_output(args.out, (".csv",))
    model = load_model(args)
    if args.chart is not None:
        save_force_chart(model, args.chart)
    table = read_laws(model, load_sequences(args, args.data, model), seed=args.seed)
    if args.out is not None:
        save_laws(table, args.out)
    print(json.dumps(table) if args.json else "\n".join(describe_laws(table)))


def _surprise(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_surprise

    check_output(args.out, (".npz",))
    model = load_model(args)
    save_surprise(model, load_sequences(args, args.data, model), args.out, seed=args.seed)
    print(args.out)
