"""The training loop: SVI under a budget, with validation, checkpoints and a clean stop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.runtime import devices
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.training.monitor import Monitor
from clap_pyro.training.optimizer import JointAdam
from clap_pyro.training.task import Task
from clap_pyro.updates import training_step

logger = logging.getLogger(__name__)

_MOST_SKIPPED_STEPS = 20


def fit(task: Task, folder: RunFolder, *, progress_bar: bool = True) -> None:
    """Train until the budget is spent, from the folder's latest checkpoint if it has one.

    Hold ``folder.claimed(...)`` meanwhile. SIGINT and SIGTERM end the step and save; the first
    then raises KeyboardInterrupt, and the second SystemExit.
    """
    _Loop(task, folder).run(progress_bar)


def save_untrained(task: Task, folder: RunFolder) -> None:
    """A checkpoint from which :func:`fit` would take the first step."""
    note = {"step": 0, "seconds": 0.0}
    Checkpoint.of(note, network=task.network.state_dict()).write(folder.latest)


def try_out(task: Task) -> float:
    """Train as :func:`fit` does, but write nothing, and give the best validation error."""
    loop = _Loop(task, None)
    loop.run(progress_bar=False)
    return devices.on_leader(lambda: loop.best)


def make_svi(task: Task) -> tuple[SVI, JointAdam]:
    """The SVI whose ``step(batch)`` trains ``task``, in one process or many."""
    loss: nn.Module = _Loss(task)
    if devices.world_size() > 1:
        # DDP averages gradients only if the loss passes through its forward.
        loss = nn.parallel.DistributedDataParallel(loss, find_unused_parameters=True)
    optimizer = JointAdam(task.network, task.parameter_groups(), task.settings.clip_norm)

    def loss_and_grads(model: Any, guide: Any, batch: Any) -> Tensor:
        with training_step():
            value = loss(batch)
            value.backward()
        return value.detach()

    model, guide = (getattr(task.network, name, None) for name in ("model", "guide"))
    svi = SVI(model, guide, optimizer, lambda _, __, batch: loss(batch), loss_and_grads)
    return svi, optimizer


class _Loss(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.network = task, task.network

    def forward(self, batch: Any) -> Tensor:
        return self.task.loss(batch)


class _Loop:
    def __init__(self, task: Task, folder: RunFolder | None) -> None:
        self.task, self.folder, self.settings = task, folder, task.settings
        if not (self.settings.steps or self.settings.minutes):
            raise InputError("Training needs a budget: give --steps or --minutes.")
        self.device = next(task.network.parameters()).device
        self.leads = devices.rank() == 0
        self.svi, self.optimizer = make_svi(task)
        self.step, self.seconds, self.best = 0, 0.0, math.inf
        # Schedules read only figures that all ranks agreed on, or their weights would drift apart.
        self.validation_seconds = self.own_validation_seconds = 0.0
        # A plug-in may hold infinities on purpose, as GPyTorch's bounds do.
        self.finite = self._finite_tensors()
        if folder:
            self._restore(folder)

    def run(self, progress_bar: bool) -> None:
        settings = self.settings
        if self.step and self._progress() >= 1 and self.best < math.inf:
            logger.info("This run has already spent its budget. Give a larger one to go on.")
            return
        with ExitStack() as stack:
            stack.enter_context(pyro.get_param_store().scope())
            stack.enter_context(pyro.validation_enabled(False))
            stack.enter_context(devices.private_randomness(self.device, settings.seed))
            caught = stack.enter_context(_caught_signals())
            monitor = None
            if self.leads:
                monitor = Monitor(
                    self.folder, self.step, self._progress(), settings.tensorboard, progress_bar
                )
                stack.enter_context(closing(monitor))
            stop = self._train(monitor, caught)
        if stop:
            if self.folder:
                logger.info("Saved at step %d. Pass --resume to go on.", self.step)
            else:
                logger.info("Stopped in the race of networks, before there was anything to save.")
            raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
        if devices.world_size() > 1:  # BatchNorm's running statistics are each rank's own.
            for buffer in self.task.network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def _train(self, monitor: Monitor | None, caught: list[int]) -> int:
        started, saved = time.monotonic() - self.seconds, self.seconds
        stage, validated = self._stage(), self.seconds
        while True:
            loss = self._take_step()
            self.seconds, stop, self.validation_seconds = devices.largest(
                [time.monotonic() - started, max(caught, default=0), self.own_validation_seconds],
                self.device,
            )
            finished = self._progress() >= 1
            if monitor:
                terms: dict[str, Tensor | float] = {"loss": loss, **self.task.terms()}
                monitor.record(self.step, self.seconds, self._progress(), terms)
                # Against the clock, a slow validation may take a fifth of the time at most.
                affordable = self.seconds - validated >= 5 * self.validation_seconds
                due = self._stage() > stage and (affordable or bool(self.settings.steps))
                validates = finished or due
                if validates:
                    stage, validated = self._stage(), self.seconds
                    self._validate(monitor)
                if validates or stop or self.seconds - saved >= self.settings.checkpoint_seconds:
                    self._save_latest(finished)
                    saved = self.seconds
            if finished or stop:
                return int(stop)

    def _take_step(self) -> float:
        rng = np.random.default_rng([self.settings.seed, devices.rank(), self.step])
        devices.seed_torch(self.device, int(rng.integers(2**63)))
        progress = min(self._progress(ahead=0.5), 1 - 1e-9)
        if not self.task.network.training:
            self.task.network.train()
        self.optimizer.set_learning_rate(self.task.learning_rate(progress))
        loss = self.svi.step(self.task.draw(rng, progress))
        self.step += 1
        if self.optimizer.skipped_in_a_row >= _MOST_SKIPPED_STEPS:
            raise self._diverged()
        return loss

    def _progress(self, ahead: float = 0.0) -> float:
        if self.settings.steps:
            return (self.step + ahead) / self.settings.steps
        budget = 60 * (self.settings.minutes or 0)
        return self.seconds / max(budget - self.validation_seconds, budget / 2)

    def _stage(self) -> int:
        """Validation happens whenever this grows."""
        steps, count = self.settings.steps, self.settings.validations
        if steps:
            return self.step * max(min(count, steps // 50), 1) // steps
        return int(self._progress() * min(count, 60 * (self.settings.minutes or 0) // 5 or 1))

    def _validate(self, monitor: Monitor) -> None:
        started = time.monotonic()
        self._check_weights()
        self.task.network.eval()
        with torch.no_grad():
            figures = self.task.validate()
        monitor.write(self.step, self.seconds, figures)
        if figures["validation"] < self.best:
            self.best = figures["validation"]
            if self.folder:
                note = {"step": self.step, **figures}
                Checkpoint.of(note, network=self.task.network.state_dict()).write(self.folder.best)
        self.own_validation_seconds = time.monotonic() - started

    def _save_latest(self, finished: bool) -> None:
        self._check_weights()
        if not self.folder:
            return
        if finished and self.settings.minutes:
            self.seconds = max(self.seconds, 60 * self.settings.minutes)
        Checkpoint.of(
            {"step": self.step, "seconds": self.seconds},
            network=self.task.network.state_dict(),
            optimizer=self.optimizer.tensors(),
        ).write(self.folder.latest)

    def _restore(self, folder: RunFolder) -> None:
        def read() -> tuple[Checkpoint | None, float]:
            latest, best = folder.latest, folder.best
            return (
                Checkpoint.read(latest) if latest.exists() else None,
                Checkpoint.read(best).note["validation"] if best.exists() else math.inf,
            )

        # Other machines may not see the folder, so the leader reads for all.
        checkpoint, self.best = devices.on_leader(read)
        if checkpoint:
            checkpoint.restore(self.task.network)
            self.optimizer.restore(checkpoint.section("optimizer"))
            self.step, self.seconds = checkpoint.note["step"], checkpoint.note["seconds"]

    def _finite_tensors(self) -> set[str]:
        state = self.task.network.state_dict()
        return {name for name, tensor in state.items() if tensor.isfinite().all()}

    def _check_weights(self) -> None:
        if self.optimizer.skipped_in_a_row >= self.step or self.finite - self._finite_tensors():
            raise self._diverged()

    def _diverged(self) -> InputError:
        kept = f" Checkpoints in {self.folder.path} are from before that." if self.folder else ""
        return InputError(
            f"The loss is no longer finite at step {self.step}, so training stopped.{kept} Lower "
            "training.learning_rate, or check your law's code."
        )


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
