"""The scene's networks in runs of version 1, which learnt corrections to each measured place."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from clap_pyro.legacy.foreground import Foreground
from clap_pyro.legacy.grouping import in_order, separate
from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.drawing import laid_over
from clap_pyro.nets.layers import InFloat32, mlp
from clap_pyro.nets.scene import checked_layout, describe
from clap_pyro.nets.thing import PIXEL_STEP, ThingAutoencoder, starting_at_zero
from clap_pyro.vision.frames import ImageShape, as_float
from clap_pyro.vision.layout import Layout, Thing
from clap_pyro.vision.measurement import Parts, View
from clap_pyro.vision.pose import Pose

_NUDGE, _ANCHOR_PIXELS, _ANCHOR_FEATURES = 0.05, 12.0, 4


class _CorrectedThing(ThingAutoencoder):
    """No gradient passes through a correction. It still drifts a little with the shared layers."""

    spare_outputs = 2

    def __init__(self, shape: ImageShape, thing: Thing) -> None:
        super().__init__(shape, thing)
        pivots = (thing.turning, thing.sizing) != ("none", "none")
        self.lever = self.anchor = None
        if pivots and {"place", "picture"} <= self.parts.keys():
            self.anchor = starting_at_zero(mlp([min(thing.picture, _ANCHOR_FEATURES), 2]))

    def _with_learnt(self, parts: Parts, learnt: Tensor) -> Parts:
        parts = super()._with_learnt(parts, learnt[:, 2:])
        pose = Pose(parts["place"], parts["turn"][:, 0], parts["scale"])
        nudge = _NUDGE * (pose.turn() @ learnt[:, :2, None].detach()).squeeze(2)
        return parts | {"place": parts["place"] + nudge}

    @torch.no_grad()
    def _to_middle(self, parts: Parts, pose: Pose) -> Tensor | float:
        if self.anchor is None:
            return 0.0
        lever = _ANCHOR_PIXELS * self.anchor(parts["picture"][:, :_ANCHOR_FEATURES])
        return (pose.turn() @ (pose.scale * lever).unsqueeze(2)).squeeze(2)


class _Scene(nn.Module):
    """Each frame is read alone, against one background."""

    def __init__(self, shape: ImageShape, layout: Layout, given: dict[str, Any]) -> None:
        super().__init__()
        self.order = tuple(given.get("order", (1.0,)))
        masks = given.get("smooth", False), given.get("cut", (0.0, 1.0))
        self.foreground = Foreground(shape, layout.tint != "none", layout.hidden, *masks)
        things = nn.ModuleList(_CorrectedThing(shape, thing) for thing in layout.things)
        self.things = cast(Sequence[ThingAutoencoder], things)
        self.residual = nn.Parameter(torch.zeros(shape[2], shape[0], shape[1]))

    def calibrate(self, images: Tensor) -> None:
        self.foreground.calibrate(images.movedim(-1, 1))
        masks, view, _ = self._masks(images)
        for network, mask in zip(self.things, masks.unbind(1), strict=True):
            network.calibrate(mask, view)

    def encode(self, images: Tensor) -> Tensor:
        masks, view, tint = self._masks(images)
        with torch.no_grad():
            found = [t.measure(m, view) for t, m in zip(self.things, masks.unbind(1), strict=True)]
        codes = [thing.encode(own) for thing, own in zip(self.things, found, strict=True)]
        return torch.cat([*codes, tint], 1)

    def decode(self, codes: Tensor) -> Tensor:
        sizes = [sum(thing.parts.values()) for thing in self.things]
        *things, tint = codes.split([*sizes, codes.shape[1] - sum(sizes)], 1)
        background = (self.foreground.background + PIXEL_STEP * self.residual).flatten(1)
        frames = background + tint.unsqueeze(2) if tint.shape[1] else background.unsqueeze(0)
        drawn = (thing.draw(own) for thing, own in zip(self.things, things, strict=True))
        return laid_over(frames, drawn).unflatten(2, self.residual.shape[1:]).movedim(1, -1)

    @torch.no_grad()
    def _masks(self, images: Tensor) -> tuple[Tensor, View, Tensor]:
        frames = as_float(images.movedim(-1, 1).contiguous())
        mask, view, tint = self.foreground(frames)
        masks = separate(mask, view.difference, len(self.things))
        return in_order(masks, frames, self.order), view, tint


class CorrectedScene(Autoencoder):
    """It gives means alone, so every frame has the deviation ``sigma_z``."""

    separable = False

    def __init__(
        self, shape: ImageShape, code_size: int, *, layout: dict[str, Any] | None = None
    ) -> None:
        checked = checked_layout(layout, shape, code_size)
        scene = _Scene(shape, checked, layout or {})
        super().__init__(shape, InFloat32(scene.encode), InFloat32(scene.decode))
        self.scene = scene
        describe(self, checked)

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        self.scene.calibrate(as_float(images))
