"""Argument types, and the arguments that every command on a trained model shares."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from clap_pyro.cli.data_options import add_data_options, read_options
from clap_pyro.cli.values import Listed, Names
from clap_pyro.data import BUILTIN_NAMES
from clap_pyro.data.pixels import MAX_FRAMES
from clap_pyro.errors import warn
from clap_pyro.files import protect

if TYPE_CHECKING:
    from clap_pyro.data import Sequences
    from clap_pyro.training import TrainedModel

T = TypeVar("T")
DATA_HELP = "a built-in name, such as boba-1, or a file or folder"


def listed(kind: Callable[[str], T]) -> Callable[[str], list[T]]:
    """Values with commas between them. ``--hide 1 --hide 2`` means ``--hide 1,2``."""

    def parse(text: str) -> list[T]:
        try:
            return Listed(kind(part) for part in text.split(","))
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a list of numbers. Separate them with commas, as in 3,4"
            ) from None

    return parse


def listed_or_range(text: str) -> list[float]:
    """``3.5,4``, or ``START:STOP:STEP``, which stops short of STOP, as in Python."""
    try:
        numbers = [float(part) for part in text.split(":" if ":" in text else ",")]
        if not all(map(math.isfinite, numbers)):
            raise ValueError
        if ":" not in text:
            return numbers
        start, stop, step = numbers
        # Rounding keeps the last bit of a quotient from adding an input.
        count = math.ceil(round((stop - start) / step - 4 * math.ulp(stop) / abs(step), 9))
    except (ValueError, ArithmeticError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither finite numbers, as in 3.5,4, nor START:STOP:STEP, as in 0:4:0.1"
        ) from None
    if not 1 <= count <= MAX_FRAMES:
        raise argparse.ArgumentTypeError(
            f"{text!r} gives {max(count, 0):.6g} inputs, and the limits are 1 and {MAX_FRAMES:,}"
        )
    return [start + step * index for index in range(count)]


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 2**63):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def model_command(
    commands: argparse._SubParsersAction, name: str, summary: str, needs_data: bool = True
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    add_model(parser)
    parser.add_argument("data", metavar="DATA", nargs=None if needs_data else "?", help=DATA_HELP)
    add_data_options(parser)
    return parser


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, or a bundled model's name")
    parser.add_argument(
        "--law", metavar="L", type=Names, default="", help="an outside law to allow"
    )
    add_allow(parser, "--networks", "--encoder", "--decoder", "--likelihood")
    parser.add_argument("--device", metavar="D", default="auto", help="auto, cpu, cuda or cuda:N")


def add_allow(parser: argparse.ArgumentParser, *aliases: str) -> None:
    add, purpose = parser.add_argument, "outside code that the run may import"
    add("--allow", *aliases, metavar="MODULE:CLASS", action="append", default=[], help=purpose)
    add("--allow-import", action="store_true", help="allow any outside code that the run names")


def load_model(args: argparse.Namespace) -> "TrainedModel":
    from clap_pyro.training import load

    allowed = args.allow_import or args.allow
    model = load(args.model, allow=allowed, laws=args.law, device=args.device)
    for name in args.law.split(","):
        if name and ":" not in name and name not in model.config.model.concept_laws:
            warn(
                f"--law {name} has no effect: here it only allows outside code. To change the "
                f"laws, run train DATA --from {args.model} --freeze networks --law {name}."
            )
    return model


def load_sequences(args: argparse.Namespace, source: str, model: "TrainedModel") -> "Sequences":
    return model.prepare(source, read_options=read_options(args))


def protect_inputs(args: argparse.Namespace) -> None:
    """Refuse an ``--out`` that is a file which any other argument names. Runs for every command."""
    out = getattr(args, "out", None)
    if not out or not os.path.exists(os.path.realpath(out)):
        return
    from clap_pyro.runtime.folder import RunFolder

    for name, value in vars(args).items():
        for text in value if isinstance(value, list) else [value]:
            if name == "out" or not (text and isinstance(text, str)) or text in BUILTIN_NAMES:
                continue
            is_run = name not in ("data", "donor") and os.path.isfile(Path(text, "run.json"))
            protect(RunFolder(text).files if is_run else [text], out)
