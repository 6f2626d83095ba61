"""Training and prediction speed and peak memory on boba-1, beside a plain PyTorch loop.

Each contender has a process of its own, and they take turns, so a slow spell hits all alike.
"""

import argparse
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

import numpy as np
import pyro
import torch
from plain_clap import PlainClap
from torch.utils.flop_counter import FlopCounterMode

import clap_pyro
from clap_pyro.data.episodes import choose
from clap_pyro.runtime.devices import choose_device
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.feed import Feed
from clap_pyro.training import preset
from clap_pyro.training.assembly import new_network
from clap_pyro.training.loop import make_svi
from clap_pyro.training.memory import reused_memory
from clap_pyro.training.sequence_task import SequenceTask

CONTENDERS = {
    "plain loop": None,
    "paper networks": "boba-1-paper",
    "patch networks": "few-sequences",
    "sprite networks": "boba-1",
}
TARGETS = 3
Work = Callable[[], object]
_work: dict[str, Work] = {}
_for_life = ExitStack()


def plain_work(data: clap_pyro.Sequences, batch: int, device: torch.device) -> dict[str, Work]:
    network = PlainClap().to(device)
    optimizer = torch.optim.Adam(network.parameters(), 3e-4)
    frames = torch.from_numpy(data.to_array()).permute(0, 1, 4, 2, 3).contiguous().to(device)
    times = torch.linspace(-1, 1, 12, device=device)

    def draw() -> tuple[torch.Tensor, torch.Tensor, int]:
        order = torch.randperm(12)
        y = frames[torch.randint(len(frames), (batch, 1)), order] / 255
        return times[order].expand(batch, -1).unsqueeze(-1), y, TARGETS

    def train() -> None:
        optimizer.zero_grad()
        network.train().loss(*draw()).backward()
        optimizer.step()

    return {"train": train, "predict": torch.no_grad()(lambda: network.eval().predict(*draw()))}


def our_work(name: str, data: clap_pyro.Sequences, batch: int, device: torch.device) -> dict:
    """The step that training takes, with the encoder and decoder learning."""
    episodes = {"targets": [TARGETS, TARGETS], "blur": 0}
    config = preset(name).updated({"episodes": episodes, "training": {"batch_size": batch}})
    feed = Feed(data, Domain.of(data, config), device)
    feed.keep_on_device()
    network = new_network(config, feed, data.observed)
    network.param_name = None
    task, rng = SequenceTask(network, config, feed, data.observed), np.random.default_rng(0)
    svi, _ = make_svi(task)
    _for_life.enter_context(pyro.validation_enabled(False))
    if config.model.networks == "paper":
        _for_life.enter_context(reused_memory())

    def train() -> None:
        if not network.training:
            network.train()
        svi.step(task.draw(rng, 0.1))

    def predict() -> None:
        if network.training:
            network.eval()
        rows = rng.integers(len(data), size=batch)
        target = choose(data.observed[rows], TARGETS, rng)
        network.predict(feed.episode(rows, ~target, target))

    return {"train": train, "predict": predict}


def prepare(name: str | None, args: argparse.Namespace) -> float:
    """Build this process's contender. Returns the floating-point operations of a step."""
    if args.threads:
        torch.set_num_threads(args.threads)
    device, data = choose_device(args.device), clap_pyro.generate("boba-1", 64)
    square = torch.randn(2 * [4096 if device.type == "cuda" else 1024], device=device)
    _work["product"] = lambda: square @ square
    _work.update(
        our_work(name, data, args.batch, device) if name else plain_work(data, args.batch, device)
    )
    with FlopCounterMode(display=False) as counter:
        _work["train"]()
    return counter.get_total_flops()


def calls_a_second(kind: str, seconds: float) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    _work[kind]()
    wait()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        _work[kind]()
        wait()
        calls += 1
    return calls / (time.perf_counter() - started)


def peak_megabytes() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def measure(args: argparse.Namespace) -> dict:
    with ExitStack() as stack:
        pools = {
            label: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for label in CONTENDERS
        }
        flops = {k: pools[k].submit(prepare, name, args).result() for k, name in CONTENDERS.items()}
        seconds = {"train": args.seconds, "predict": args.seconds / 3, "product": args.seconds / 10}
        rounds = [
            {
                (label, kind): pool.submit(calls_a_second, kind, length).result()
                for label, pool in pools.items()
                for kind, length in seconds.items()
            }
            for _ in range(args.rounds)
        ]
        memory = {label: pool.submit(peak_megabytes).result() for label, pool in pools.items()}
    rate = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
    side = 4096 if choose_device(args.device).type == "cuda" else 1024
    product = 2 * side**3 * max(rate[label, "product"] for label in CONTENDERS)
    rows = {
        label: {
            **{kind: args.batch * rate[label, kind] for kind in ("train", "predict")},
            **{f"{k}_ratio": rate[label, k] / rate["plain loop", k] for k in ("train", "predict")},
            "peak_mb": memory[label],
            "product_share": flops[label] * rate[label, "train"] / product,
        }
        for label in CONTENDERS
    }
    return {"settings": vars(args), "product_gflops": product / 1e9, "rows": rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=2, help="of training, in each round")
    parser.add_argument("--rounds", type=int, default=5)
    print(json.dumps(measure(parser.parse_args()), indent=1))
