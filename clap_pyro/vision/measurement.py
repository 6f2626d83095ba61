"""Measuring one thing in each frame, and writing its pose and light as concepts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.layout import Thing
from clap_pyro.vision.orientation import Orientation
from clap_pyro.vision.pose import Pose, centres, moments

_SIDE, _REACH, _POWERS, _LASTING = 20, 2.6, 5, 10

Parts = dict[str, Tensor]
"""Concepts, ``(frame, concept)``, under the names of :meth:`Thing.parts`."""


class View(NamedTuple):
    """Pictures of a thing, ``(frame, channel, height, width)``, as a difference from a background.

    :param origin: the place of each picture's middle in the scene, ``(frame, 2)``.
    :param behind: the scene's mean colour, where ``background`` is only black.
    :param sources: for each picture, another of its sequence. Calibration uses them.
    """

    difference: Tensor
    background: Tensor
    origin: Tensor
    behind: Tensor | None = None
    sources: Tensor | None = None


def cutouts(
    pictures: Sequence[np.ndarray],
    places: np.ndarray,
    behind: np.ndarray,
    device: torch.device | str = "cpu",
) -> tuple[Tensor, View]:
    """Mattes and paints of any sizes as one batch, with room for each to turn."""
    side = max(max(picture.shape[1:]) for picture in pictures)
    side = 2 * math.ceil(0.6 * side + 1)
    batch = np.zeros((len(pictures), len(pictures[0]), side, side), np.float32)
    for row, picture in zip(batch, pictures, strict=True):
        top, left = ((side - own) // 2 for own in picture.shape[1:])
        row[:, top : top + picture.shape[1], left : left + picture.shape[2]] = picture
    stack = torch.from_numpy(batch).to(device)
    mask, paint = stack[:, 0], stack[:, 1:]
    origin = stack.new_tensor(places) - moments(mask)[0]
    return mask, View(paint, torch.zeros_like(paint[:1]), origin, stack.new_tensor(behind))


class Measurement(NamedTuple):
    pose: Pose
    colour: Tensor
    brightness: Tensor
    symmetry: Tensor


class _ExpectedValue(nn.Module):
    """The usual value of a measure for things that look like this, by ridge regression.

    A disc and a square of one width have different moments. Taking the usual value away leaves
    a measure that says nothing of the look, and so survives a swap.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, features: int, measures: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(measures, features))
        self.register_buffer("bias", torch.zeros(measures))

    def forward(self, looks: Tensor) -> Tensor:
        return F.linear(looks, self.weight, self.bias)

    def calibrate(self, looks: Tensor, values: Tensor, sources: Tensor | None) -> None:
        x, y = looks - looks.mean(0), values - values.mean(0)
        ridge = x.T @ x + 1e-4 * len(x) * torch.eye(x.shape[1], device=x.device)
        if sources is not None:  # A look lasts. What changes in a sequence, such as blur, is none.
            ridge += _LASTING * (x - x[sources]).T @ (x - x[sources])
        weight = torch.linalg.solve(ridge, x.T @ y).T
        explained = (x @ weight.T).square().sum(0) / (y.square().sum(0) + 1e-9)
        chance = 2 * torch.linalg.solve(ridge, x.T @ x).trace() / len(x)
        self.weight.copy_(weight * (1 - chance / (explained + 1e-9)).clamp(min=0).unsqueeze(1))
        self.bias.copy_(values.mean(0) - self.weight @ looks.mean(0))


