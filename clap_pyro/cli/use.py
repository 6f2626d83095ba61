"""``clap-pyro predict``, ``sample``, ``encode``, ``edit`` and ``report``: a model, and a file."""

import argparse
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from clap_pyro.cli.arguments import (
    add_model,
    at_least,
    listed,
    listed_or_range,
    load_model,
    load_sequences,
    model_command,
)
from clap_pyro.errors import InputError, warn
from clap_pyro.files import check_output

if TYPE_CHECKING:
    from clap_pyro.data import Sequences
    from clap_pyro.runtime.trained import TrainedModel

logger = logging.getLogger(__name__)

_FRAME_FILES = (".npz", ".png", ".gif")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "predict", "fill in the frames that are not observed")
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, .png or .gif")
    parser.add_argument("--hide", metavar="3,4", type=listed(int), default=[], help="more frames")
    parser.add_argument(
        "--at",
        metavar="3.5,4|START:STOP:STEP",
        type=listed_or_range,
        action="append",
        help="draw frames at these inputs instead, short of STOP; with several inputs a frame, "
        "give one --at for each frame",
    )
    parser.add_argument("--samples", metavar="K", type=at_least(1), help="draws, not the mean")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.set_defaults(run=_predict)

    summary = "draw new sequences from the prior"
    parser = commands.add_parser("sample", help=summary, description=summary)
    add_model(parser)
    parser.add_argument("--count", metavar="S", type=at_least(1), default=4)
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, .png or .gif")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0)
    parser.set_defaults(run=_sample)

    parser = model_command(commands, "encode", "write each frame's concepts")
    parser.add_argument("--out", metavar="FILE", required=True, help=".npz, or .csv for tracks")
    parser.set_defaults(run=_encode)

    parser = model_command(commands, "edit", "redraw sequences with laws taken from others")
    parser.add_argument("--donor", metavar="DATA2", action="append", required=True)
    parser.add_argument(
        "--concepts",
        metavar="0,2|still|moving|NAMES",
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

    check_output(args.out, _FRAME_FILES)
    model = load_model(args)
    data = load_sequences(args, args.data, model)
    at = args.at and _points(args.at, len(model.domain.scaling.low))
    save_prediction(model, data, args.out, args.hide, samples=args.samples, seed=args.seed, at=at)
    print(args.out)


def _sample(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_sample

    check_output(args.out, _FRAME_FILES)
    save_sample(load_model(args), args.count, args.out, seed=args.seed)
    print(args.out)


def _points(flags: list[list[float]], size: int) -> list[list[float]]:
    if size == 1:
        return [[value] for values in flags for value in values]
    if any(len(values) != size for values in flags):
        raise InputError(
            f"--at: each of this model's frames has {size} inputs. Give one --at for each frame, "
            f"with {size} numbers."
        )
    return flags


def _encode(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_encoding

    check_output(args.out, (".npz", ".csv"))
    model = load_model(args)
    save_encoding(model, load_sequences(args, args.data, model), args.out)
    if Path(args.out).resolve() == Path(os.path.splitext(args.data)[0] + ".csv").resolve():
        warn(f"{args.out} will now be read as the table of {args.data}'s inputs. Rename it.")
    print(args.out)


def _edit(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import save_edit

    if len(args.donor) != len(args.concepts):
        raise InputError("--donor and --concepts come in pairs. Give one --concepts for each.")
    check_output(args.out, _FRAME_FILES)
    model = load_model(args)
    data = load_sequences(args, args.data, model)
    donors = [_donor(args, source, model) for source in args.donor]
    save_edit(model, data, list(zip(donors, args.concepts, strict=True)), args.out)
    print(args.out)


def _donor(args: argparse.Namespace, source: str, model: "TrainedModel") -> "Sequences":
    """``--csv`` is DATA's table. It serves a donor only if nothing else gives its inputs."""
    if not args.csv or os.path.realpath(source) == os.path.realpath(args.data):
        return load_sequences(args, source, model)
    own = {name: None if name.startswith("csv") else value for name, value in vars(args).items()}
    donor = load_sequences(argparse.Namespace(**own), source, model)
    try:
        model.domain.inputs_for(donor)
    except InputError:
        logger.info("The donor %s has no inputs of its own, so --csv serves it too.", source)
        return load_sequences(args, source, model)
    return donor


def _report(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import write_report

    check_output(args.out, (".html", ".htm"))
    model = load_model(args)
    data = load_sequences(args, args.data, model) if args.data else None
    print(write_report(model, args.out, data, seed=args.seed))
