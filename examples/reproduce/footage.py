"""Score ``discover`` on real clips that have reference values, and time the whole command.

python examples/reproduce/footage.py FOLDER --results docs/results/footage.json

FOLDER holds the clips and a references.tsv, with the columns name, start_s, end_s, quantity, value
and tolerance. A clip's first row is scored.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

DECODE = """import av, sys
for frame in av.open(sys.argv[1]).decode(video=0):
    frame.to_ndarray(format="rgb24")"""


def timed(*arguments):
    """What Python prints with these arguments, and the core-seconds that it takes."""
    before = os.times()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    after = os.times()
    return done.stdout, sum(after[2:4]) - sum(before[2:4])


def value_of(law, quantity):
    name, _, axis = (
        quantity.rpartition("_") if quantity[-2:] in ("_x", "_y") else (quantity, "", "")
    )
    has_it = name in law["constants"] and law.get("name", "").startswith(axis)
    return law["constants"][name] if has_it else None


def verdict(laws, reference):
    """Right if one of the first six laws is trusted and has the value. Else wrong, if the first is
    trusted. The camera and the light are passed over."""
    laws = [law for law in laws if law["kind"] not in ("camera", "light")]
    if reference["quantity"] == "none":
        return {"verdict": "wrong" if any(law["trusted"] for law in laws) else "right"}
    true, tolerance = float(reference["value"]), float(reference["tolerance"])
    for law in laws[:6]:
        found = value_of(law, reference["quantity"]) if law["trusted"] else None
        if found and abs(found["mean"] / true - 1) <= tolerance:
            return {"verdict": "right", "form": law["form"], "found": found}
    return {"verdict": "wrong" if laws and laws[0]["trusted"] else "says so"}


def scored(clip, reference):
    stretch = [
        f"--{end}={reference[f'{end}_s']}" for end in ("start", "end") if reference[f"{end}_s"]
    ]
    with tempfile.TemporaryDirectory() as out:
        printed, seconds = timed(
            "-m", "clap_pyro", "discover", clip, "--json", "--out", out, *stretch
        )
    row = {key: reference[key] for key in ("quantity", "value")}
    row |= verdict(json.loads(printed)["sequences"][0]["laws"], reference)
    return row | {
        "core_seconds": round(seconds, 1),
        "decoding": round(timed("-c", DECODE, clip)[1], 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--references", type=Path, help="if not the folder's references.tsv")
    parser.add_argument("--results", type=Path)
    args = parser.parse_args()
    results = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    with (args.references or args.folder / "references.tsv").open(encoding="utf-8") as file:
        references = {
            row["name"]: row for row in reversed(list(csv.DictReader(file, delimiter="\t")))
        }
    for name, reference in sorted(references.items()):
        if any(fnmatch(name, pattern) for pattern in args.patterns):
            results[name] = scored(args.folder / name, reference)
            print(name, results[name], flush=True)
    if args.results:
        args.results.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
