"""Choosing a device, and joining the other processes that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

from clap_pyro.errors import InputError, warn

T = TypeVar("T")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    automatic = name == "auto"
    if automatic:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown --device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if device.type == "cpu":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(
            f"--device {name}: PyTorch sees {torch.cuda.device_count()} CUDA device(s). "
            "Use --device cpu, or install a CUDA build of torch on a machine with a card."
        )
    device = torch.device("cuda", index)
    try:
        _try_kernels(device)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        problem = f"This build of torch cannot use the card {device} ({reason})."
        remedy = "For the card, install a build that supports it: see pytorch.org."
        if not automatic:
            raise InputError(f"{problem} Use --device cpu. {remedy}") from error
        warn(f"{problem} Using the CPU. {remedy}")
        return torch.device("cpu")
    return device


def _try_kernels(device: torch.device) -> None:
    """A card that torch has dropped counts as available until a kernel runs on it."""
    one = torch.ones(1, 1, 1, 1, device=device)
    torch.conv2d(one, one).item()


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the group that torchrun describes, unless there is none or it is already joined."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def world_size() -> int:
    return distributed.get_world_size() if _joined() else 1


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def on_leader(work: Callable[[], T]) -> T:
    """Do ``work`` on rank 0 alone. Every rank gets its result, or raises its InputError."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except InputError as error:
            outcome[1] = str(error)
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise InputError(outcome[1])
    return outcome[0]


def largest(values: list[float], device: torch.device) -> list[float]:
    """Each value's maximum over the ranks, so that all take the same decisions."""
    if world_size() == 1:
        return values
    tensor = torch.tensor(values, dtype=torch.float64, device=device)
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.tolist()


@contextmanager
def private_randomness(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch for a while, and leave the caller's random state as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_torch(device, seed)
        yield


def seed_torch(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
