"""State that training tunes without gradients, such as a law's priors.

A model only queues such updates, and they run when a training step ends. So scoring a model, in
either mode, leaves it as it was.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor

__all__ = ["training_step"]

_queue: ContextVar[list[Callable[[], object]] | None] = ContextVar("updates", default=None)


@contextmanager
def training_step() -> Iterator[None]:
    """Tune the laws' priors on the episodes that are scored inside, when the block ends.

    ``SVI.step`` does this by itself under :class:`~clap_pyro.ClapELBO`. Under another ELBO, or in
    a loop of your own, put the block round the loss and its backward pass.
    """
    updates: list[Callable[[], object]] = []
    token = _queue.set(updates)
    try:
        yield
    finally:
        _queue.reset(token)
    with torch.no_grad():
        for update in updates:
            update()


def after_step(update: Callable[[], object]) -> None:
    """Queue an update for the end of this training step. Outside one, drop it."""
    if (updates := _queue.get()) is not None:
        updates.append(update)


def in_training_step() -> bool:
    return _queue.get() is not None


@cache
def note_missing_step() -> None:
    """Say it once."""
    logging.getLogger(__name__).warning(
        "These laws tune their priors only in a training step. To train them under this ELBO, put "
        "`with clap_pyro.training_step():` round each step."
    )


def after_gradient(value: Tensor, update: Callable[[], object]) -> None:
    """As :func:`after_step`, but outside a step, run the update if a gradient reaches ``value``.

    A network's running statistics must follow its weights under any ELBO and in any loop.
    """

    @torch.no_grad()
    def hook(gradient: Tensor) -> None:
        update()

    if in_training_step():
        after_step(update)
    elif value.requires_grad:
        value.register_hook(hook)
