"""The scene's networks in runs of version 1, which learnt corrections to each measured place."""

import torch
from torch import Tensor

from clap_pyro.nets.layers import mlp
from clap_pyro.nets.scene import Scene, SceneAutoencoder
from clap_pyro.nets.thing import ThingAutoencoder, starting_at_zero
from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.layout import Layout, Thing
from clap_pyro.vision.measurement import Parts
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


class CorrectedScene(SceneAutoencoder):
    """It gives means alone, so every frame has the deviation ``sigma_z``."""

    def _networks(self, shape: ImageShape, layout: Layout) -> Scene:
        return Scene(shape, layout, _CorrectedThing, has_deviations=False)
