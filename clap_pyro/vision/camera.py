"""The camera's motion, from the edges that most of the picture carries along.

A camera's pose is a similarity, which takes a frame's pixels to the scene's.
"""

from itertools import pairwise

import cv2
import numpy as np

from clap_pyro.vision.frames import Frames, evenly

CAMERA_ERROR = 0.04
"""The deviation of a pose's shift, in measured pixels, as found on drawn scenes."""
_SIDE = 320
"""Frames are aligned at no more than this size."""
_POINTS, _STEPS, _PROBES, _CELLS = 1500, 12, 9, 8
_OVERSTEP = 1.3
_CHANGED = 4.0
_LEFT = 0.5
"""Undoing the camera's motion must leave less than this share of a cell's change."""
_LEAST_CELLS = 16
"""Of 64. What moves in fewer parts of the picture is a thing."""
_PLAIN = 0.45
"""If one colour fills this much of a frame, whatever moves on it is a thing."""
_MOST_TURN = 0.1
"""Any two things can be aligned by turning and zooming, but a camera does so slowly."""
_NEW_KEY = 0.25
"""Frames are aligned to one key frame, so nothing drifts, until this share of it has gone."""
_SURE, _LOST = 0.95, 0.5
"""Correlations with the key frame. Below the second, a frame shows something else."""


def camera_moves(frames: Frames) -> bool:
    """Whether aligning some frames with an earlier one leaves much less change."""
    some = frames[0][::2, ::2].sum(2, int).ravel()
    if np.bincount(some).max() > _PLAIN * len(some):
        return False
    chosen = evenly(len(frames), _PROBES)
    pictures, votes = [detail(frames[n], _zoom(frames[0].shape)) for n in chosen], []
    for key, picture in pairwise(pictures):
        pose, _ = _best(key, picture, np.eye(3))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(
            key, pose[:2], key.shape[::-1], key.copy(), flags, cv2.BORDER_TRANSPARENT
        )
        before, after, own = (
            cv2.resize(np.square(image), (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
            for image in (key - picture, moved - picture, picture)
        )
        changed = before > _CHANGED
        undone = np.count_nonzero(changed & (after < _LEFT * before) & (own > _CHANGED))
        is_gentle = np.abs(pose[:2, :2] - np.eye(2)).max() < _MOST_TURN
        votes.append(is_gentle and undone > max(_LEAST_CELLS, changed.sum() / 2))
    return bool(sum(votes) > len(votes) / 4)


def camera_poses(frames: Frames, panorama: np.ndarray | None = None) -> np.ndarray:
    """``(frame, 2, 3)``. The scene is the ``panorama``, or else has the first frame's pixels."""
    zoom = _zoom(frames[0].shape)
    key = detail(frames[0] if panorama is None else panorama, zoom)
    key_pose, pose, poses, lost = np.eye(3), np.eye(3), [], 0
    for n in range(len(frames)):
        picture = detail(frames[n], zoom)
        found, match = _best(key, picture, pose)
        # A frame that matches nothing, such as a title card, is taken to show no motion.
        pose, lost = (found, 0) if match > _LOST else (pose, lost + 1)
        poses.append(key_pose @ pose)
        away = np.abs(pose[:2, 2]) / picture.shape[::-1]
        if panorama is None and (away.max() > _NEW_KEY or lost > 1):
            key, key_pose, pose = picture, poses[-1], np.eye(3)
    return at_full_size(np.stack(poses), zoom)[:, :2]


def at_full_size(poses: np.ndarray, zoom: float) -> np.ndarray:
    """Poses that were found between pictures reduced by ``zoom``."""
    scale = np.array([[zoom, 0, (zoom - 1) / 2], [0, zoom, (zoom - 1) / 2], [0, 0, 1]])
    return np.linalg.inv(scale) @ poses @ scale


def locate(scene: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """The whole shift that best lays one :func:`detail` on another, a third of it outside."""
    down, across = (side // 3 for side in picture.shape)
    wider = cv2.copyMakeBorder(scene, down, down, across, across, cv2.BORDER_CONSTANT)
    x, y = cv2.minMaxLoc(cv2.matchTemplate(wider, picture, cv2.TM_CCORR))[3]
    return translation(x - across, y - down)


def translation(across: float, down: float) -> np.ndarray:
    return np.array([[1, 0, across], [0, 1, down], [0, 0, 1.0]])


def _zoom(shape: tuple[int, ...]) -> float:
    return 1 / -(-max(shape[:2]) // _SIDE)


def detail(frame: np.ndarray, zoom: float = 1.0) -> np.ndarray:
    """Grey, without the slow changes that light makes, and with strong edges held back."""
    small = cv2.resize(frame, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    grey = (cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small).astype(
        np.float32
    )
    detail = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.blur(grey, (7, 7))
    return 50 * detail / (np.abs(detail) + 12)


def _best(key: np.ndarray, picture: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, float]:
    """:func:`aligned` from the guess and, if that leaves a doubt, from a search of all shifts."""
    found = aligned(key, picture, guess)
    if found[1] < _SURE and np.abs((afar := locate(key, picture)) - found[0]).max() > 1:
        return max(found, aligned(key, picture, afar), key=lambda pair: pair[1])
    return found


def aligned(key: np.ndarray, picture: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, float]:
    """A picture's pose in the key frame, and their correlation then, by robust Gauss-Newton."""
    height, width = picture.shape
    slopes = [cv2.Sobel(picture, -1, *axis, scale=1 / 8).ravel() for axis in ((1, 0), (0, 1))]
    steep = np.pad(cv2.magnitude(*slopes).reshape(height, width)[3:-3, 3:-3], 3).ravel()
    at = np.flatnonzero(steep > 2 * steep.mean() * (steep.size > 4 * _POINTS))
    at = at[:: len(at) // _POINTS + 1]
    if len(at) < 16:
        return pose, 0.0
    middle, radius = np.array([width - 1, height - 1]) / 2, max(height, width) / 2
    points = np.column_stack([at % width, at // width, np.ones(len(at))])
    (x, y), dx, dy = ((points[:, :2] - middle) / radius).T, slopes[0][at], slopes[1][at]
    jacobian = np.column_stack([dx, dy, x * dx + y * dy, x * dy - y * dx])
    own = picture.ravel()[at]
    for _ in range(_STEPS):
        there = (points @ pose[:2].T).astype(np.float32)
        seen = cv2.remap(key, there[None], None, cv2.INTER_CUBIC, borderValue=np.nan)[0]
        inside = (
            np.isfinite(seen)
            & (there > 2.5).all(1)
            & (there < np.array(key.shape[::-1]) - 3.5).all(1)
        )
        if inside.sum() < 16:
            return pose, 0.0
        error, rows = (own - seen)[inside], jacobian[inside]
        spread = 3 * np.sort(np.abs(error))[len(error) // 2] + 0.2
        weighted = rows.T / (1 + (error / spread) ** 2) ** 2
        across, down, grow, turn = np.linalg.solve(weighted @ rows + np.eye(4), weighted @ error)
        step = np.array([[grow, -turn, 0], [turn, grow, 0], [0, 0, 0]]) / radius
        step[:2, 2] = (across, down) - step[:2, :2] @ middle
        # Weights that shun large errors make steps too short.
        pose = pose + _OVERSTEP * pose @ step
        if max(map(abs, (across, down, grow, turn))) < 0.015:
            break
    size = np.sort(np.abs(own[inside]))[len(error) // 2] + 1e-6
    return pose, float(1 - ((spread - 0.2) / 3 / size) ** 2 / 2)