class PoseEstimator(nn.Module):
    """Every measure follows the thing exactly: move or turn it, and the measure moves with it."""

    dark: Tensor
    reach: Tensor

    def __init__(self, shape: ImageShape, thing: Thing) -> None:
        super().__init__()
        self.thing = thing
        self.orientation = Orientation(thing.symmetries)
        self.usual_size = _ExpectedValue(_POWERS**2, 2 if thing.sizing == "stretch" else 1)
        self.usual_light = _ExpectedValue(shape[2] ** 2, 1)
        self.register_buffer("dark", torch.zeros(shape[2]))
        self.register_buffer("reach", torch.tensor([shape[1], shape[0]]) / 2, persistent=False)

    def forward(self, mask: Tensor, view: View, calibrate: bool = False) -> Measurement:
        place, covariance = moments(mask)
        angle, symmetry = torch.zeros_like(place[:, 0]), torch.ones_like(place[:, 0])
        if self.thing.turning == "spin":
            harmonics = self.orientation.harmonics(mask, place, covariance)
            if calibrate:
                self.orientation.calibrate(harmonics)
            angle, symmetry = self.orientation(harmonics)
        elif self.thing.turning == "swing":
            pivot = place.new_tensor(self.thing.pivot) - view.origin
            place, arm = pivot, place - pivot
            covariance = covariance + arm.unsqueeze(2) * arm.unsqueeze(1)
            angle = torch.atan2(arm[:, 1], arm[:, 0]) - self.thing.rest
        pose = Pose(place, angle, torch.ones_like(place))
        if self.thing.sizing != "none":
            pose = self._sized(pose, covariance, mask, view, calibrate)
        return Measurement(pose, *self._light(mask, view, calibrate), symmetry.to(angle))

    def concepts(self, measured: Measurement, view: View) -> Parts:
        """Places run from -1 to 1, and so does an angle, once for each step of its symmetry."""
        pose, colour, brightness, symmetry = measured
        return {
            "place": (pose.place + view.origin) / self.reach,
            "angle": wrapped(pose.angle * symmetry / torch.pi).unsqueeze(1),
            "size": pose.scale[:, : 2 if self.thing.sizing == "stretch" else 1] - 1,
            "brightness": brightness - 1,
            "colour": (colour - self.dark) / brightness,
            "symmetry": symmetry.unsqueeze(1) / 4,
        }

    def from_concepts(self, parts: Parts) -> Measurement:
        """The inverse of :meth:`concepts`, given only the parts that the thing has."""
        zero = torch.zeros_like(parts["colour"][:, :1])
        symmetry = zero[:, 0] + (self.thing.symmetries[0] if self.thing.turning == "spin" else 1)
        if "symmetry" in parts:
            symmetry = (4 * parts["symmetry"][:, 0]).round().clamp(min=1)
        pose = Pose(
            parts["place"] * self.reach
            if self.thing.turning != "swing"
            else zero + zero.new_tensor(self.thing.pivot),
            parts.get("angle", zero)[:, 0] * torch.pi / symmetry,
            (1 + parts.get("size", zero)).clamp(min=0.05).expand(-1, 2),
        )
        brightness = 1 + parts.get("brightness", zero)
        return Measurement(pose, self.dark + brightness * parts["colour"], brightness, symmetry)

    def _sized(
        self, pose: Pose, covariance: Tensor, mask: Tensor, view: View, calibrate: bool
    ) -> Pose:
        variance = (pose.turn().mT @ covariance @ pose.turn()).diagonal(dim1=1, dim2=2)
        if self.thing.sizing == "zoom":
            variance = variance.mean(1, keepdim=True)
        size = variance.clamp(min=0.25).sqrt()
        standard = Pose(pose.place, pose.angle, size.expand(-1, 2))
        outline = standard.upright(
            mask.unsqueeze(1), (-_REACH, -_REACH, _REACH, _REACH), (_SIDE, _SIDE)
        )
        line = centres(_SIDE, -1.5, 1.5, mask.device)
        powers = line ** torch.arange(_POWERS, device=mask.device)[:, None] * (2 / _SIDE)
        looks = (powers @ outline @ powers.T).flatten(1)
        looks = looks / (looks[:, :1] + 1e-3) + F.pad(looks[:, :1], (0, _POWERS**2 - 1))
        if calibrate:
            self.usual_size.calibrate(looks, size.log(), view.sources)
        return Pose(pose.place, pose.angle, (size / self.usual_size(looks).exp()).expand(-1, 2))

    def _light(self, mask: Tensor, view: View, calibrate: bool) -> tuple[Tensor, Tensor]:
        """The colour that, laid over the background, best gives the thing's solid pixels."""
        mask = mask.flatten(1).unsqueeze(2)
        cubed = mask**3
        solid = cubed * mask
        total = view.difference.flatten(2) @ cubed + view.background.flatten(2) @ solid
        colour = total.squeeze(2) / (solid.sum(1) + 1e-6)
        if self.thing.lighting in ("none", "colour"):
            return colour, torch.ones_like(colour[:, :1])
        if calibrate and self.thing.lighting == "contrast":
            self.dark.copy_(view.background.mean((0, 2, 3)) if view.behind is None else view.behind)
        level = (colour - self.dark).abs().amax(1, keepdim=True).clamp(min=0.01)
        hue = (colour - self.dark) / level
        looks = (hue.unsqueeze(1) * F.pad(hue[:, 1:], (1, 0), value=1.0).unsqueeze(2)).flatten(1)
        if calibrate:
            self.usual_light.calibrate(looks, level.log(), view.sources)
        return colour, level / self.usual_light(looks).exp()


def wrapped(half_turns: Tensor) -> Tensor:
    return (half_turns + 1) % 2 - 1


def layers(mask: Tensor, view: View, measured: Measurement) -> Tensor:
    """A thing's mask, then what its one colour leaves unexplained."""
    mask = mask.unsqueeze(1)
    detail = torch.addcmul(
        view.difference, mask, view.background - measured.colour[..., None, None]
    )
    detail *= (4 * mask).clamp_(max=1).div_(measured.brightness[..., None, None])
    return torch.cat([mask, detail], 1)


def painted(picture: Tensor, measured: Measurement) -> Tensor:
    """From :func:`layers` to the mask, then the colour that is laid over the background."""
    mask, detail = picture[:, :1], picture[:, 1:]
    colour = mask * measured.colour[..., None, None] + detail * measured.brightness[..., None, None]
    return torch.cat([mask, colour], 1)


def picture_size(thing: Thing) -> tuple[int, int]:
    """Small pictures are drawn finer than the frame, and very large ones coarser."""
    left, top, right, bottom = thing.window
    area = max((right - left) * (bottom - top), 1)
    zoom = min(max(math.sqrt(1200 / area), 1), 1.5, math.sqrt(4096 / area))
    return max(round((bottom - top) * zoom), 2), max(round((right - left) * zoom), 2)


def upright_pictures(thing: Thing, mask: Tensor, view: View, measured: Measurement) -> Tensor:
    picture = layers(mask, view, measured)
    return measured.pose.upright(picture, thing.window, picture_size(thing)).flatten(1)
