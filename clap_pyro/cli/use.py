"""``clap-pyro predict``, ``encode``, ``edit`` and ``report``: a model, some data, a file."""

import argparse

from clap_pyro.cli.arguments import (
    at_least,
    check_out,
    listed,
    load_model,
    load_sequences,
    model_command,
)
from clap_pyro.errors import InputError

_FRAME_FILES = (".npz", ".png", ".gif")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "predict", "fill in the frames that are not observed")
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, .png or .gif")
    parser.add_argument("--hide", metavar="3,4", type=listed(int), default=[], help="more frames")
    parser.add_argument("--samples", metavar="K", type=at_least(1), help="draws, not the mean")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.set_defaults(run=_predict)

    parser = model_command(commands, "encode", "write each frame's concepts")
    parser.add_argument("--out", metavar="FILE.npz", required=True)
    parser.set_defaults(run=_encode)

    parser = model_command(commands, "edit", "redraw sequences with laws taken from others")
    parser.add_argument("--donor", metavar="DATA2", action="append", required=True)
    parser.add_argument(
        "--concepts",
        metavar="0,2",
        type=listed(int),
        action="append",
        required=True,
        help="the laws that the donor gives; repeat both flags to compose",
    )
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, .png or .gif")
    parser.set_defaults(run=_edit)

    parser = model_command(commands, "report", "write one HTML page on a model", needs_data=False)
    parser.add_argument("--out", metavar="FILE.html", required=True)
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.set_defaults(run=_report)


def _predict(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_prediction

    check_out(args.out, _FRAME_FILES, args.data)
    model = load_model(args)
    data = load_sequences(args, args.data, model)
    save_prediction(model, data, args.out, args.hide, samples=args.samples, seed=args.seed)
    print(args.out)


def _encode(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_encoding

    check_out(args.out, (".npz",), args.data)
    model = load_model(args)
    save_encoding(model, load_sequences(args, args.data, model), args.out)
    print(args.out)


def _edit(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_edit

    if len(args.donor) != len(args.concepts):
        raise InputError("--donor and --concepts come in pairs. Give one --concepts for each.")
    check_out(args.out, _FRAME_FILES, args.data, *args.donor)
    model = load_model(args)
    data, *donors = (load_sequences(args, source, model) for source in (args.data, *args.donor))
    save_edit(model, data, list(zip(donors, args.concepts, strict=True)), args.out)
    print(args.out)


def _report(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import write_report

    check_out(args.out, (".html", ".htm"))
    model = load_model(args)
    data = load_sequences(args, args.data, model) if args.data else None
    print(write_report(model, args.out, data, seed=args.seed))
