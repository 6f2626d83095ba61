"""Argument types, and the arguments that every command on a trained model shares."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from clap_pyro.cli.data_options import add_data_options, read_options
from clap_pyro.errors import InputError
from clap_pyro.files import check_output

if TYPE_CHECKING:
    from clap_pyro.data import Sequences
    from clap_pyro.training import TrainedModel

T = TypeVar("T")
DATA_HELP = "a built-in name, such as boba-1, or a file or folder"


def listed(kind: Callable[[str], T]) -> Callable[[str], list[T]]:
    def parse(text: str) -> list[T]:
        try:
            return [kind(part) for part in text.split(",")]
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a list of numbers. Separate them with commas, as in 3,4"
            ) from None

    return parse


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
    parser.add_argument("model", metavar="MODEL", help="a run folder, or a bundled model's name")
    parser.add_argument("data", metavar="DATA", nargs=None if needs_data else "?", help=DATA_HELP)
    parser.add_argument("--law", metavar="L", default="", help="an outside law to allow")
    add_allow(parser, "--networks", "--encoder", "--decoder", "--likelihood")
    parser.add_argument("--device", metavar="D", default="auto", help="auto, cpu, cuda or cuda:N")
    add_data_options(parser)
    return parser


def add_allow(parser: argparse.ArgumentParser, *aliases: str) -> None:
    add, purpose = parser.add_argument, "outside code that the run may import"
    add("--allow", *aliases, metavar="MODULE:CLASS", action="append", default=[], help=purpose)
    add("--allow-import", action="store_true", help="allow any outside code that the run names")


def load_model(args: argparse.Namespace) -> "TrainedModel":
    from clap_pyro.training import load

    return load(
        args.model, allow=args.allow_import or args.allow, laws=args.law, device=args.device
    )


def load_sequences(args: argparse.Namespace, source: str, model: "TrainedModel") -> "Sequences":
    return model.prepare(source, read_options=read_options(args))


def check_out(out: str, suffixes: tuple[str, ...], *sources: str | None) -> None:
    path = check_output(out, suffixes)
    if any(source and Path(source).resolve() == path.resolve() for source in sources):
        raise InputError(f"--out {out} would overwrite the input. Choose another name.")
