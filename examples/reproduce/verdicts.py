"""Score ``discover`` on real clips that have reference values, and time the whole command.

python examples/reproduce/verdicts.py FOLDER --results docs/results/verdicts-footage.json

FOLDER holds the clips and a references.tsv, with the columns name, start_s, end_s, quantity, value
and tolerance. A clip's first row is scored. With "drawn" for FOLDER, the clips are drawn first.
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

import numpy as np

from clap_pyro.data import ReadOptions, read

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


def trivially(clip, reference):
    """The centroid of the difference from the median frame at 96 px, told which curve to fit."""
    ends = {end: float(reference[f"{end}_s"]) for end in ("start", "end") if reference[f"{end}_s"]}
    data = read(clip, ReadOptions(seconds=True, **ends), size=lambda n: (96 * n[0] // n[1], 96))
    frames, t = data.to_array()[0].astype(np.float32), data.inputs.ravel()
    change = np.square(frames - np.median(frames[:: -(-len(t) // 100)], 0)).sum(-1)
    change *= change > np.median(change.max((1, 2))) / 5
    x, y = (np.average(np.indices(change.shape)[axis], (1, 2), change + 1e-9) for axis in (2, 1))
    quantity, zoom = reference["quantity"], data.native_sizes[0, 1] / 96
    track = zoom * {"_x": x, "_y": y}.get(quantity[-2:], max(x, y, key=np.var))

    def misfit(period):
        waves = np.c_[t**0, t, np.cos(2 * np.pi * t / period), np.sin(2 * np.pi * t / period)]
        return np.square(track - waves @ np.linalg.lstsq(waves, track)[0]).sum()

    if quantity.endswith("period"):
        return min(np.geomspace(4 * np.diff(t).mean(), np.ptp(t), 4000), key=misfit)
    late = slice(2 * len(t) // 3, None)
    return {
        "slope": np.polyfit(t, track, 1)[0],
        "acceleration": 2 * np.polyfit(t, track, 2)[0],
        "terminal": abs(np.polyfit(t[late], track[late], 1)[0]),
        "doubling": 1 / np.polyfit(t, np.log2(1 + (change > 0).sum((1, 2))), 1)[0],
    }.get(quantity.partition("_")[0])


def drawn(folder):
    sys.path.append(str(Path(__file__).parents[1]))
    from draw_clip import TRUTHS, write_clip

    for kind, (quantity, value) in TRUTHS.items():
        write_clip(kind, folder / f"{kind}.mp4")
        row = {"name": f"{kind}.mp4", "quantity": quantity, "value": value, "tolerance": 0.02}
        yield row | {"start_s": "", "end_s": ""}


def scored(clip, reference):
    stretch = [
        f"--{end}={reference[f'{end}_s']}" for end in ("start", "end") if reference[f"{end}_s"]
    ]
    with tempfile.TemporaryDirectory() as out:
        printed, seconds = timed(
            "-m", "clap_pyro", "discover", clip, "--json", "--out", out, *stretch
        )
    row = {key: reference[key] for key in ("quantity", "value", "tolerance")}
    row["trivial"] = trivially(clip, reference)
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
    with tempfile.TemporaryDirectory() as scratch:
        if str(folder := args.folder) == "drawn":
            rows = list(drawn(folder := Path(scratch)))
        else:
            table = (args.references or folder / "references.tsv").read_text("utf-8")
            rows = list(csv.DictReader(table.splitlines(), delimiter="\t"))
        for name, reference in sorted({row["name"]: row for row in reversed(rows)}.items()):
            if any(fnmatch(name, pattern) for pattern in args.patterns):
                results[name] = scored(folder / name, reference)
                print(name, results[name], flush=True)
    if args.results:
        args.results.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
