"""The angle of a thing that spins: the turn that best fits it to the usual shape."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from clap_pyro.vision.pose import Pose, centres

_SIDE, _RINGS, _HARMONICS, _TURNS = 40, 6, 8, 96
_REACH = 2.2
"""Of the rings, in units of the thing's root-mean-square radius."""


class Orientation(nn.Module):
    """Turning a shape by θ multiplies its kth circular harmonic by exp(ikθ)."""

    basis: Tensor
    orders: Tensor
    templates: Tensor

    def __init__(self, symmetries: Sequence[int]) -> None:
        super().__init__()
        self.symmetries = sorted(symmetries)
        line = centres(_SIDE, -_RINGS, _RINGS, torch.device("cpu"))
        down, across = torch.cartesian_prod(line, line).unbind(1)
        rings = (
            1 - (torch.hypot(down, across)[:, None] - torch.arange(1, _RINGS + 1)).abs()
        ).relu()
        orders = torch.arange(1, _HARMONICS + 1)
        waves = torch.exp(1j * torch.atan2(down, across)[:, None] * orders)
        basis = torch.view_as_real(rings[..., None] * waves[:, None]).flatten(1) / _SIDE
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("orders", orders, persistent=False)
        self.register_buffer("templates", torch.zeros(len(symmetries), _RINGS, _HARMONICS, 2))

    def harmonics(self, mask: Tensor, middle: Tensor, covariance: Tensor) -> Tensor:
        """Complex ``(frame, ring, harmonic)``, whatever the thing's place and size."""
        radius = covariance.diagonal(dim1=1, dim2=2).sum(1, keepdim=True).clamp(min=1).sqrt()
        pose = Pose(middle, 0 * middle[:, 0], radius.expand(-1, 2))
        window = (-_REACH, -_REACH, _REACH, _REACH)
        values = pose.upright(mask.unsqueeze(1), window, (_SIDE, _SIDE)).flatten(1) @ self.basis
        return torch.view_as_complex(values.view(-1, _RINGS, _HARMONICS, 2))

    def symmetry(self, harmonics: Tensor) -> Tensor:
        """Which of the symmetries each frame has: the highest that holds nearly all its power."""
        power = harmonics.abs().square().sum(1)
        allowed = self.orders % self.orders.new_tensor(self.symmetries)[:, None] == 0
        holds = power @ allowed.T.to(power) > 0.9 * power.sum(1, keepdim=True)
        return (holds * torch.arange(len(allowed), device=power.device)).amax(1)

    def forward(self, harmonics: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's angle, and how many times a turn it looks the same."""
        kind = self.symmetry(harmonics)
        angle = self._fit(harmonics, torch.view_as_complex(self.templates)[kind])
        return angle, self.orders.new_tensor(self.symmetries)[kind]

    def calibrate(self, harmonics: Tensor) -> None:
        kinds = self.symmetry(harmonics)
        for kind, symmetry in enumerate(self.symmetries):
            shapes = harmonics[kinds == kind] * (self.orders % symmetry == 0)
            if not len(shapes):
                continue
            template = shapes[shapes.abs().sum((1, 2)).argsort()[len(shapes) // 2]]
            for _ in range(4):
                angle = self._fit(shapes, template)
                template = (shapes * self._turn(-angle)).mean(0)
            # Zero is the usual direction or, where there is none, the shape's own axis.
            usual = torch.exp(1j * symmetry * angle).mean()
            axis = max(symmetry, 2)
            own = -template[_RINGS // 2 :, axis - 1].sum().angle() / axis
            zero = usual.angle() / symmetry if usual.abs() > 0.3 else own
            self.templates[kind] = torch.view_as_real(template * self._turn(zero))

    def _turn(self, angle: Tensor) -> Tensor:
        return torch.exp(1j * angle[..., None, None] * self.orders)

    def _fit(self, harmonics: Tensor, template: Tensor) -> Tensor:
        overlap = (harmonics * template.conj()).sum(1)
        turns = centres(_TURNS, -torch.pi, torch.pi, overlap.device)
        angle = turns[(overlap @ self._turn(-turns)[:, 0].T).real.argmax(1)]
        # One step of Newton's method finishes what the grid began.
        rest = overlap * self._turn(-angle)[:, 0]
        step = (rest.imag * self.orders).sum(1) / (rest.real * self.orders**2).sum(1).clamp(
            min=1e-9
        )
        return angle + step.clamp(-torch.pi / _TURNS, torch.pi / _TURNS)
