"""What a page needs to play a clip with its things' trails."""

from typing import Any

import cv2
import numpy as np

from clap_pyro.concepts import Concepts
from clap_pyro.data import Sequences
from clap_pyro.reports.fit_chart import polyline
from clap_pyro.reports.pages import embedded
from clap_pyro.runtime.measures import clip_of
from clap_pyro.vision.frames import evenly

_LONGEST_SIDE, _QUALITY, _TRAIL_POINTS = 560, 65, 600
_CAMERA = ("camera_x", "camera_y", "camera_angle", "camera_zoom")


def _paths(in_pixels: Concepts, clip: Sequences, in_frame: bool = False) -> dict[int, np.ndarray]:
    """Each thing's ``(frame, 2)``, in the video's own pixels: of the scene, or of each frame."""
    axes: dict[int, list[np.ndarray]] = {}
    for a, concept in enumerate(in_pixels.concepts):
        if concept.kind == "place" and concept.thing:  # From -1 to 1, whatever unit it was given.
            axes.setdefault(concept.thing, []).append(in_pixels.values[0, :, a, 0])
    paths = {
        thing: (np.transpose(own) + 1) / 2 * clip.native_sizes[0, ::-1]
        for thing, own in axes.items()
    }
    if not in_frame:
        return paths
    turn, shift = _to_frame(in_pixels, clip)
    moved = {thing: turn * (path @ [1, 1j]) + shift for thing, path in paths.items()}
    return {thing: np.stack([z.real, z.imag], 1) for thing, z in moved.items()}


def player(clip: Sequences, in_pixels: Concepts | None, most_frames: int) -> dict[str, Any]:
    height, width = clip.native_sizes[0].tolist()
    finest = clip.shape[2:4] if clip.finer is None else clip.finer.shape[2:4]
    zoom = min(_LONGEST_SIDE / max(finest), 1)
    frames = clip_of(clip, 0, (max(round(zoom * finest[0]), 1), max(round(zoom * finest[1]), 1)))
    shown = evenly(len(frames), most_frames)
    at, times = frames.indices[shown], frames.indices if frames.times is None else frames.times
    paths = _paths(in_pixels, clip) if in_pixels else {}
    turn, shift = _to_frame(in_pixels, clip)
    cameras = np.stack([turn.real, turn.imag, -turn.imag, turn.real, shift.real, shift.imag], 1)
    marks = _paths(in_pixels, clip, in_frame=True) if in_pixels else {}
    trail = frames.indices[evenly(len(frames), _TRAIL_POINTS)]
    return {
        "trails": {thing: polyline(*path[trail].T) for thing, path in paths.items()},
        "data": {
            "width": width,
            "height": height,
            "times": times[shown].tolist(),
            "frames": [embedded(_jpeg(frames[n])) for n in shown],
            "cameras": cameras[at].round(4).tolist(),
            "marks": [
                [own.round(1).tolist() if np.isfinite(own).all() else None for own in path[at]]
                for path in marks.values()
            ],
        },
    }


def _to_frame(in_pixels: Concepts | None, clip: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, the complex factor and term that take the scene's pixels to its own."""
    across, down, angle, zoom = (
        np.nan_to_num(in_pixels.select(name).values[0, :, 0, 0])
        if in_pixels and name in in_pixels.names
        else np.zeros(clip.shape[1])
        for name in _CAMERA
    )
    height, width = clip.native_sizes[0] / 2
    middle, turn = width + 1j * height, np.exp(-zoom - 1j * angle)
    return turn, middle - turn * (middle + across * width + 1j * down * height)


def _jpeg(frame: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()
