"""Following drawn discs: beside trackpy, as the clip grows, and in ten minutes of 1080p.

python examples/benchmarks/tracking.py rival growth memory

``rival`` needs ``pip install 'clap_pyro[benchmarks]'``. Times are processor seconds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

import clap_pyro
from clap_pyro.training.surveying import surveyed
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.observation import observe
from clap_pyro.vision.survey import setting_of

SIDE, RADIUS, NOISE = 256, 5, 4


def drawn(things, count, seed=0):
    """Bright discs that bounce off the walls and each other; their places ``(thing, frame, 2)``."""
    rng, (down, across) = np.random.default_rng(seed), np.indices((SIDE, SIDE))
    cells = rng.permutation(36)[:things]
    place = (np.stack(np.divmod(cells, 6), 1) + rng.uniform(0.3, 0.7, (things, 2))) * SIDE / 6
    turn = rng.uniform(0, 2 * np.pi, things)
    speed = np.stack([np.cos(turn), np.sin(turn)], 1) * rng.uniform(1, 2.5, (things, 1)) / 10
    frames, paths = np.empty((count, SIDE, SIDE, 1), np.uint8), []
    for frame in frames:
        for _ in range(10):
            place = place + speed
            speed[
                (np.abs(place - SIDE / 2) > SIDE / 2 - 4 * RADIUS)
                & (speed * (place - SIDE / 2) > 0)
            ] *= -1
            apart = place[:, None] - place
            squares = np.square(apart).sum(2) + np.eye(things)
            closing = ((speed[:, None] - speed) * apart).sum(2).clip(max=0)
            speed -= (((squares < 4 * RADIUS**2) * closing / squares)[..., None] * apart).sum(1)
        cover = sum((RADIUS + 0.5 - np.hypot(across - x, down - y)).clip(0, 1) for x, y in place)
        frame[..., 0] = (30 + 180 * cover.clip(0, 1) + rng.normal(0, NOISE, cover.shape)).round()
        paths.append(place)
    return frames, np.stack(paths, 1)


def ours(frames):
    """The whole survey, which is told nothing."""
    layout = surveyed(clap_pyro.Sequences(frames[None])).layout
    seen = observe(Clip.of(frames, np.arange(len(frames))), setting_of(layout, (SIDE, SIDE), None))
    return [(thing.frames, thing.places + (SIDE - 1) / 2) for thing in seen.things]


def trackpys(frames):
    """It is told the discs' width, their least mass and their greatest step."""
    import trackpy

    trackpy.quiet()
    found = trackpy.batch(
        frames[..., 0], 2 * RADIUS + 5, minmass=2000, separation=2 * RADIUS - 1, processes=1
    )
    tracks = trackpy.link(found, 5, memory=3).groupby("particle")
    return [(own["frame"].to_numpy(), own[["x", "y"]].to_numpy()) for _, own in tracks]


def scored(follow, frames, true):
    started = time.process_time()
    tracks = follow(frames)
    seconds = time.process_time() - started
    gaps = [np.linalg.norm(places - true[:, at], axis=2) for at, places in tracks]
    errors = np.concatenate([gap.min(0) for gap in gaps])
    whole = [gap.shape[1] == len(frames) and gap.max(1).min() < RADIUS for gap in gaps]
    return {
        "seconds": round(seconds, 2),
        "tracks": len(tracks),
        "followed_throughout": int(sum(whole)),
        "median_px": round(float(np.median(errors)), 3),
        "rms_px": round(float(np.sqrt(np.square(errors).mean())), 3),
    }


def rival():
    clip = drawn(20, 100)
    for follow in (ours, trackpys):
        follow(drawn(2, 20)[0])  # The first call imports.
    return {"ours": scored(ours, *clip), "trackpy": scored(trackpys, *clip)}


def growth():
    ours(drawn(2, 20)[0])
    sizes = (3, 100), (30, 100), (3, 1000)
    return {f"{k} things, {n} frames": scored(ours, *drawn(k, n, seed=1)) for k, n in sizes}


def memory():
    """``discover`` on a disc that swings with a period of 1.7 s."""
    wall = np.random.default_rng(0).integers(90, 160, (9, 16, 3), np.uint8)
    wall = cv2.resize(wall, (1920, 1080), interpolation=cv2.INTER_CUBIC)
    with tempfile.TemporaryDirectory() as folder:
        with av.open(video := Path(folder, "long.mp4"), "w") as file:
            stream = file.add_stream(
                "libx264", 30, {"preset": "ultrafast"}, width=1920, height=1080
            )
            for t in np.arange(18_000) / 30:
                place = round(16 * (960 + 500 * np.cos(2 * np.pi * t / 1.7))), 16 * 600
                frame = cv2.circle(wall.copy(), place, 16 * 45, (230, 40, 30), -1, cv2.LINE_AA, 4)
                file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            file.mux(stream.encode())
        command = [sys.executable, "-m", "clap_pyro", "discover", video, "--steps", "20", "--json"]
        process = subprocess.Popen([*command, "--out", Path(folder, "run")], stdout=subprocess.PIPE)
        law = json.load(process.stdout)["sequences"][0]["laws"][0]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return {
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "seconds": round(usage.ru_utime + usage.ru_stime),
        "period": law["constants"]["period"]["mean"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["rival", "growth", "memory"])
    print(json.dumps({part: globals()[part]() for part in parser.parse_args().parts}, indent=1))
