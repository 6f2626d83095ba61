"""A small ray caster: one solid on the floor of a square room, under an open sky.

Vectors are (3, rays) arrays of x, y (up) and z. The solid stands at the origin.
"""

from functools import lru_cache

import numpy as np

from clap_pyro.data.grids.grid import FULL_SIZE, block_sums

SHAPES = ("cube", "cylinder", "sphere", "capsule")
FLOOR, WALL, SOLID, SKY = range(4)

_RAYS_PER_PIXEL = 2  # along each side
_ROOM_RADIUS, _WALL_HEIGHT = 7.0, 3.6
_CAMERA_DISTANCE, _CAMERA_HEIGHT, _LOOK_AT_HEIGHT, _HALF_VIEW = 6.0, 2.6, 1.1, 0.42
_SUN = np.array([[0.25], [0.78], [0.57]], np.float32)
_SUN /= np.linalg.norm(_SUN)
_AMBIENT = 0.5
_AXES = np.eye(3, dtype=np.float32)[:, :, None]

Hit = tuple[np.ndarray, np.ndarray]  # distance along each ray (inf for a miss), and the normal


def light_map(shape: int, scale: float, azimuth: float) -> np.ndarray:
    """How much of each surface's colour reaches each pixel: (64, 64, surface) uint8."""
    eye, rays, points, surface, light = _empty_room(azimuth)
    surface, light = surface.copy(), light.copy()

    near = _passing_near(points, _SUN, scale)
    shadowed = near[np.isfinite(_solid(shape, scale, points[:, near], _SUN)[0])]
    light[shadowed] = _AMBIENT

    near = _passing_near(eye, rays, scale)
    distance, normal = _solid(shape, scale, eye, rays[:, near])
    hit = np.isfinite(distance)
    surface[near[hit]], light[near[hit]] = SOLID, _lit(normal[:, hit])

    side = FULL_SIZE * _RAYS_PER_PIXEL
    layers = ((surface == np.arange(4)[:, None]) * light).reshape(4, side, side)
    layers = block_sums(layers, _RAYS_PER_PIXEL, np.float32) * (255 / _RAYS_PER_PIXEL**2)
    return np.ascontiguousarray(layers.round().astype(np.uint8).transpose(1, 2, 0))


@lru_cache(maxsize=64)
def _empty_room(azimuth: float) -> tuple[np.ndarray, ...]:
    angle = np.radians(45 + azimuth)  # at azimuth 0 the camera faces a corner
    eye = np.array([np.sin(angle), 0, np.cos(angle)]) * _CAMERA_DISTANCE
    eye[1] = _CAMERA_HEIGHT
    forward = np.array([0, _LOOK_AT_HEIGHT, 0]) - eye
    forward /= np.linalg.norm(forward)
    right = np.array([np.cos(angle), 0, -np.sin(angle)])
    side = FULL_SIZE * _RAYS_PER_PIXEL
    ticks = (2 * (np.arange(side) + 0.5) / side - 1) * _HALF_VIEW
    across, down = (grid.ravel() for grid in np.meshgrid(ticks, ticks))
    rays = forward[:, None] + np.outer(right, across) - np.outer(np.cross(right, forward), down)
    rays = (rays / np.linalg.norm(rays, axis=0)).astype(np.float32)
    eye = eye[:, None].astype(np.float32)

    ahead = np.sign(rays) * _ROOM_RADIUS
    ahead[1] = np.where(rays[1] < 0, 0, np.inf)
    with np.errstate(divide="ignore"):
        distances = abs((ahead - eye) / rays)
    axis = distances.argmin(0)
    points = eye + distances.min(0) * rays
    light = _lit(-np.sign(rays) * (np.arange(3)[:, None] == axis))
    surface = np.select([axis == 1, points[1] < _WALL_HEIGHT], [FLOOR, WALL], SKY)
    light[surface == SKY] = 1
    return eye, rays, points, surface, light


def _lit(normal: np.ndarray) -> np.ndarray:
    return _AMBIENT + (1 - _AMBIENT) * (normal * _SUN).sum(0).clip(0, 1)


def _passing_near(origins: np.ndarray, rays: np.ndarray, scale: float) -> np.ndarray:
    """The rays that meet a sphere round the solid: only they need the full test."""
    offset = origins - scale * _AXES[1]
    return np.flatnonzero((offset**2).sum(0) - (offset * rays).sum(0) ** 2 < 2.5 * scale**2)


def _solid(shape: int, scale: float, origins: np.ndarray, rays: np.ndarray) -> Hit:
    origins, rays = np.broadcast_arrays(origins / np.float32(scale), rays)
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = _parts(SHAPES[shape], origins, rays)
    distance, normal = parts[0]
    for other_distance, other_normal in parts[1:]:
        normal = np.where(other_distance < distance, other_normal, normal)
        distance = np.minimum(distance, other_distance)
    return distance, normal


def _parts(shape: str, origins: np.ndarray, rays: np.ndarray) -> list[Hit]:
    def curved(radius: float, height: float, tube_reach: float | None = None) -> Hit:
        """A sphere at ``height``, or an upright tube that reaches so far above and below it."""
        keep = 1 if tube_reach is None else 1 - _AXES[1]
        start, step = (origins - height * _AXES[1]) * keep, rays * keep
        a, b, c = (step**2).sum(0), (start * step).sum(0), (start**2).sum(0) - radius**2
        distance = (-b - np.sqrt(b * b - a * c)) / a
        hit = distance > 0
        if tube_reach is not None:
            hit &= abs(origins[1] + distance * rays[1] - height) <= tube_reach
        return np.where(hit, distance, np.inf), (start + distance * step) / radius

    if shape == "sphere":
        return [curved(1, 1)]
    if shape == "capsule":
        return [curved(0.65, 1.2, 0.55), curved(0.65, 0.65), curved(0.65, 1.75)]
    if shape == "cylinder":
        to_lid = (1.8 - origins[1]) / rays[1]
        x, _, z = origins + to_lid * rays
        on_lid = (to_lid > 0) & (x**2 + z**2 <= 0.85**2)
        return [curved(0.85, 0.9, 0.9), (np.where(on_lid, to_lid, np.inf), _AXES[1])]
    start, reach = origins - 0.8 * _AXES[1], np.copysign(0.8, rays)
    enter, leave = (-reach - start) / rays, (reach - start) / rays
    distance = enter.max(0)
    hit = (distance > 0) & (distance < leave.min(0))
    return [(np.where(hit, distance, np.inf), -np.sign(rays) * (enter == distance))]
