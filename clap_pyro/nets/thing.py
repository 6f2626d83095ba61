"""One thing's share of the encoder and the decoder.

Encoding measures the thing's pose, cuts out its upright picture, and encodes that. Decoding draws
the picture and puts it back. Both start from the pictures' principal components, and learn the
rest. The pose has no weights, so training never alters it.
"""

import math
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.nets.layers import follow_range, mlp, within_range
from clap_pyro.nets.learnt import WIDTH
from clap_pyro.vision.embedding import Embedding
from clap_pyro.vision.estimates import spin_centre
from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.layout import Thing
from clap_pyro.vision.measurement import (
    Parts,
    PoseEstimator,
    View,
    painted,
    picture_size,
    upright_pictures,
)
from clap_pyro.vision.pose import Pose, moments

_SPARE_FEATURES = 24
_WIDTH = 96
_STRAIGHTENING = 0.1
_LEVER_FEATURES = 4
PIXEL_STEP = 0.1
"""Scales what is learnt for each pixel, which Adam would otherwise shake too hard."""


def starting_at_zero(network: nn.Sequential) -> nn.Sequential:
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network


def _named(values: Tensor, sizes: dict[str, int]) -> Parts:
    return dict(zip(sizes, values.split(list(sizes.values()), -1), strict=True))


