"""The checkpoint file: safetensors, with a JSON note that holds a version and a checksum."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.files import write_atomically
from clap_pyro.runtime.migrations import RUN_VERSION, check_version, migrated_tensors

_NOTE_KEY = "clap_pyro"


@dataclass(frozen=True)
class Checkpoint:
    """Tensors named ``section/name``, and a note on where training stood."""

    tensors: dict[str, Tensor]
    note: dict[str, Any]

    @classmethod
    def of(cls, note: Mapping[str, Any], **sections: Mapping[str, Tensor]) -> "Checkpoint":
        tensors = {
            f"{section}/{name}": tensor.detach().to(
                "cpu", copy=True, memory_format=torch.contiguous_format
            )
            for section, content in sections.items()
            for name, tensor in content.items()
        }
        return cls(tensors, dict(note))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        damaged = "Restore it from a copy, or delete it to fall back on the run's other checkpoint."
        try:
            # Read once: safe_open opens the path twice, and training may replace it in between.
            content = path.read_bytes()
            tensors = safetensors.torch.load(content)
            note = json.loads(_metadata(content).get(_NOTE_KEY, "{}"))
            check_version(note.get("format_version"), path)
        except (safetensors.SafetensorError, OSError, json.JSONDecodeError) as error:
            raise InputError(f"The checkpoint {path} is damaged: {error}. {damaged}") from error
        if note.get("checksum") != _checksum(tensors):
            raise InputError(f"The checkpoint {path} is damaged: wrong checksum. {damaged}")
        return cls(migrated_tensors(tensors, note["format_version"]), note)

    def write(self, path: Path) -> None:
        note = {**self.note, "format_version": RUN_VERSION, "checksum": _checksum(self.tensors)}
        write_atomically(path, safetensors.torch.save(self.tensors, {_NOTE_KEY: json.dumps(note)}))

    def section(self, section: str) -> dict[str, Tensor]:
        prefix = f"{section}/"
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def restore(self, network: nn.Module) -> None:
        try:
            network.load_state_dict(self.section("network"))
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise InputError(
                "The checkpoint's weights do not fit the model in run.json. Restore the files, or "
                f"the law's code, to what they were in training. {detail}"
            ) from error


def _metadata(content: bytes) -> dict[str, str]:
    """A safetensors file starts with its JSON header's length, in eight bytes."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return header.get("__metadata__") or {}


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
