"""Follow the things in real clips, and compare them with references. Prints JSON.

python examples/reproduce/footage.py FOLDER

The folder's ``references.tsv`` has the columns name, start_s, end_s, quantity, value and tolerance.
A clip may have a ``NAME.track.csv`` too, with the columns time_s, thing, x_px and y_px.
"""

import csv
import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from clap_pyro.data import ReadOptions, load_data
from clap_pyro.runtime.measures import sample_clips
from clap_pyro.training.corpus import fitting_size
from clap_pyro.training.surveying import surveyed
from clap_pyro.vision.observation import observe
from clap_pyro.vision.survey import known_background, setting_of


def followed(video, **stretch):
    """Each thing's times, its places in the first frame, and those in each frame; the seconds."""
    data = load_data(
        video,
        options=ReadOptions(seconds="auto", **stretch),
        size=partial(fitting_size, largest=128),
    )
    size, native = data.shape[2:4], data.native_sizes[0]
    (clip,) = sample_clips(data, data.finer.shape[2:4])
    clip[0]  # Decoding is no part of measuring.
    started = time.process_time()
    layout = surveyed(data).layout
    seconds, things = time.process_time() - started, []
    if layout.things:
        seen = observe(clip, setting_of(layout, size, known_background(layout, [clip], size)))
        for thing in seen.things:
            x, y, turn, zoom = seen.camera[thing.frames].T
            own = ((thing.places - np.stack([x, y], 1)) @ [1, 1j]) / np.exp(zoom + 1j * turn)
            places = thing.places, np.stack([own.real, own.imag], 1)
            things.append(
                (clip.times[thing.frames], *(p * native[::-1] / size[::-1] for p in places))
            )
    return things, seconds


def fitted(row, t, places):
    """The reference's quantity, by least squares on the reference's stretch."""
    inside = (t > float(row["start_s"]) - 1e-3) & (t < float(row["end_s"] or "inf") + 1e-3)
    t, (x, y) = t[inside], places[inside].T
    if len(t) < 6:
        return np.nan
    if row["quantity"] == "period":
        periods = np.geomspace(0.3, np.ptp(t), 2000)
        power = np.abs(np.exp(2j * np.pi * t / periods[:, None]) @ (x - x.mean()))
        return periods[power.argmax()]
    if row["quantity"] == "terminal_speed":
        return np.polyfit(t[-8:], y[-8:], 1)[0]
    degree = 1 if row["quantity"].startswith("slope") else 2
    return degree * np.polyfit(t, x if row["quantity"].endswith("x") else y, degree)[0]


def track_error(file, t, places):
    """The median distance from the first reference track, after a constant offset."""
    rows = list(csv.DictReader(file.read_text().splitlines()))
    keys = "time_s", "x_px", "y_px"
    true = np.array(
        [[row[key] for key in keys] for row in rows if row["thing"] == rows[0]["thing"]], float
    )
    ours, theirs = np.nonzero(np.abs(t[:, None] - true[:, 0]) < np.diff(t).min() / 2)
    errors = places[ours] - true[theirs, 1:]
    return round(float(np.median(np.linalg.norm(errors - np.median(errors, 0), axis=1))), 2)


def nearest(values, row):
    return int(
        np.nan_to_num(np.abs(np.divide(values, float(row["value"])) - 1), nan=np.inf).argmin()
    )


def scored(folder, row):
    things, seconds = followed(folder / row["name"])
    found = {"clip": row["name"], "things": len(things), "core_seconds": round(seconds, 1)}
    if row["quantity"] == "none" or not things:
        return found
    values = np.array([fitted(row, t, places) for t, places, _ in things[:3]])
    best = nearest(values, row)
    found |= {"quantity": row["quantity"], "reference": float(row["value"])}
    found |= {
        "tolerance": float(row["tolerance"]),
        "thing": best + 1,
        "fitted": round(values[best], 3),
    }
    ends = {key: float(row[f"{key}_s"]) for key in ("start", "end") if row[f"{key}_s"]}
    if ends != {"start": 0}:
        trimmed = [
            fitted(row, t, places) for t, places, _ in followed(folder / row["name"], **ends)[0][:3]
        ]
        found["trimmed"] = round(trimmed[nearest(trimmed, row)], 3)
    if (file := (folder / row["name"]).with_suffix(".track.csv")).exists():
        found["median_px"] = track_error(file, *things[best][::2])
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rows = list(
        csv.DictReader((folder / "references.tsv").read_text().splitlines(), delimiter="\t")
    )
    firsts = {row["name"]: row for row in rows[::-1]}
    print(json.dumps({"rows": [scored(folder, firsts[name]) for name in sorted(firsts)]}, indent=1))
