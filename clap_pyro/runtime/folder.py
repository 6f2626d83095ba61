"""The run folder: a description, the best and latest checkpoints, and a log."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, check_folder, write_atomically
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.migrations import RUN_VERSION, check_version, migrated_description


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.description_file = self.path / "run.json"
        self.best = self.path / "best.safetensors"
        self.latest = self.path / "latest.safetensors"
        self.log_file = self.path / "log.jsonl"
        self.files = (self.description_file, self.best, self.latest, self.log_file)

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Hold the folder for one training. The lock dies with its process."""
        check_folder(self.path)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another training is using {self.path}. Wait for it, or choose another --out."
            ) from None
        try:
            if not resume and any(file.exists() for file in self.files):
                raise InputError(
                    f"{self.path} already holds a run. Pass --resume to continue it, or choose "
                    "another --out."
                )
            yield
        finally:
            lock.release()

    def has_checkpoint(self) -> bool:
        return self.best.exists() or self.latest.exists()

    def describe(self, description: Mapping[str, Any]) -> None:
        content = {"format_version": RUN_VERSION, **description}
        write_atomically(self.description_file, json.dumps(content, indent=2) + "\n")

    def description(self) -> dict[str, Any]:
        file = self.description_file
        try:
            content = json.loads(file.read_text(encoding="utf-8"))
        except OSError as error:
            raise InputError(
                f"{self.path} is not a run folder: run.json: {error.strerror}. Name the folder "
                "that train wrote."
            ) from error
        except ValueError as error:
            raise InputError(f"{file} is damaged: {error}. Restore it from a copy.") from error
        check_version(content.get("format_version") if isinstance(content, dict) else None, file)
        return migrated_description(content)

    def checkpoint(self, latest: bool = False) -> Checkpoint:
        """The best checkpoint, or the latest, whichever is asked for if both are there."""
        for file in (self.latest, self.best) if latest else (self.best, self.latest):
            if file.exists():
                return Checkpoint.read(file)
        raise InputError(f"{self.path} has no checkpoint yet. Train it with --resume.")

    def log(self) -> list[dict[str, float]]:
        """The log's rows, less any that a crash cut short."""
        rows = []
        lines = self.log_file.read_bytes().splitlines() if self.log_file.exists() else []
        for line in lines:
            try:
                row = json.loads(line)
            except ValueError:
                continue
            if isinstance(row, dict) and "step" in row:
                rows.append(row)
        return rows

    def rewrite_log(self, rows: list[dict[str, float]]) -> None:
        write_atomically(self.log_file, "".join(json.dumps(row) + "\n" for row in rows))

    def append_log(self, row: Mapping[str, float]) -> None:
        try:
            with self.log_file.open("a") as file:
                file.write(json.dumps(row) + "\n")
        except OSError as error:
            raise InputError(
                f"Cannot write {self.log_file}: {error.strerror}. Free some space, then pass "
                "--resume: the last checkpoint is intact."
            ) from error
