"""The rehearsal from first to last: how many things move, in which coordinates, by which law."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from clap_pyro.laws.course import WAVES
from clap_pyro.nets.layers import with_waves
from clap_pyro.rehearsal.axes import MOST_MOVING, grown, in_polar, pruned, shear, unmix, unwound
from clap_pyro.rehearsal.courses import curves_through, grouped_poses
from clap_pyro.rehearsal.excerpts import MANY, Excerpts
from clap_pyro.rehearsal.gauge import cleared_means
from clap_pyro.rehearsal.sketch import Sketch, Stage

_FIRST_STEPS = 1000
_LEAST_EFFORT = 0.2
"""With less, no sketch has learnt enough to show that a course is shared."""
_NO_USE = 0.15
"""A pose with this loss on new sequences is of no use there, so the trained ones must decide."""
_SHARING = 1.0
"""In nats a frame. A shared course needs no frame to forecast, so it wins a near tie."""
_COURSE_AXES, _SPREAD = 4, 0.4
_MOST_ANGLES, _ANGLE_COST = 2, 0.3
"""The second is in nats a frame: an angle must be clearly better than a pair of numbers."""


@dataclass(frozen=True)
class Plan:
    """What a rehearsal finds.

    :param law: one that shares its courses between sequences, if that does best.
    :param encoder: the weights of what reads the pose, if it is read.
    :param law_weights: those that the law starts from.
    """

    moving: int
    angles: int = 0
    law: str | None = None
    law_options: dict[str, Any] = field(default_factory=dict)
    encoder: dict[str, Tensor] = field(default_factory=dict, repr=False)
    law_weights: dict[str, Tensor] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        if self.law:
            count = self.law_options.get("count", 1)
            return f"that the sequences share {count} course{'s' * (count > 1)}"
        angles = f", of which {self.angles} wrap{'s' * (self.angles == 1)}" * bool(self.angles)
        return f"{self.moving} degree{'s' * (self.moving > 1)} of freedom{angles}"


def rehearse(
    data: Excerpts, beta: float, effort: float, may_share: bool, may_wrap: bool = True
) -> Plan:
    """Start wide, prune, try shared courses and angles, and sharpen.

    :param beta: the price of a nat, as a share of the variance within a sequence.
    :param may_share: whether the law is free to be ``course`` or ``courses``.
    """
    stage = Stage(data, beta, effort)
    sketch = Sketch(stage, MOST_MOVING)
    # The laws wait until the concepts are in use, or they would switch the weakest off.
    stage.fit(sketch, _FIRST_STEPS, lambda done: min(max(2.5 * done - 0.25, 0.003), 1))
    sketch = pruned(stage, sketch)
    if may_share and effort >= _LEAST_EFFORT and data.sequences >= MANY:
        held = stage.loss(sketch) < _NO_USE
        shared = _one_course(stage, held), _several_courses(stage, held)
        loss, plan = min(shared, key=lambda found: found[0])
        if plan and loss < stage.loss(sketch, held) + _SHARING * beta:
            return plan
    while may_wrap and sketch.angles < _MOST_ANGLES and (polar := in_polar(stage, sketch)):
        if stage.loss(polar) > stage.loss(sketch) - _ANGLE_COST * beta:
            break
        sketch = polar
    stage.is_soft = False
    sketch = grown(stage, sketch)
    if (trial := unwound(stage, sketch)) and stage.loss(trial) < stage.loss(sketch):
        sketch = trial
    # Noise of one size in each concept favours axes at right angles, so these are now held.
    unmix(stage, sketch)
    stage.means = cleared_means(stage, sketch)
    stage.fit(sketch, 600 if stage.means is None else 1200, turns=False)
    if sketch.moving > sketch.angles:
        z = stage.poses(sketch)[..., sketch.angles :].flatten(0, 1)
        sketch.shift(z.mean(0))
        scales = _SPREAD / z.std(0).clamp(min=1e-3)
        order = stage.uses(sketch)[sketch.angles :].argsort(descending=True)
        sketch.change_axes(scales.diag()[:, order])
    weights = _pose(sketch) | {"shear": shear(stage, sketch)}
    return Plan(sketch.moving, sketch.angles, encoder=weights)


def _one_course(stage: Stage, held: bool) -> tuple[float, Plan | None]:
    features = with_waves(stage.data.x, WAVES)
    sketch = Sketch(stage, features.shape[-1], given=features)
    stage.fit(sketch, _FIRST_STEPS)
    return stage.loss(sketch, held), Plan(_COURSE_AXES, law="course")


def _several_courses(stage: Stage, held: bool) -> tuple[float, Plan | None]:
    data = stage.data
    if (found := grouped_poses(data)) is None:
        return math.inf, None
    groups, poses = found
    count, frames, moving = poses.shape
    sketch, reader = Sketch(stage, moving, given=poses[groups]), Sketch(stage, moving)
    stage.fit(sketch, _FIRST_STEPS)
    stage.teach(reader, poses[groups], _FIRST_STEPS)
    options = {"count": count, "waves": max(frames // 2, WAVES)}
    curves = curves_through(data.x[0], poses, options["waves"])
    plan = Plan(moving, 0, "courses", options, _pose(reader), {"curves": curves})
    return stage.loss(sketch, held) + stage.beta * math.log(count) / frames, plan


def _pose(sketch: Sketch) -> dict[str, Tensor]:
    return torch.nn.Sequential(*sketch.trunk, sketch.head).state_dict(prefix="pose.")
