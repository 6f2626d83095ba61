"""Train the paper's presets on a CUDA card, and score them. Prints a line of JSON for each.

python examples/reproduce/paper_presets.py boba-1 crpm-triangle --steps 5000 --bfloat16
"""

import argparse
import json
from pathlib import Path

import torch

import clap_pyro
from clap_pyro.data import builtin


def measure(name, args):
    torch.cuda.reset_peak_memory_stats()
    model = clap_pyro.train(
        name,
        args.runs / name,
        preset=f"{name}-paper",
        steps=args.steps,
        minutes=args.minutes,
        bfloat16=args.bfloat16 or None,
        device="cuda",
        resume=True,
        progress_bar=False,
    )
    last, peak = model.history()[-1], torch.cuda.max_memory_allocated() / 1e9
    scores = clap_pyro.evaluate(model, builtin(name, "test", 500), [2], repeats=3, laws=False)
    return {
        "name": name,
        "card": torch.cuda.get_device_name(),
        "bfloat16": args.bfloat16,
        "steps": last["step"],
        "seconds": last["seconds"],
        "peak_gb": peak,
        **{key: scores["targets"]["2"][key] for key in ("mean", "sampled", "mean_image")},
        "factors": scores["factors"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--runs", type=Path, default=Path("runs/paper"))
    args = parser.parse_args()
    for name in args.names:
        print(json.dumps(measure(name, args)), flush=True)