class ThingAutoencoder(nn.Module):
    mean: Tensor
    basis: Tensor
    spread: Tensor
    bounds: Tensor
    lever: Tensor | None

    spare_outputs = 0

    def __init__(self, shape: ImageShape, thing: Thing) -> None:
        super().__init__()
        self.thing, self.size = thing, (shape[0], shape[1])
        self.parts = {part: count for part, count in thing.parts(shape[2]).items() if count}
        self.picture_shape = (1 + shape[2], *picture_size(thing))
        pixels, features = math.prod(self.picture_shape), thing.picture + _SPARE_FEATURES
        self.estimator = PoseEstimator(shape, thing)
        self.embedding = Embedding(features, thing.free) if thing.charted else None
        self.measures = {
            "features": features,
            "free": thing.free,
            **{"place": 2, "angle": 1, "size": 1 + (thing.sizing == "stretch"), "brightness": 1},
            **{"colour": shape[2], "symmetry": 1, "turn": 1, "scale": 2},
        }
        self.encoder = starting_at_zero(
            mlp(
                [
                    features + shape[2],
                    _WIDTH,
                    _WIDTH,
                    self.spare_outputs + thing.free + thing.picture,
                ]
            )
        )
        self.decoder = mlp([thing.picture + thing.free + shape[2], _WIDTH, _WIDTH])
        self.residual = starting_at_zero(mlp([_WIDTH, pixels]))
        # Drawing undoes this matrix, so the laws can turn the free concepts without harm.
        is_mixed = thing.free and not thing.rehearsed
        self.mixing = nn.Parameter(torch.eye(thing.free)) if is_mixed else None
        self.pose = mlp([features, WIDTH, WIDTH, thing.free]) if thing.rehearsed else None
        if self.pose:
            self.pose.requires_grad_(False)
        self.register_buffer("bounds", torch.zeros(2, thing.free))
        # A symmetric shape can spin only about its middle.
        may_wobble = thing.turning == "spin" and thing.symmetries == (1,)
        looks = 1 + min(thing.picture, _LEVER_FEATURES)
        self.register_buffer("lever", torch.zeros(looks, 2) if may_wobble else None)
        self.register_buffer("mean", torch.zeros(pixels))
        self.register_buffer("basis", torch.zeros(features, pixels))
        self.register_buffer("spread", torch.ones(()))
        if not thing.charted:
            last = cast(nn.Linear, self.encoder[-1])
            nn.init.normal_(last.weight[self.spare_outputs :][: thing.free], std=_WIDTH**-0.5)

    def calibrate(self, mask: Tensor, view: View) -> None:
        pictures = upright_pictures(self.thing, mask, view, self.estimator(mask, view, True))
        self.mean.copy_(pictures.mean(0))
        count = min(len(self.basis), *pictures.shape)
        _, strengths, directions = torch.svd_lowrank(pictures - self.mean, count, niter=3)
        self.basis[:count] = directions.T
        self.spread.copy_((2 * strengths[0] / len(pictures) ** 0.5).clamp(min=1))
        if self.embedding:
            self.embedding.calibrate(self._features(pictures))

    def calibrate_on_tracks(self, measures: Tensor, t: Tensor) -> None:
        """Find the point about which it spins, from ``(stretch, frame, measure)``."""
        if self.lever is not None:
            parts = _named(measures, self.measures)
            place, looks = parts["place"] * self.estimator.reach, self._looks(parts["features"])
            self.lever.copy_(spin_centre(place, parts["turn"][..., 0], looks, t))

    def measure(self, mask: Tensor, view: View) -> Tensor:
        """All that encoding needs of the pixels. Training does not change it."""
        measured = self.estimator(mask, view)
        features = self._features(upright_pictures(self.thing, mask, view, measured))
        found = self.estimator.concepts(measured, view) | {
            "features": features,
            "free": self.embedding(features)
            if self.embedding
            else 0 * features[:, : self.thing.free],
            "turn": measured.pose.angle.unsqueeze(1),
            "scale": measured.pose.scale,
        }
        if self.thing.turning == "swing":  # Its pose's place is the pivot.
            found["place"] = (moments(mask)[0] + view.origin) / self.estimator.reach
        return torch.cat([found[name] for name in self.measures], 1)

    def encode(self, measures: Tensor) -> Tensor:
        parts = _named(measures, self.measures)
        learnt = self.encoder(torch.cat([4 * parts["features"], parts["colour"]], 1))
        parts = self._with_learnt(parts, learnt)
        pose = Pose(parts["place"], parts["turn"][:, 0], parts["scale"])
        offset = self._to_middle(parts, pose)
        parts["place"] = parts["place"] - offset / self.estimator.reach
        return torch.cat([parts[part] for part in self.parts], 1)

    def deviations(self, error: Tensor, share: Tensor) -> Tensor:
        """Of the code, from a place's error in pixels and as a share of the thing's radius."""
        # A shape that is half cut away moves by half its radius, and may turn a quarter.
        others = share.unsqueeze(1).expand(-1, sum(self.parts.values())) / 2
        if self.thing.turning == "swing":  # Its angle is that of the arm from the pivot.
            left, top, right, bottom = self.thing.window
            arm = max(math.hypot(left + right, top + bottom) / 2, 1)
            turn = (error / (math.pi * arm)).minimum(share / 2)
            others = others.clone()
            others[:, self.parts.get("place", 0)] = turn
        if "place" not in self.parts:
            return others
        return torch.cat([error.unsqueeze(1) / self.estimator.reach, others[:, 2:]], 1)

    def draw(self, codes: Tensor, camera: Pose | None = None) -> tuple[Tensor, Tensor]:
        """The flat indices of the pixels that it may touch, and its mask and colour at them.

        :param camera: takes places in the frame to the scene.
        """
        parts = {"picture": codes[:, :0]} | _named(codes, self.parts)
        if self.thing.free and not self.training:
            # A forecast may carry them past all that the decoder has learnt to draw.
            parts["free"] = within_range(self.bounds, parts["free"])
        if self.mixing is not None:
            parts["free"] = parts["free"] @ torch.linalg.inv_ex(self.mixing).inverse
        look = torch.cat(
            [parts[part] for part in ("picture", "free", "colour") if part in parts], 1
        )
        picture = self.mean.addmm(self.spread * parts["picture"], self.basis[: self.thing.picture])
        picture = picture.add(self.residual(F.silu(self.decoder(4 * look))), alpha=PIXEL_STEP)
        measured = self.estimator.from_concepts(parts)
        picture = painted(picture.unflatten(1, self.picture_shape), measured)
        pose = replace(
            measured.pose, place=measured.pose.place + self._to_middle(parts, measured.pose)
        )
        if camera is not None:
            place = ((pose.place - camera.place).unsqueeze(1) @ camera.turn())[:, 0]
            pose = replace(pose, place=place / camera.scale)
        corner, box = pose.footprint(self.thing.window, self.size)
        shift = corner + (pose.place.new_tensor(box[::-1]) / 2 - self.estimator.reach)
        drawn = replace(pose, place=pose.place - shift).placed(picture, self.thing.window, box)
        down, across = (torch.arange(side, device=codes.device) for side in box)
        pixels = (corner[:, 1:] + down).unsqueeze(2) * self.size[1] + corner[:, :1, None] + across
        return pixels.flatten(1), drawn.flatten(2)

    def _features(self, pictures: Tensor) -> Tensor:
        return (pictures - self.mean) @ self.basis.T / self.spread

    def _with_learnt(self, parts: Parts, learnt: Tensor) -> Parts:
        free, picture = learnt.tensor_split([self.thing.free], 1)
        found = {"picture": parts["features"][:, : self.thing.picture] + picture / 4}
        if self.mixing is not None:
            free = parts["free"] + _STRAIGHTENING * free if self.embedding else free
            found["free"] = free @ self.mixing
        elif self.pose:
            # Adding nought ties them to the gradient, by which their range is followed.
            found["free"] = self.pose(parts["features"]) + 0 * free
        if self.thing.free and self.training:
            follow_range(self.bounds, found["free"])
        return parts | found

    def _to_middle(self, parts: Parts, pose: Pose) -> Tensor | float:
        """From the thing's place, about which it spins, to its middle, in pixels."""
        if self.lever is None:
            return 0.0
        lever = self._looks(parts.get("features", parts["picture"])) @ self.lever
        return (pose.turn() @ lever.unsqueeze(2)).squeeze(2)

    def _looks(self, features: Tensor) -> Tensor:
        return F.pad(features[..., : min(self.thing.picture, _LEVER_FEATURES)], (1, 0), value=1.0)
