"""Time a training step of the shared-pair WReN against the naive one."""

import argparse
import statistics
import time

import torch
from torch.nn import functional as F

from clap_pyro.reasoning import WReN, WReNConfig

CONFIGS = {
    "laptop": WReNConfig(edge_width=48, standardise=True),
    "smallest of the search space": WReNConfig(),
    "largest of the search space": WReNConfig(
        edge_width=512, edge_depth=4, graph_width=256, graph_depth=2
    ),
}


def median_step_times(config: WReNConfig, steps: int) -> list[float]:
    """Seconds for the naive and the shared form, taken in turns so that both meet any noise."""
    wren = WReN(10, config)
    optimizer = torch.optim.Adam(wren.parameters(), fused=True)
    embeddings, solution = torch.randn(32, 14, 10), torch.randint(6, (32,))
    times: list[list[float]] = [[], []]
    for _ in range(steps + 1):
        for forward, record in zip((wren.naive, wren.forward), times, strict=True):
            started = time.perf_counter()
            optimizer.zero_grad()
            F.cross_entropy(forward(embeddings), solution).backward()
            optimizer.step()
            record.append(time.perf_counter() - started)
    return [statistics.median(record[1:]) for record in times]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    for name, config in CONFIGS.items():
        naive, shared = median_step_times(config, steps)
        print(f"{name}: {1e3 * naive:.1f} ms → {1e3 * shared:.1f} ms, {naive / shared:.1f} times")
