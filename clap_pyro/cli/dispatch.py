"""Dispatch to a command, and turn what goes wrong into a message and a status."""

import argparse
import io
import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from clap_pyro.cli import data, discover, evaluate, laws, name, reasoning, train, use
from clap_pyro.cli.arguments import protect_inputs
from clap_pyro.cli.values import Parser
from clap_pyro.errors import ClapWarning, InputError

_COMMANDS = (data, train, discover, use, laws, name, evaluate, reasoning)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 2 for a user's mistake, or 130 after Ctrl-C."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not be UTF-8.
    try:
        with _messages_on_stderr(), _tidy_termination():
            protect_inputs(args)
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as head does. This keeps the flush at exit from failing again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if not (isinstance(error, InputError | OSError) or _is_out_of_memory(error)):
            raise
        print(f"clap-pyro: error: {_explained(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _is_out_of_memory(error: Exception) -> bool:
    """torch and OpenCV say so only in words."""
    words = "allocate memory|(out of|not enough|insufficient) memory|bad_alloc"
    is_said = not isinstance(error, InputError) and re.search(words, str(error), re.IGNORECASE)
    return isinstance(error, MemoryError) or bool(is_said)


def _explained(error: Exception) -> str:
    if _is_out_of_memory(error):
        asked = re.search(r"allocate ([\d.]+ \w+)", str(error))
        return (
            f"Out of memory{f', in asking for {asked[1]}' if asked else ''}. Give fewer or smaller "
            "frames at a time, or in training a smaller training.batch_size."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error)


@contextmanager
def _tidy_termination() -> Iterator[None]:
    """Make SIGTERM unwind the stack, so that a half-written file is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="clap-pyro", description="Learn the laws in image sequences.")
    parser.add_argument("--version", action="version", version=version("clap_pyro"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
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
