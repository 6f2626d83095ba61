"""A CLAP in miniature, which redraws digests. A step of it takes a few milliseconds."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.nets.layers import mlp, waves
from clap_pyro.nets.learnt import WIDTH, as_pose, on_circles
from clap_pyro.rehearsal.excerpts import Excerpts
from clap_pyro.rehearsal.prior import Prior
from clap_pyro.runtime.devices import private_randomness

SIGMA_Z = 0.02
_LOOKS, _LOOK_NOISE = 8, 0.05
_PULL = 0.1
_BATCH, _RATE, _PRIOR_RATE = 16, 4e-3, 0.05

Weights = Callable[[float], Tensor | float]
"""From the share of the steps that is done to the laws' weight, for all concepts or for each."""


class Sketch(nn.Module):
    """Its pose has the ``angles`` first. Its look is pooled over an excerpt.

    :param given: each frame's pose, where that is a course and so is not read from the frame.
    """

    def __init__(self, stage: "Stage", moving: int, angles: int = 0, given: Tensor | None = None):
        super().__init__()
        size = stage.data.features.shape[-1]
        self.angles, self.given = angles, given
        self.trunk = mlp([size, WIDTH, WIDTH]).append(nn.SiLU())
        self.head, self.look = nn.Linear(WIDTH, moving + angles), nn.Linear(WIDTH, _LOOKS)
        self.waves = waves(moving + angles, WIDTH, 0.4)
        self.look_waves = waves(_LOOKS, WIDTH, 0.4)
        self.body = mlp([WIDTH, WIDTH, size])
        self.log_noise = nn.Parameter(torch.ones(moving))
        self.logits = nn.Parameter(torch.zeros(stage.prior.components, moving))

    @property
    def moving(self) -> int:
        return len(self.log_noise)

    def encode(self, data: Excerpts, rows: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(data.features[rows])
        pose = as_pose(self.head(hidden), self.angles) if self.given is None else self.given[rows]
        return pose, self.look(hidden.mean(1, keepdim=True))

    def decode(self, pose: Tensor, look: Tensor) -> Tensor:
        phases = self.waves(on_circles(pose, self.angles)) + self.look_waves(look)
        return 0.3 * self.body(phases.sin())

    def unwrapped(self, pose: Tensor) -> Tensor:
        """With whole turns added to each angle, so that it takes the short way between frames."""
        if not self.angles:
            return pose
        angles = pose[..., : self.angles].detach()
        turns = (angles.diff(dim=1, prepend=angles[:, :1]) / 2).round().cumsum(1)
        return pose - 2 * F.pad(turns, (0, self.moving - self.angles))

    @torch.no_grad()
    def change_axes(self, matrix: Tensor) -> None:
        """Multiply the concepts that are not angles by ``matrix``, which the decoder undoes.

        A concept that it leaves out must be near zero, and one that it adds starts as zero.
        """
        whole = torch.block_diag(torch.eye(2 * self.angles), matrix)
        self.head.weight = nn.Parameter(whole.T @ self.head.weight)
        self.head.bias = nn.Parameter(self.head.bias @ whole)
        self.waves.weight = nn.Parameter(self.waves.weight @ torch.linalg.pinv(whole).T)
        # Each concept takes the prior of the one that it is most like; a new one, the first's.
        source = torch.block_diag(torch.eye(self.angles), matrix).abs().argmax(0)
        self.log_noise = nn.Parameter(self.log_noise[source])
        self.logits = nn.Parameter(self.logits[:, source])

    @torch.no_grad()
    def shift(self, offsets: Tensor) -> None:
        """Subtract these from the concepts that are not angles, which the decoder undoes."""
        offsets = F.pad(offsets, (2 * self.angles, 0))
        self.head.bias.sub_(offsets)
        self.waves.bias.add_(self.waves.weight @ offsets)


class Stage:
    """Trains and scores sketches on some excerpts.

    :param effort: the share of each fit's steps that is taken.
    """

    def __init__(self, data: Excerpts, beta: float, effort: float) -> None:
        self.data, self.beta, self.effort, self.prior = data, beta, effort, Prior(data.x)
        self.held = torch.arange(data.held)
        self.means: Tensor | None = None
        """Where each excerpt's mean pose is to be, apart from its angles."""
        self.is_soft = True
        """Whether errors are blurred. Sharp outlines would curl one factor through two concepts."""

    def fit(
        self, sketch: Sketch, steps: int, weights: Weights = lambda _: 1, turns: bool = True
    ) -> None:
        """:param turns: let the laws turn the axes, which the networks do only slowly."""
        steps = round(steps * self.effort)
        mixing = torch.eye(sketch.moving - sketch.angles, requires_grad=turns)
        priors = [sketch.log_noise, sketch.logits]
        nets = [p for net in sketch.children() for p in net.parameters()]
        groups: list[dict] = [{"params": [*nets, mixing]}, {"params": priors, "lr": _PRIOR_RATE}]
        adam = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        for step in range(steps):
            adam.param_groups[0]["lr"] = _RATE * min((step + 1) / 30, 1, 3 - 3 * step / steps)
            rows = torch.randint(len(self.held), len(self.data), (_BATCH,))
            misses, costs = self._terms(sketch, rows, mixing)
            loss = self._error(misses) + self.beta * (weights(step / steps) * costs).sum()
            if self.means is not None:
                means = sketch.encode(self.data, rows)[0][..., sketch.angles :].mean(1)
                loss = (
                    loss + _PULL * ((means - self.means[rows]) / self.means.std(0)).square().mean()
                )
            adam.zero_grad()
            loss.backward()
            adam.step()
        if len(mixing):
            sketch.change_axes(mixing.detach())

    def teach(self, sketch: Sketch, outputs: Tensor, steps: int) -> None:
        """Make its head give these ``(excerpt, frame, output)``."""
        reader = nn.Sequential(sketch.trunk, sketch.head)
        adam = torch.optim.Adam(reader.parameters(), 3e-3, fused=True)
        for rows in torch.randint(len(self.data), (round(steps * self.effort), 32)):
            adam.zero_grad()
            (reader(self.data.features[rows]) - outputs[rows]).square().mean().backward()
            adam.step()

    @torch.no_grad()
    def loss(self, sketch: Sketch, held: bool = True) -> float:
        """The negative bound on held-out excerpts or trained ones, over the variance within them.

        A miss that lasts through an excerpt does not count, since an album makes up for it.
        """
        rows = self.held + len(self.held) * (not held)
        with private_randomness(torch.device("cpu"), 0):
            mixing = torch.eye(sketch.moving - sketch.angles)
            misses, costs = self._terms(sketch, rows.repeat(2), mixing)
        return (self._error(misses - misses.mean(1, keepdim=True)) + self.beta * costs.sum()).item()

    @torch.no_grad()
    def poses(self, sketch: Sketch, most: int | None = None) -> Tensor:
        return sketch.encode(self.data, torch.arange(len(self.data))[:most])[0]

    @torch.no_grad()
    def uses(self, sketch: Sketch) -> Tensor:
        """The share of the variance that each concept draws."""
        pose, look = sketch.encode(self.data, torch.arange(len(self.data))[:200])
        swapped = (pose.roll(1, 0).where(own, pose) for own in torch.eye(sketch.moving).bool())
        drawn = sketch.decode(pose, look)
        return torch.stack([self._error(sketch.decode(z, look) - drawn) / 2 for z in swapped])

    def _terms(self, sketch: Sketch, rows: Tensor, mixing: Tensor) -> tuple[Tensor, Tensor]:
        """What it misses of each frame, and each concept's cost."""
        pose, look = sketch.encode(self.data, rows)
        look = look + _LOOK_NOISE * torch.randn_like(look)
        if sketch.given is not None:
            return sketch.decode(pose, look) - self.data.sharp[rows], torch.zeros(1)
        mixing = torch.block_diag(torch.eye(sketch.angles), mixing)
        z = pose @ mixing + SIGMA_Z * torch.randn_like(pose)
        misses = sketch.decode(z @ mixing.inverse(), look) - self.data.sharp[rows]
        squares = self.prior.rotated(sketch.unwrapped(z) / SIGMA_Z, rows).square()
        noise = 1 + sketch.log_noise.exp()
        return misses, self.prior.cost(squares, rows, noise, sketch.logits.log_softmax(0))

    def _error(self, misses: Tensor) -> Tensor:
        misses = misses @ self.data.softening if self.is_soft else misses
        return misses.square().sum(-1).mean()
