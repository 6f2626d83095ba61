"""Peak memory and the time of a training step, as a streamed data set grows tenfold."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import clap_pyro

BLOCK = 500


def write(path: Path, count: int, block: np.ndarray) -> None:
    """One block of sequences over and over, never all in memory."""
    shape = (count, *block.shape[1:])
    if path.suffix == ".npy":
        with path.open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(count // BLOCK):
                block.tofile(file)
        return
    with h5py.File(path, "w") as file:
        images = file.create_dataset("images", shape, "u1", chunks=(1, *shape[1:]))
        for start in range(0, count, BLOCK):
            images[start : start + BLOCK] = block


def train(path: Path, steps: int) -> dict[str, float]:
    run = path.with_name(f"{path.name}.run")
    flags = f"--preset boba-1 --stream --steps {steps} --threads 1".split()
    command = [sys.executable, "-m", "clap_pyro", "train", path, "--out", run, *flags]
    config = path.with_name("joint.toml")
    config.write_text("training = { laws_share = 0, validations = 1 }")
    process = subprocess.Popen([*command, "--config", config], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    rows = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    seconds, done = (np.diff([row[key] for row in rows]) for key in ("seconds", "step"))
    return {
        "file_mb": round(path.stat().st_size / 1e6),
        "peak_mb": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)),
        "step_ms": round(1000 * float(np.median(seconds[done > 0] / done[done > 0])), 1),
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sequences", type=int, default=2000, help="in the smaller file")
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()
block, results = clap_pyro.generate("boba-1", BLOCK).to_array(), {}
for suffix in (".h5", ".npy"):
    for count in (args.sequences, 10 * args.sequences):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"data{suffix}")
            write(path, count, block)
            results[f"{suffix}, {count} sequences"] = train(path, args.steps)
print(json.dumps(results, indent=1))
