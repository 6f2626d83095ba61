"""Draw a noisy clip whose law is known, to try ``clap-pyro discover`` on.

python examples/draw_clip.py pendulum pendulum.mp4
"""

import argparse

import av
import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, RATE, FINE = 320, 180, 30, 3
PERIODS = {"pendulum": 1.7, "spring": 1.1, "turntable": 1.8, "wander": None, "shuffled": None}


class Pen:
    """Draws finely, in the clip's own pixels."""

    def __init__(self, picture):
        self.draw = ImageDraw.Draw(picture)

    def disc(self, x, y, radius, colour):
        self.draw.circle((FINE * x, FINE * y), FINE * radius, colour)

    def line(self, points, colour):
        self.draw.line([(FINE * x, FINE * y) for x, y in points], colour, FINE)


def pendulum(pen, t, phase):
    angle = 0.6 * np.exp(-0.05 * t) * np.cos(phase)
    bob = 160 + 135 * np.sin(angle), 10 + 135 * np.cos(angle)
    pen.line([(160, 10), bob], "#555555")
    pen.disc(*bob, 13, "#c92a2a")


def spring(pen, t, phase):
    y = 105 + 45 * np.exp(-0.1 * t) * np.cos(phase)
    pen.line([(120 + 7 * (-1) ** k, y * k / 15) for k in range(16)], "#555555")
    pen.disc(120, y, 10, "#1864ab")


def turntable(pen, t, phase):
    pen.disc(170, 90, 78, "#222222")
    pen.disc(170, 90, 22, "#e67700")
    pen.disc(170 + 58 * np.cos(phase), 90 + 58 * np.sin(phase), 6, "#ffffff")


def write_clip(kind, path, seconds=8.0, seed=0):
    rng = np.random.default_rng(seed)
    blotches = rng.integers(195, 235, (5, 8, 1), np.uint8) + np.array([10, 5, 0], np.uint8)
    wall = Image.fromarray(blotches).resize((FINE * WIDTH, FINE * HEIGHT), Image.Resampling.BICUBIC)
    walk = rng.normal(size=(round(seconds * RATE), 2)).cumsum(0)
    walk = (20, 20) + (walk - walk.min(0)) / np.ptp(walk, axis=0) * (WIDTH - 40, HEIGHT - 40)
    shuffled = rng.permutation(len(walk)) / RATE if kind == "shuffled" else None
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", RATE, width=WIDTH, height=HEIGHT, bit_rate=3_000_000)
        for index, place in enumerate(walk):
            picture, t = wall.copy(), index / RATE
            if kind == "wander":
                Pen(picture).disc(*place, 12, "#2b8a3e")
            elif kind == "shuffled":
                pendulum(Pen(picture), t, 2 * np.pi * shuffled[index] / PERIODS["pendulum"])
            else:
                paint = {"pendulum": pendulum, "spring": spring, "turntable": turntable}[kind]
                paint(Pen(picture), t, 2 * np.pi * t / PERIODS[kind])
            pixels = np.asarray(picture.reduce(FINE)) + rng.normal(0, 6, (HEIGHT, WIDTH, 3))
            frame = av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8), "rgb24")
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=PERIODS)
    parser.add_argument("out", help="an .mp4 file")
    args = parser.parse_args()
    write_clip(args.kind, args.out)
    print(f"{args.out}: the true period is {PERIODS[args.kind]} s")
