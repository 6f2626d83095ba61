"""A scene's learnt part: from measures to concepts, and from concepts to frames."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from clap_pyro.data.episodes import Backgrounds, Evidence
from clap_pyro.nets.drawing import Backdrop, laid_over
from clap_pyro.nets.thing import ThingAutoencoder
from clap_pyro.vision.camera import CAMERA_ERROR
from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.pose import Pose

_SIGHTING = 3
"""After a thing's measures come its presence, its place's error, and the doubt about the rest."""


class Scene(nn.Module):
    """Things that are equal in the layout are one kind, and a batch axis of its networks."""

    background: Tensor
    usual: Tensor

    def __init__(self, shape: ImageShape, layout: Layout) -> None:
        super().__init__()
        self.layout, self.size = layout, (shape[0], shape[1])
        kinds = list(dict.fromkeys(layout.things))
        networks = nn.ModuleList(ThingAutoencoder(shape, kind) for kind in kinds)
        self.kinds = cast(Sequence[ThingAutoencoder], networks)
        self.members = [[k for k, own in enumerate(layout.things) if own == kind] for kind in kinds]
        owners = [self.kinds[kinds.index(thing)] for thing in layout.things]
        self.parts = {name: len(own) for name, own in layout.parts(shape[2]).items()}
        self.code_sizes = [sum(owner.parts.values()) for owner in owners]
        self.measure_sizes = [sum(owner.measures.values()) + _SIGHTING for owner in owners]
        self.backdrop = Backdrop(shape, layout)
        measured = layout.size or self.size
        # As frames are measured against it. The backdrop holds the one that is drawn.
        self.register_buffer("background", torch.zeros(*layout.canvas(measured), shape[2]))
        self.register_buffer("usual", torch.zeros(len(layout.concepts(shape[2]))))
        error = 2 * CAMERA_ERROR / min(measured)
        self._errors = [
            error * (c.kind == "camera") for c in layout.concepts(shape[2]) if not c.thing
        ]

    def features(self, measures: Tensor, thing: int) -> tuple[Tensor, Tensor]:
        """The principal components of a thing's upright picture, and whether it is present."""
        own = measures[..., : sum(self.measure_sizes)].split(self.measure_sizes, -1)[thing]
        kind = next(
            k for k, members in zip(self.kinds, self.members, strict=True) if thing in members
        )
        return own[..., : kind.measures["features"]], own[..., -_SIGHTING] > 0

    def encode(self, measures: Tensor) -> Evidence:
        *own, rest, in_scene = measures.split([*self.measure_sizes, len(self._errors), 1], 1)
        found: dict[int, Tensor] = {}
        for network, members in zip(self.kinds, self.members, strict=True):
            values = torch.cat([own[k] for k in members])
            codes = network.encode(values[:, :-_SIGHTING])
            present, error, doubt = values[:, -_SIGHTING:].T
            parts = codes, network.deviations(error, doubt), present.unsqueeze(1).expand_as(codes)
            found |= zip(members, torch.stack(parts).chunk(len(members), 1), strict=True)
        others = torch.stack(torch.broadcast_tensors(rest, rest.new_tensor(self._errors), in_scene))
        value, deviation, present = torch.cat([*(found[k] for k in sorted(found)), others], 2)
        return Evidence(value, deviation.detach(), present > 0)

    def decode(self, codes: Tensor, backgrounds: Backgrounds | None = None) -> Tensor:
        """A thing whose place is NaN is not drawn. Any other NaN stands for the usual value."""
        sizes = [*self.code_sizes, *self.parts.values()]
        absent = [part[:, :1, None] for part in codes.isnan().split(sizes, 1)]
        *own, tint, exposure, shift, level = codes.where(~codes.isnan(), self.usual).split(sizes, 1)
        camera = self._camera(shift) if shift.shape[1] else None
        frames, front = self._behind(level, camera, backgrounds)
        gain = 1 + exposure.unsqueeze(2) if exposure.shape[1] else 1.0
        if tint.shape[1]:
            frames = frames + tint.unsqueeze(2) / gain
        things: dict[int, tuple[Tensor, Tensor]] = {}
        for network, members in zip(self.kinds, self.members, strict=True):
            rows = torch.arange(len(codes), device=codes.device).repeat(len(members))
            pixels, drawn = network.draw(
                torch.cat([own[k] for k in members]), camera and camera[rows]
            )
            if (gone := torch.cat([absent[k] for k in members])).any():
                drawn = drawn * ~gone
            layers = drawn.chunk(len(members)) if len(members) > 1 else [drawn]  # A split copies.
            each = zip(pixels.chunk(len(members)), layers, strict=True)
            things |= zip(members, each, strict=True)
        order = self.layout.depth or range(len(things))
        frames = laid_over(frames, [things[k] for k in order], front if front.shape[1] else None)
        frames = frames * gain if exposure.shape[1] else frames.expand(len(codes), -1, -1)
        return frames.unflatten(2, self.size).movedim(1, -1)

    def _behind(
        self, level: Tensor, camera: Pose | None, backgrounds: Backgrounds | None
    ) -> tuple[Tensor, Tensor]:
        """The background at this mean brightness, and which of it lies in front of the things."""
        if backgrounds:
            assert isinstance(backgrounds.pictures, Tensor)
            pictures = backgrounds.pictures.movedim(-1, 1).to(level)
            layers = self.backdrop(pictures, backgrounds.rows, camera)
            means = pictures.mean((1, 2, 3))[backgrounds.rows]
        else:
            layers, means = self.backdrop(None, None, camera), self.backdrop.picture.mean()
        frames, front = layers.tensor_split([self.background.shape[2]], 1)
        return frames + (level[:, 0] - means)[:, None, None] if level.shape[1] else frames, front

    def _camera(self, codes: Tensor) -> Pose:
        turn, zoom = codes[:, 2:].T if codes.shape[1] > 2 else torch.zeros_like(codes.T)
        place = codes[:, :2] * codes.new_tensor(self.size[::-1]) / 2
        return Pose(place, turn, zoom.exp().unsqueeze(1).expand(-1, 2))
