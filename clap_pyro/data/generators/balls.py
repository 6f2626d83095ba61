"""Bouncing balls (BoBa): pymunk physics, drawn with sub-pixel positions."""

import math
from functools import cache

import numpy as np

SIDE = 64
TIMES = np.arange(12)[:, None] / 5
# Blue, red, yellow, fuchsia and aqua; then orange and white, which training never shows.
PALETTE = np.array(
    [
        (0, 0, 255),
        (255, 0, 0),
        (255, 255, 0),
        (255, 0, 255),
        (0, 255, 255),
        (255, 165, 0),
        (255, 255, 255),
    ],
    np.float32,
)
SEEN_COLORS = range(5)
UNSEEN_COLORS = range(5, 7)

_SPEED = 30.0
_STEPS_PER_FRAME = 5
_BODY_RADIUS = 8
_DRAWN_RADIUS = 7.5
_SPRITE = 16
_MIN_START_GAP = 20


def sample(
    rng: np.random.Generator, balls: int, colors: range, uniform_directions: bool = False
) -> np.ndarray:
    """One sequence's factors, (12, 3 · balls): x, y and colour index of each ball."""
    starts = _start_positions(rng, balls)
    shades = rng.integers(colors.start, colors.stop, balls)
    velocities = [
        _any_velocity(rng) if uniform_directions else _benchmark_velocity(*start)
        for start in starts
    ]
    factors = np.empty((len(TIMES), balls, 3))
    factors[..., :2] = simulate(starts, velocities)
    factors[..., 2] = shades
    return factors.reshape(len(TIMES), -1)


def _start_positions(rng: np.random.Generator, balls: int) -> list[tuple[float, float]]:
    while True:
        starts = []
        for _ in range(balls):
            angle = rng.uniform(0, 2 * math.pi)
            across, down = rng.uniform(12, 20), rng.uniform(12, 20)
            starts.append((SIDE / 2 + across * math.cos(angle), SIDE / 2 + down * math.sin(angle)))
        if balls == 1 or math.dist(*starts) >= _MIN_START_GAP:
            return starts


def _benchmark_velocity(x: float, y: float) -> tuple[float, float]:
    # The authors normalise dy with the already normalised dx, so it is nearly always ±1.
    dx, dy = SIDE / 2 - x, SIDE / 2 - y
    dx /= math.hypot(dx, dy)
    return _SPEED * dx, _SPEED * dy / math.hypot(dx, dy)


def _any_velocity(rng: np.random.Generator) -> tuple[float, float]:
    angle = rng.uniform(0, 2 * math.pi)
    return _SPEED * math.cos(angle), _SPEED * math.sin(angle)


def simulate(
    starts: list[tuple[float, float]], velocities: list[tuple[float, float]]
) -> np.ndarray:
    """Positions (12, balls, 2) of elastic balls in the box."""
    import pymunk

    space = pymunk.Space()
    corners = [(-1, -1), (SIDE + 1, -1), (SIDE + 1, SIDE + 1), (-1, SIDE + 1)]
    shapes: list[pymunk.Shape] = [
        pymunk.Segment(space.static_body, corners[i - 1], corners[i], 1) for i in range(4)
    ]
    bodies = []
    for start, velocity in zip(starts, velocities, strict=True):
        body = pymunk.Body(1, pymunk.moment_for_circle(1, 0, _BODY_RADIUS))
        body.position, body.velocity = start, velocity
        bodies.append(body)
        shapes.append(pymunk.Circle(body, _BODY_RADIUS))
    for shape in shapes:
        shape.elasticity = 1
    space.add(*bodies, *shapes)

    path = [starts]
    step = float(TIMES[1, 0]) / _STEPS_PER_FRAME
    for _ in TIMES[1:]:
        for _ in range(_STEPS_PER_FRAME):
            space.step(step)
        path.append([body.position for body in bodies])
    return np.array(path)


def draw(factors: np.ndarray, square: bool = False) -> np.ndarray:
    """Frames (n, 64, 64, 3) of factors (n, 3 · balls)."""
    margin = _SPRITE + 1  # room for a ball wholly outside the frame
    canvas = np.zeros((len(factors), SIDE + 2 * margin, SIDE + 2 * margin, 3), np.uint8)
    for ball in range(0, factors.shape[1], 3):
        corner = (factors[:, ball : ball + 2] - _SPRITE / 2 + margin).clip(0, SIDE + margin)
        whole = corner.astype(int)
        colors = PALETTE[np.rint(factors[:, ball + 2]).astype(int).clip(0, len(PALETTE) - 1)]
        coverage = _shifted(_sprite(square), (corner - whole).astype(np.float32))
        patches = np.empty((*coverage.shape, 3), np.uint8)
        for channel in range(3):
            patches[..., channel] = coverage * colors[:, channel, None, None] + 0.5
        for frame, (left, top), patch in zip(canvas, whole.tolist(), patches, strict=True):
            window = frame[top : top + margin, left : left + margin]
            window += np.minimum(patch, ~window) if ball else patch  # add, and clip at 255
    return canvas[:, margin:-margin, margin:-margin]


def _shifted(sprite: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Copies (n, 17, 17) of the sprite, moved bilinearly by fractions (n, 2) of a pixel."""
    padded = np.pad(sprite, 1)
    right, down = offsets.T[..., None, None]
    across = padded[:, 1:] * (1 - right) + padded[:, :-1] * right
    return across[:, 1:] * (1 - down) + across[:, :-1] * down


@cache
def _sprite(square: bool) -> np.ndarray:
    fine = 32
    offsets = np.abs((np.arange(_SPRITE * fine) + 0.5) / fine - _SPRITE / 2)
    distance = (np.maximum if square else np.hypot)(offsets[:, None], offsets)
    inside = (distance <= _DRAWN_RADIUS).reshape(_SPRITE, fine, _SPRITE, fine)
    return inside.mean(axis=(1, 3), dtype=np.float32)
