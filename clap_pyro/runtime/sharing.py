"""A small copy of a run, to share: the best weights at half precision, and a thinned log."""

from collections.abc import Mapping
from typing import Any

from clap_pyro.files import PathLike, new_files, write_atomically
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import NOTES_FILE

_LARGE_TENSOR = 16_384
_LOG_ROWS = 150


def export(run: PathLike, out: PathLike, notes: Mapping[str, Any] | None = None) -> None:
    """Write a folder that loads like ``run`` but cannot resume it. ``notes`` join its run.json."""
    source, target = RunFolder(run), RunFolder(out)
    description, best, rows = source.description(), source.checkpoint(), source.log()
    # Small tensors cost little, and hold the numbers that are sensitive to rounding.
    tensors = {
        name: tensor.half()
        if tensor.is_floating_point() and tensor.numel() >= _LARGE_TENSOR
        else tensor
        for name, tensor in best.tensors.items()
        if name.startswith("network/")
    }
    stride = -(-len(rows) // _LOG_ROWS)
    with target.claimed(resume=False), new_files(target.path):
        Checkpoint(tensors, best.note).write(target.best)
        target.rewrite_log([r for i, r in enumerate(rows) if i % stride == 0 or "validation" in r])
        if (names := source.path / NOTES_FILE).is_file():
            write_atomically(target.path / NOTES_FILE, names.read_bytes())
        target.describe({**description, **(notes or {})})
