"""Changes of a sketch's axes that gradients do not find: unmixing, pruning and closing circles."""

import copy
import math
from itertools import combinations, product

import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.nets.learnt import on_circles
from clap_pyro.rehearsal.sketch import SIGMA_Z, Sketch, Stage

MOST_MOVING = 6
_DIRECTIONS, _NOISES = 48, (1.0, 2.0, 5.0, 15.0, 50.0)
_SHEARS, _MOST_SHEAR = 100, 0.5
"""The second is in half turns for each deviation of the other concept."""
_FEWEST_SHEARED = 30
"""In fewer sequences, two motions are too often alike by chance."""
_GAIN = 2.5e-4
"""The least gain in the bound for which two axes are turned."""
_UNUSED, _NEEDED = 0.002, 0.45
"""A concept that draws less of the variance goes without a trial, and one that draws more stays."""
_SLACK = 0.5
"""In nats a frame. A smaller sketch is newer, and so may be this far behind."""
_HARMONICS, _OWN = 4, 0.7
"""A direction is a concept of its own if so much of its variance is no function of the angle."""
_HOLLOW, _ROUND = 0.24, 0.25
"""A ring's least radius over its median one, and its thinnest sector over its mean one."""
_WOUND = 0.75
"""Turned back by an angle, white concepts have a variance of 0.5, or of 1 if they turn with it."""


