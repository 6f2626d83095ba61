"""The background that several sequences share, and whether they share one."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from clap_pyro.vision.camera import aligned, at_full_size, detail, locate, translation
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.light import Light, relit
from clap_pyro.vision.pictures import KERNEL, filled_in, median, strongest
from clap_pyro.vision.stage import Stage

_FRAMES, _PIXELS, _GUESSES = 128, 8e6, 16
_SAME_PLACE = 0.9
"""The correlation above which two backgrounds show one place."""
_LEAST_SCENERY = 0.005
"""Of the frame. A smaller difference between backgrounds is no reason to keep each."""


def shared_background(clips: Sequence[Clip], light: Light, hidden: bool) -> np.ndarray:
    """Of a camera that stands still, from 0 to 255.

    :param hidden: something always covers part of it, which is then filled in.
    """
    count = int(np.clip(_PIXELS / clips[0][0].size, 24, _FRAMES))
    rng, rows = np.random.default_rng(0), [k % len(clips) for k in range(count)]
    frames = np.stack([clips[row][int(rng.integers(len(clips[row])))] for row in rows])
    for _ in range(2 * (light != "none")):
        usual = np.median(frames, 0)
        frames = np.stack([relit(frame, usual, light) for frame in frames])
    picture = commonest(torch.from_numpy(frames).movedim(-1, 1).contiguous() / 255, hidden)
    return np.ascontiguousarray(255 * picture.movedim(0, -1).numpy())


def commonest(frames: Tensor, hidden: bool) -> Tensor:
    """Each pixel's commonest colour. A median would keep a ghost of what is often there.

    :param frames: ``(frame, channel, height, width)``, from 0 to 1.
    """

    def gap(picture: Tensor) -> Tensor:
        return (frames - picture).abs_().amax(1)

    middle = frames.median(0).values
    tolerance = (2.5 * gap(middle).median(0).values.median()).clamp(min=0.03)
    guesses = torch.cat([middle[None], frames[:_GUESSES]])
    share, best = torch.stack([(gap(g) < tolerance).float().mean(0) for g in guesses]).max(0)
    picture = guesses.take_along_dim(best[None, None], 0)[0]
    unknown = (share < (0.75 if hidden else 0.1)).cpu().numpy()
    if hidden:
        unknown = ndimage.binary_fill_holes(ndimage.binary_dilation(unknown, iterations=2))
    filled = filled_in(picture.movedim(0, -1).cpu().numpy(), ~unknown)
    picture = torch.from_numpy(filled).to(frames).movedim(-1, 0)
    for reach in (2 * tolerance, tolerance):
        near = (gap(picture) < reach).unsqueeze(1).float()
        picture = ((near * frames).sum(0) + picture / 2) / (near.sum(0) + 0.5)
    return picture


def own_share(stage: Stage, shared: np.ndarray) -> float:
    """The share of a sequence's background that is not the shared one, or 0 if it is slight.

    A thing that stays put is in the sequence's median too, but its outline changes.
    """
    own = relit(stage.background, shared, stage.light).astype(np.float32)
    differs = (strongest(cv2.absdiff(own, shared)) > max(stage.floor, 12)).view(np.uint8)
    changes = np.any([stage.contrast(*stage.whole(n)[:2]) > stage.floor for n in stage.samples], 0)
    changes = cv2.dilate(changes.view(np.uint8), KERNEL)
    count, labels = cv2.connectedComponents(differs)
    outline = cv2.erode(differs, KERNEL, borderValue=0) < differs
    is_still = np.bincount(labels[outline], changes[outline] - 0.6, count) < 0
    share = float((is_still[labels] & ~changes.view(bool)).mean())
    return share * (share > _LEAST_SCENERY)


def panorama(stages: Sequence[Stage]) -> np.ndarray | None:
    """The one place that nearly all these moving cameras show, if there is one.

    Its middle is where they look on average. It is negative where none has looked.
    """
    height, width = stages[0].shape[:2]
    size, zoom = (3 * width, 3 * height), 1 / -(-max(height, width) // 160)
    poses = {0: translation(*np.add(stages[0].origin, (width, height)))}
    layers = {0: _placed(stages[0], poses[0], size)}
    for _ in range(2):  # Some overlap only those that come later.
        for k, stage in enumerate(stages):
            if k not in poses:
                if len(poses) <= 4 or len(poses) % 8 == 0:
                    key = detail(np.abs(_merged(list(layers.values()))), zoom)
                own = detail(stage.background, zoom)
                pose, match = aligned(key, own, locate(key, own))
                if match > _SAME_PLACE:
                    poses[k] = at_full_size(pose, zoom)
                    layers[k] = _placed(stage, poses[k], size)
        if len(poses) < len(stages) / 3:
            return None
    if len(poses) < 0.9 * len(stages):
        return None
    looks = [
        pose
        @ translation(*-stages[k].origin)
        @ [*stages[k].to_scene(n, np.array([width, height]) / 2), 1]
        for k, pose in poses.items()
        for n in stages[k].samples
    ]
    left, top = (
        (np.mean(looks, 0)[:2] - (width, height)).round().astype(int).clip(0, (width, height))
    )
    return _merged(list(layers.values()))[top : top + 2 * height, left : left + 2 * width].copy()


def _placed(stage: Stage, pose: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    picture = cv2.warpAffine(
        stage.background, pose[:2], size, None, cv2.INTER_LANCZOS4, cv2.BORDER_REPLICATE
    )
    known = cv2.warpAffine(stage.known.view(np.uint8), pose[:2], size, None, cv2.INTER_NEAREST)
    return np.atleast_3d(picture + 0.5).clip(0, 255).astype(np.uint8), known > 0


def _merged(layers: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    pictures, known = map(np.stack, zip(*layers, strict=True))
    anywhere = np.max(known, 0)
    picture = filled_in(median(pictures, known), anywhere)
    return np.where(anywhere[..., None], picture, -picture - 1e-3)
