"""One thing's share of the encoder and the decoder.

Encoding measures the thing, cuts out its upright picture, and describes that. Decoding draws the
picture and puts it back. Both start from the pictures' principal components, and learn the rest.
"""

import math
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.nets.base import ImageShape
from clap_pyro.nets.layers import follow_range, mlp
from clap_pyro.nets.scene.background import View
from clap_pyro.nets.scene.gauge import Gauge, Parts, Reading, layers, painted
from clap_pyro.nets.scene.layout import Thing
from clap_pyro.nets.scene.pose import Pose

_SPARE_FEATURES = 24
_WIDTH = 96
_NUDGE, _ANCHOR_PIXELS, _ANCHOR_FEATURES = 0.05, 12.0, 4
PIXEL_STEP = 0.1
"""Scales what is learnt for each pixel, which Adam would otherwise shake too hard."""


def picture_size(thing: Thing) -> tuple[int, int]:
    """Small pictures are drawn finer than the frame, and very large ones coarser."""
    left, top, right, bottom = thing.window
    area = max((right - left) * (bottom - top), 1)
    zoom = min(max(math.sqrt(1200 / area), 1), 1.5, math.sqrt(4096 / area))
    return max(round((bottom - top) * zoom), 2), max(round((right - left) * zoom), 2)


def upright_pictures(thing: Thing, cover: Tensor, view: View, reading: Reading) -> Tensor:
    picture = layers(cover, view, reading)
    return reading.pose.upright(picture, thing.window, picture_size(thing)).flatten(1)


def _silent(network: nn.Sequential) -> nn.Sequential:
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network


class Figure(nn.Module):
    mean: Tensor
    basis: Tensor
    spread: Tensor
    bounds: Tensor

    def __init__(self, shape: ImageShape, thing: Thing) -> None:
        super().__init__()
        self.thing, self.size = thing, (shape[0], shape[1])
        self.parts = {part: count for part, count in thing.parts(shape[2]).items() if count}
        self.picture_shape = (1 + shape[2], *picture_size(thing))
        pixels, features = math.prod(self.picture_shape), thing.picture + _SPARE_FEATURES
        self.gauge = Gauge(shape, thing)
        self.describe = _silent(
            mlp([features + shape[2], _WIDTH, _WIDTH, thing.picture + thing.free + 2])
        )
        self.imagine = mlp([thing.picture + thing.free + shape[2], _WIDTH, _WIDTH])
        self.retouch = _silent(mlp([_WIDTH, pixels]))
        anchored = "place" in self.parts and (thing.turning, thing.sizing) != ("none", "none")
        self.anchor = _silent(mlp([min(thing.picture, _ANCHOR_FEATURES), 2])) if anchored else None
        # Drawing undoes this matrix, so the laws can turn the free concepts without harm.
        self.mixing = nn.Parameter(torch.eye(thing.free)) if thing.free else None
        self.register_buffer("bounds", torch.zeros(2, thing.free))
        self.register_buffer("mean", torch.zeros(pixels))
        self.register_buffer("basis", torch.zeros(features, pixels))
        self.register_buffer("spread", torch.ones(()))
        with torch.no_grad():
            last = cast(nn.Linear, self.describe[-1])
            last.weight[2 : 2 + thing.free].normal_(std=_WIDTH**-0.5)

    def calibrate(self, cover: Tensor, view: View) -> None:
        pictures = upright_pictures(self.thing, cover, view, self.gauge(cover, view, True))
        self.mean.copy_(pictures.mean(0))
        count = min(len(self.basis), *pictures.shape)
        _, strengths, directions = torch.svd_lowrank(pictures - self.mean, count, niter=3)
        self.basis[:count] = directions.T
        self.spread.copy_((2 * strengths[0] / len(pictures) ** 0.5).clamp(min=1))

    def encode(self, cover: Tensor, view: View) -> Tensor:
        with torch.no_grad():
            reading = self.gauge(cover, view)
            pictures = upright_pictures(self.thing, cover, view, reading)
            features = (pictures - self.mean) @ self.basis.T / self.spread
            parts = self.gauge.concepts(reading)
        learnt = self.describe(torch.cat([4 * features, parts["colour"]], 1))
        nudge, parts["free"], picture = learnt.tensor_split([2, 2 + self.thing.free], 1)
        parts["picture"] = features[:, : self.thing.picture] + picture / 4
        if self.mixing is not None:
            parts["free"] = parts["free"] @ self.mixing
            if self.training:
                follow_range(self.bounds, parts["free"])
        nudge = _NUDGE * (reading.pose.turn() @ nudge.unsqueeze(2)).squeeze(2)
        parts["place"] = (
            parts["place"] + nudge - self._lever(parts, reading.pose) / self.gauge.reach
        )
        return torch.cat([parts[part] for part in self.parts], 1)

    def draw(self, codes: Tensor, canvas: Tensor) -> Tensor:
        parts: Parts = dict(zip(self.parts, codes.split(list(self.parts.values()), 1), strict=True))
        if self.mixing is not None:
            # A forecast may carry them past all that the decoder has learnt to draw.
            free = parts["free"] if self.training else parts["free"].clamp(*self.bounds)
            parts["free"] = free @ torch.linalg.inv_ex(self.mixing).inverse
        look = torch.cat(
            [parts[part] for part in ("picture", "free", "colour") if part in parts], 1
        )
        picture = self.mean + self.spread * parts["picture"] @ self.basis[: self.thing.picture]
        picture = picture + PIXEL_STEP * self.retouch(F.silu(self.imagine(4 * look)))
        reading = self.gauge.reading(parts)
        picture = painted(picture.unflatten(1, self.picture_shape), reading)
        pose = replace(reading.pose, place=reading.pose.place + self._lever(parts, reading.pose))
        cover, ink = pose.placed(picture, self.thing.window, self.size).tensor_split([1], 1)
        return torch.addcmul(ink, canvas, 1 - cover)

    def _lever(self, parts: Parts, pose: Pose) -> Tensor | float:
        """From the point about which a thing spins or grows to its middle, in pixels.

        Drawing undoes what encoding did with it, so only the laws move it: to where the place
        is simplest.
        """
        if self.anchor is None:
            return 0.0
        lever = _ANCHOR_PIXELS * self.anchor(parts["picture"][:, :_ANCHOR_FEATURES].detach())
        return (pose.turn() @ (pose.scale * lever).unsqueeze(2)).squeeze(2)