@torch.no_grad()
def unmix(stage: Stage, sketch: Sketch) -> bool:
    """Give each pair of concepts the two axes whose laws are cheapest. True if any has moved."""
    z = stage.poses(sketch, 64)[..., sketch.angles :]
    rows, matrix = torch.arange(len(z)), torch.eye(z.shape[-1])
    rotated, start = stage.prior.rotated(z / SIGMA_Z, rows), matrix.clone()
    turns = torch.arange(_DIRECTIONS) * math.pi / _DIRECTIONS
    squeeze = -(turns[:, None] - turns).sin().abs().clamp(min=1e-9).log()
    moving = [a for a, own in enumerate(z.unbind(-1)) if own.std(1, correction=0).mean() > SIGMA_Z]
    for pair in map(list, 2 * list(combinations(moving, 2))):
        spreads = (z @ matrix)[..., pair].std((0, 1))
        axes = torch.stack([turns.cos(), turns.sin()]) * spreads.prod().sqrt() / spreads[:, None]
        squares = (rotated @ (matrix[:, pair] @ axes)).square() + 1
        costs = _least_costs(stage, squares)
        totals = costs[:, None] + costs + squeeze
        if stage.beta * (totals[0, _DIRECTIONS // 2] - totals.min()) > _GAIN:
            best = list(divmod(int(totals.argmin()), _DIRECTIONS))
            matrix[:, pair] = matrix[:, pair] @ axes[:, best]
    if matrix.equal(start):
        return False
    sketch.change_axes(matrix)
    return True


@torch.no_grad()
def shear(stage: Stage, sketch: Sketch) -> Tensor:
    """``(concept, angle)``: how much of each other concept makes an angle's law cheapest.

    A picture's phase is read where it is strongest, so it takes in a twist or a bend.
    """
    matrix = torch.zeros(sketch.moving - sketch.angles, sketch.angles)
    if stage.data.sequences < _FEWEST_SHEARED:
        return matrix
    z = sketch.unwrapped(stage.poses(sketch, 64))
    rotated = stage.prior.rotated(z / SIGMA_Z, torch.arange(len(z)))
    for other, angle in product(*map(range, matrix.shape)):
        own = sketch.angles + other
        amounts = torch.linspace(-1, 1, 2 * _SHEARS + 1) * _MOST_SHEAR / z[..., own].std()
        sheared = rotated[..., [angle]] + rotated[..., [own]] * amounts.nan_to_num(0, 0, 0)
        costs = _least_costs(stage, sheared.square() + 1)
        if stage.beta * (costs[_SHEARS] - costs.min()) > _GAIN:
            matrix[other, angle] = amounts[costs.argmin()]
            rotated[..., angle] = sheared[..., costs.argmin()]
    return matrix


def pruned(stage: Stage, sketch: Sketch) -> Sketch:
    """Without the concepts that the others can stand in for, by the held-out bound."""
    if unmix(stage, sketch):
        stage.fit(sketch, 200)
    while sketch.moving > max(sketch.angles, 1):
        use, weakest = stage.uses(sketch)[sketch.angles :].min(0)
        if use > _NEEDED:
            break
        trial, is_weakest = copy.deepcopy(sketch), F.one_hot(weakest + sketch.angles, sketch.moving)
        if use > _UNUSED:
            stage.fit(trial, 200, lambda done, own=is_weakest: 1 + 100 * done**2 * own)  # type: ignore[misc]
        trial.shift(stage.poses(trial, 64)[..., trial.angles :].mean((0, 1)))
        kept = is_weakest[sketch.angles :] == 0
        trial.change_axes(torch.eye(len(kept))[:, kept])
        if use > _UNUSED:
            stage.fit(trial, 250)
            if stage.loss(trial) > stage.loss(sketch) + _SLACK * stage.beta:
                break
        sketch = trial
    return sketch


def grown(stage: Stage, sketch: Sketch) -> Sketch:
    """Offer it two more concepts, for what it still misses, and keep those that earn their cost."""
    free, added = sketch.moving - sketch.angles, min(2, MOST_MOVING - sketch.moving)
    if added:
        sketch.change_axes(torch.eye(free, free + added))
        sketch.head.weight.data[-added:].normal_(std=0.01)
        sketch.waves.weight.data[:, -added:].normal_(std=0.3)
    stage.fit(sketch, 600, lambda done: min(max(2 * done - 0.6, 0.05), 1))
    return pruned(stage, sketch)


def in_polar(stage: Stage, sketch: Sketch) -> Sketch | None:
    """If its poses lie in a ring, a sketch that starts from their angle, radius and the rest."""
    known = 2 * sketch.angles
    z = stage.poses(sketch)[..., sketch.angles :].flatten(0, 1)
    if z.shape[1] < 2 or (plane := _ring(z := z - z.mean(0))) is None:
        return None
    ring = z @ plane
    free = torch.cat([ring.norm(dim=1, keepdim=True), _beside(z, ring)], 1)
    free = 0.3 * (free - free.mean(0)) / free.std(0)
    polar = Sketch(stage, sketch.angles + 1 + free.shape[1], sketch.angles + 1)
    polar.trunk.load_state_dict(sketch.trunk.state_dict())
    with torch.no_grad():
        hidden = F.pad(sketch.trunk(stage.data.features).flatten(0, 1), (0, 1), value=1.0)
        head = ridge(hidden, torch.cat([sketch.head(hidden[:, :-1])[:, :known], ring, free], 1))
        polar.head.load_state_dict({"weight": head[:-1].T, "bias": head[-1]})
        polar.waves.weight[:, : known + 2].normal_(std=0.7)
    stage.fit(polar, 500, lambda _: 0.3)
    return grown(stage, polar)


def unwound(stage: Stage, sketch: Sketch) -> Sketch | None:
    """If two concepts are a·cos θ and a·sin θ for its first angle θ, a sketch that starts from a.

    A bend of a travelling wave looks so to the pixels, and its law then has the wrong period.
    """
    if not sketch.angles or sketch.moving < sketch.angles + 2:
        return None
    angles, z = stage.poses(sketch).flatten(0, 1).tensor_split([sketch.angles], 1)
    angle = torch.pi * angles[:, :1]
    design = _harmonics(angle)
    z = torch.linalg.qr(z - design @ ridge(design, z)).Q * len(z) ** 0.5
    turned = torch.cat([z * angle.cos(), z * angle.sin()], 1)
    variances, axes = torch.linalg.eigh(turned.T @ turned / len(z))
    if variances[-1] < _WOUND:
        return None
    others = torch.linalg.svd(axes[:, -1].view(2, -1)).Vh[2:].T
    free = 0.3 * torch.cat([turned @ axes[:, -1:], z @ others], 1)
    wanted = torch.cat([on_circles(angles, sketch.angles), free], 1)
    trial = Sketch(stage, sketch.moving - 1, sketch.angles)
    trial.trunk.load_state_dict(sketch.trunk.state_dict())
    stage.teach(trial, wanted.unflatten(0, (len(stage.data), -1)), 600)
    trial.waves.weight.data[:, : 2 * sketch.angles].normal_(std=0.7)
    stage.fit(trial, 1000, lambda _: 0.3)
    stage.fit(trial, 600)
    return trial


def ridge(design: Tensor, wanted: Tensor) -> Tensor:
    """Least squares, a little damped."""
    design = design.double()
    gram = design.T @ design + 1e-5 * len(design) * torch.eye(design.shape[1])
    return torch.linalg.solve(gram, design.T @ wanted.double()).float()


def _least_costs(stage: Stage, squares: Tensor) -> Tensor:
    """Each candidate concept's cost on the first excerpts, at the noise that suits it."""
    rows = torch.arange(len(squares))
    each = [stage.prior.cost(squares, rows, torch.tensor(noise), 0) for noise in _NOISES]
    return torch.stack(each).amin(0)


def _harmonics(angle: Tensor) -> Tensor:
    """A Fourier basis, with its constant, at a column of angles in radians."""
    turns = angle * torch.arange(_HARMONICS + 1)
    return torch.cat([turns.cos(), turns.sin()], 1)


def _beside(z: Tensor, ring: Tensor) -> Tensor:
    """The components of the poses that neither their place in the ring nor its harmonics give."""
    design = torch.cat([ring, _harmonics(torch.atan2(*ring.T)[:, None])], 1)
    white = torch.linalg.qr(z).Q
    rest, sizes, _ = torch.linalg.svd(white - design @ ridge(design, white), full_matrices=False)
    return rest[:, sizes.square() > _OWN]


def _ring(z: Tensor) -> Tensor | None:
    """``(concept, 2)``: the plane in which centred points best surround an empty middle."""
    variances, axes = torch.linalg.eigh(z.T @ z / len(z))
    planes = axes * variances.clamp(min=1e-12).rsqrt()
    planes = planes @ torch.linalg.qr(torch.randn(400, z.shape[1], 2)).Q
    across, up = (z[torch.randperm(len(z))[:1500]] @ planes).unbind(-1)
    radii, sectors = across.hypot(up), (12 + 12 * torch.atan2(up, across) / math.pi).long() % 24
    counts = torch.zeros(len(planes), 24).scatter_add_(1, sectors, torch.ones_like(radii))
    hollow = radii.quantile(0.02, 1) / radii.quantile(0.5, 1)
    hollow, best = hollow.where(counts.amin(1) > _ROUND * counts.mean(1), 0).max(0)
    return planes[best] if hollow > _HOLLOW else None
