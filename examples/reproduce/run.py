"""Train and score the jobs behind docs/results.md. Stop it at any time: it resumes.

Run it from the repository's root. Each job takes one core, so on two, run two copies.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from jobs import COIL, JOBS, Job

RESULTS = Path(__file__).parents[2] / "docs" / "results"


def train(job: Job, run: Path, coil20: str | None) -> dict[str, Any]:
    """In a process of its own, whose peak memory is then the training's."""
    record = run / "job.json"
    if not record.exists():
        words = [str(coil20) if word == COIL else word for word in job.arguments]
        command = [
            sys.executable,
            "-m",
            "clap_pyro",
            "train",
            *words,
            "--out",
            str(run),
            "--resume",
        ]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{job.name} stopped with status {process.returncode}.")
        megabytes = round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
        shown = shlex.join(["clap-pyro", "train", *job.arguments])
        record.write_text(json.dumps({"command": shown, "seed": job.seed, "peak_mb": megabytes}))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="job names, such as 'boba-1_*'")
    parser.add_argument("--runs", type=Path, default=Path("runs/reproduce"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--coil20", help="the COIL-20 folder; without it, its jobs are skipped")
    parser.add_argument("--authors", type=Path, help="a folder of the authors' NAME.hdf5 files")
    parser.add_argument("--bundle", action="store_true", help="replace the bundled models")
    parser.add_argument("--train-only", action="store_true", help="leave scoring to a later call")
    args = parser.parse_args()
    for folder in (args.runs, args.results):
        folder.mkdir(parents=True, exist_ok=True)
    for job in JOBS:
        result, run = args.results / f"{job.name}.json", args.runs / job.name
        wanted = any(fnmatch(job.name, pattern) for pattern in args.patterns)
        if not wanted or result.exists() or (job.data == "coil20" and not args.coil20):
            continue
        try:
            with FileLock(args.runs / f"{job.name}.lock", timeout=0):
                record = train(job, run, args.coil20)
                if not args.train_only:
                    from scoring import save_scores

                    save_scores(job, run, record, result, args)
        except Timeout:
            continue  # Another copy of this script has it.
        print(job.name, flush=True)


if __name__ == "__main__":
    main()
