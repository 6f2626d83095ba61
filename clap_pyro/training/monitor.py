"""What a training shows of itself: the progress bar, the log file and TensorBoard."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from tqdm import tqdm

from clap_pyro.errors import InputError
from clap_pyro.runtime.folder import RunFolder

_STEPS_A_ROW = 50


class Monitor:
    def __init__(
        self, folder: RunFolder | None, step: int, progress: float, tensorboard: bool, show: bool
    ) -> None:
        self.folder = folder
        self.board = _board(folder, step) if folder and tensorboard else None
        if folder:  # Rows after the checkpoint describe steps that are about to be taken again.
            folder.rewrite_log([row for row in folder.log() if row["step"] <= step])
        self.values: dict[str, list[Any]] = defaultdict(list)
        self.shown: dict[str, str] = {}
        self.bar = tqdm(
            total=1000,
            initial=round(1000 * min(progress, 1)),
            disable=not show,
            mininterval=0.5 if sys.stderr.isatty() else 15,
            miniters=0,
            smoothing=0.05,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
        )

    def record(
        self, step: int, seconds: float, progress: float, terms: Mapping[str, Tensor | float]
    ) -> None:
        for name, value in terms.items():
            self.values[name].append(value)
        if step % _STEPS_A_ROW == 0:
            self.write(step, seconds, {})
        self.bar.update(round(1000 * min(progress, 1)) - self.bar.n)

    def write(self, step: int, seconds: float, figures: Mapping[str, float]) -> None:
        """Log these figures, with the mean of each term since the last row."""
        row = {name: float(sum(values)) / len(values) for name, values in self.values.items()}
        row = {name: value for name, value in {**row, **figures}.items() if abs(value) < 1e300}
        self.values.clear()
        if self.folder:
            self.folder.append_log({"step": step, "seconds": round(seconds, 2), **row})
        for name, value in row.items() if self.board else ():
            self.board.add_scalar(name, value, step)  # type: ignore[union-attr]
        self.shown["step"] = str(step)
        self.shown |= {name: f"{row[name]:.4g}" for name in ("loss", "validation") if name in row}
        self.bar.set_postfix(self.shown, refresh=False)

    def close(self) -> None:
        self.bar.close()
        if self.board:
            self.board.close()


def check_tensorboard() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError(
            '--tensorboard needs the tensorboard extra: in the clone, pip install ".[tensorboard]".'
        ) from error
    return SummaryWriter


def _board(folder: RunFolder, step: int) -> Any:
    return check_tensorboard()(str(folder.path / "tensorboard"), purge_step=step + 1)
