"""Clips of discs whose every place is known."""

import cv2
import numpy as np

from clap_pyro.vision.frames import Clip
from clap_pyro.vision.observation import Setting, observe

RED, BLUE = (240, 50, 40), (40, 90, 250)


def texture(height, width, seed=0, grain=6):
    coarse = np.random.default_rng(seed).uniform(50, 170, (height // grain, width // grain, 3))
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def line(start, end, count=16):
    return np.linspace(start, end, count)


def draw(background, paths, radius=4, colours=(RED,) * 40):
    """Places count from the frame's top left corner."""
    frames = np.broadcast_to(background, (len(paths[0]), *background.shape[-3:])).astype(float)
    down, across = np.indices(frames.shape[1:3]) + 0.5
    for path, colour in zip(paths, colours, strict=False):
        distance = np.hypot(across - path[:, :1, None], down - path[:, 1:, None])
        frames += (radius + 0.5 - distance).clip(0, 1)[..., None] * (colour - frames)
    return frames


def as_clip(frames):
    return Clip.of(frames.clip(0, 255).round().astype(np.uint8), np.arange(len(frames)))


def read(frames, **setting):
    """The observation, and each thing's path from the top left corner, with NaN where absent."""
    seen = observe(as_clip(frames), Setting(frames.shape[1:3], **setting))
    paths = np.full((len(seen.things), len(frames), 2), np.nan)
    for path, thing in zip(paths, seen.things, strict=True):
        path[thing.frames] = thing.places + np.divide(frames.shape[2:0:-1], 2)
    return seen, paths


def assert_followed(found, true, within=0.15):
    """Each true path is one found path, in every frame."""
    assert len(found) == len(true)
    errors = np.linalg.norm(found[:, None] - np.array(true), axis=-1).max(-1)
    assert errors.min(0).max() < within
