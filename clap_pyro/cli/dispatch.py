"""Dispatch to a command, and turn what goes wrong into a message and a status."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from clap_pyro.cli import data, evaluate, metrics, study, train, use
from clap_pyro.errors import ClapWarning, InputError

_COMMANDS = (data, train, use, evaluate, metrics, study)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 2 for a user's mistake, or 130 after Ctrl-C."""
    args = _parser().parse_args(argv)
    try:
        with _messages_on_stderr():
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as head does. This keeps the flush at exit from failing again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        print(f"clap-pyro: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    # Without abbreviations, a later flag can never change what an old command line means.
    strict: Any = partial(argparse.ArgumentParser, allow_abbrev=False)
    parser = strict(prog="clap-pyro", description="Learn the laws in image sequences.")
    parser.add_argument("--version", action="version", version=version("clap_pyro"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=strict)
    for command in _COMMANDS:
        command.add_parser(commands)
    return parser


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("clap_pyro"), logging.StreamHandler(sys.stderr)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("once", ClapWarning)
            warnings.showwarning = _show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"clap-pyro: warning: {message}", file=sys.stderr)
