"""Sequences a second that the recipe with no preset trains on, on one core and on two.

python examples/benchmarks/recipe_speed.py --beside OTHER_CHECKOUT

Each figure is a whole run of the command, by the run's own clock, so the one pass that measures
the frames counts too. A second figure is of the run's later half, which only takes steps. The laws'
cheap last phase is left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRODUCTS = """
import time, torch
square, started = torch.randn(1024, 1024), time.perf_counter()
for _ in range(60):
    square @ square
print(60 * 2 * 1024**3 / (time.perf_counter() - started) / 1e9)
"""


def python(arguments, checkout, cores, threads):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=checkout,
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
        capture_output=True,
        check=True,
    ).stdout


def sequences_a_second(checkout, cores, ranks, args):
    with tempfile.TemporaryDirectory() as folder:
        config, run = Path(folder, "config.toml"), Path(folder, "run")
        config.write_text(f"[training]\nbatch_size = {args.batch // ranks}\nlaws_share = 0\n")
        launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks]
        command = ["-m", "clap_pyro", "train", args.world, "--preset", "auto", "--device", "cpu"]
        command += ["--config", config, "--steps", args.steps, "--out", run]
        python(launcher * (ranks > 1) + command, checkout, cores, cores // ranks)
        rows = list(map(json.loads, (run / "log.jsonl").read_text().splitlines()))
    last, middle = rows[-1], rows[len(rows) // 2]
    steps, seconds = (last[key] - middle[key] for key in ("step", "seconds"))
    return {
        "whole": args.batch * last["step"] / last["seconds"],
        "later": args.batch * steps / seconds if steps else None,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="another checkout, to run on two cores")
    parser.add_argument("--world", default="thrown")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    contenders = {"one core": (ROOT, 1, 1), "two threads": (ROOT, 2, 1), "two ranks": (ROOT, 2, 2)}
    if args.beside:
        contenders["beside, two threads"] = (args.beside, 2, 1)
    rates = {label: sequences_a_second(*each, args) for label, each in contenders.items()}
    products = {cores: float(python(["-c", PRODUCTS], ROOT, cores, cores)) for cores in (1, 2)}
    settings = {key: vars(args)[key] for key in ("world", "batch", "steps")}
    print(json.dumps({"settings": settings, "rates": rates, "product_gflops": products}, indent=1))
