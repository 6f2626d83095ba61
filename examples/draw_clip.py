"""Draw a noisy clip whose law is known, to try ``clap-pyro discover`` on.

python examples/draw_clip.py pendulum pendulum.mp4
"""

import argparse

import av
import numpy as np
from PIL import Image, ImageDraw
from scipy.special import ellipj, ellipk

WIDTH, HEIGHT, RATE, FINE = 320, 180, 30, 3
METRE = 150
"""In pixels: the length of the stick beside the ball."""
PERIODS = {"pendulum": 1.7, "spring": 1.1, "turntable": 1.8, "heart": 0.83, "ripple": 1.4}
TRUTHS = {kind: ("period", period) for kind, period in PERIODS.items()} | {
    "wide-swing": ("small_angle_period", 1.2),
    "ball": ("acceleration_y", 9.81 * METRE),
    "filter": ("terminal_speed", 70.0),
    "colony": ("doubling_time", 1.6),
    **dict.fromkeys(("wander", "shuffled", "crowd"), ("none", 0)),
}
"""Each kind's constant, in pixels and seconds."""
SECONDS = {"ball": 2.6, "filter": 2.4}


class Pen:
    """Draws finely, in the clip's own pixels."""

    def __init__(self, picture):
        self.draw = ImageDraw.Draw(picture)

    def disc(self, x, y, radius, colour):
        self.draw.circle((FINE * x, FINE * y), FINE * radius, colour)

    def line(self, points, colour, width=1):
        self.draw.line([(FINE * x, FINE * y) for x, y in points], colour, FINE * width)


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


def heart(pen, t, phase):
    """A ring of muscle, whose two beats in a cycle are unequal."""
    squeeze = np.exp(6 * (np.cos(phase) - 1)) + 0.5 * np.exp(10 * (np.cos(phase - 2) - 1))
    for k, turn in enumerate(np.linspace(0, 2 * np.pi, 40)):
        radius = 60 - squeeze * (10 + 7 * np.cos(turn))
        grey = 70 + 37 * k % 70
        pen.disc(160 + radius * np.cos(turn), 90 + radius * np.sin(turn), 12, (grey,) * 3)


def ripple(pen, t, phase):
    for x in range(WIDTH):
        grey = round(150 + 40 * np.cos(x / 14 - phase))
        pen.line([(x, 0), (x, HEIGHT)], (grey - 40, grey, grey + 20), 2)


def wide_swing(pen, t, phase):
    """From 110°, at which the period is 30% longer than a narrow swing's."""
    k = np.sin(np.radians(55))
    angle = 2 * np.arcsin(k * ellipj(ellipk(k * k) + 2 * np.pi * t / 1.2, k * k)[0])
    pen.disc(160 + 100 * np.sin(angle), 60 + 100 * np.cos(angle), 8, "#c92a2a")


def ball(pen, t, phase):
    """Held for a while, dropped from 0.95 m with a push sideways, and left to bounce."""
    speed = (2 * 9.81 * 0.95) ** 0.5
    since = max(t - 0.3, 0) + speed / 9.81
    while since > 2 * speed / 9.81 and speed > 0.01:
        since, speed = since - 2 * speed / 9.81, 0.8 * speed
    pen.line([(20, 165), (20, 165 - METRE)], "#b8860b", 4)
    height = METRE * max(speed * since - 9.81 * since**2 / 2, 0)
    pen.disc(50 + 100 * max(t - 0.3, 0), 160 - height, 6, "#c92a2a")


def coffee_filter(pen, t, phase):
    pen.disc(150, 12 + 70 * 0.45 * np.log(np.cosh(t / 0.45)), 9, "#5c4033")


def colony(pen, t, phase):
    """Cells are added on a spiral, so each covers the same area."""
    for k in range(round(12 * 2 ** (t / 1.6))):
        pen.disc(
            160 + 4 * k**0.5 * np.cos(2.4 * k), 90 + 4 * k**0.5 * np.sin(2.4 * k), 3.5, "#495057"
        )


def crowd(pen, t, phase):
    """People who walk about, each at a pace of their own."""
    for k, rng in enumerate(map(np.random.default_rng, range(5))):
        rates, starts = rng.normal(0, 0.6, (2, 6)), rng.uniform(0, 7, (2, 6))
        x, y = (160, 90) + np.cos(rates * t + starts).sum(1) * (45, 20)
        colour, stride = ("#343a40", "#1864ab", "#862e9c")[k % 3], 5 * np.sin(9 * t + k)
        pen.line([(x - stride, y + 22), (x, y + 8), (x + stride, y + 22)], "#212529", 3)
        pen.line([(x, y - 8), (x, y + 9)], colour, 8)
        pen.disc(x, y - 12, 4, "#a9746e")


PAINTERS = {
    paint.__name__.removeprefix("coffee_").replace("_", "-"): paint
    for paint in (
        pendulum,
        spring,
        turntable,
        heart,
        ripple,
        wide_swing,
        ball,
        coffee_filter,
        colony,
        crowd,
    )
}


def write_clip(kind, path, seconds=None, seed=0):
    rng, seconds = np.random.default_rng(seed), seconds or SECONDS.get(kind, 8.0)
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
                PAINTERS[kind](Pen(picture), t, 2 * np.pi * t / PERIODS.get(kind, 1))
            pixels = np.asarray(picture.reduce(FINE)) + rng.normal(0, 6, (HEIGHT, WIDTH, 3))
            frame = av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8), "rgb24")
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=TRUTHS)
    parser.add_argument("out", help="an .mp4 file")
    args = parser.parse_args()
    write_clip(args.kind, args.out)
    name, value = TRUTHS[args.kind]
    print(
        f"{args.out}: "
        + (f"the true {name} is {value:g}, in pixels and seconds" if value else "no law")
    )
