"""Where a thing is, how it is turned and how large it is, and the way to its upright picture.

Places are in pixels from the middle of the frame, across and down.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

Window = tuple[float, float, float, float]


def centres(count: int, low: float, high: float, device: torch.device) -> Tensor:
    """The middles of ``count`` cells from ``low`` to ``high``."""
    return low + (high - low) * (torch.arange(count, device=device) + 0.5) / count


@dataclass(frozen=True)
class Pose:
    """The point q of the upright picture lies at ``place + turn(angle) @ (scale * q)``."""

    place: Tensor
    angle: Tensor
    scale: Tensor

    def turn(self) -> Tensor:
        cos, sin = self.angle.cos(), self.angle.sin()
        return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))

    def upright(
        self, frames: Tensor, window: Window, size: tuple[int, int], beyond: str = "zeros"
    ) -> Tensor:
        """Cut the window out of ``(frame, channel, height, width)``, as ``size`` cells."""
        middle, half = _box(window, frames)
        linear = self.turn() * self.scale.unsqueeze(1)
        reach = frames.new_tensor(frames.shape[:1:-1]) / 2
        shift = self.place + linear @ middle
        return _resample(frames, linear * half / reach[:, None], shift / reach, size, beyond)

    def placed(self, pictures: Tensor, window: Window, size: tuple[int, int]) -> Tensor:
        """The inverse of :meth:`upright`, onto frames of ``size``."""
        middle, half = _box(window, pictures)
        linear = self.turn().mT / self.scale.unsqueeze(2)
        reach = pictures.new_tensor(size[::-1]) / 2
        shift = -(linear @ self.place.unsqueeze(2)).squeeze(2) - middle
        return _resample(pictures, linear * reach / half[:, None], shift / half, size)

    @torch.no_grad()
    def footprint(self, window: Window, size: tuple[int, int]) -> tuple[Tensor, tuple[int, int]]:
        """Boxes that hold each frame's window: their top left corners, and their one size."""
        middle, half = _box(window, self.place)
        linear = self.turn() * self.scale.unsqueeze(1)
        frame = half.new_tensor(size[::-1])
        # A cell of the picture is blended for half its width beyond the window.
        reach = (linear.abs() @ (half * 1.02 + 1)).amax(0).nan_to_num(torch.inf)
        sides = (2 * reach + 1).ceil().minimum(frame)
        corner = (self.place + linear @ middle + (frame - sides) / 2).nan_to_num(0).round()
        width, height = sides.int().tolist()
        return corner.clamp(min=0).minimum(frame - sides).long(), (height, width)

    def moved(self, frames: Tensor, goal: "Pose") -> Tensor:
        """Redraw frames that have this pose so that they have the pose ``goal``."""
        linear = self.turn() * (self.scale / goal.scale).unsqueeze(1) @ goal.turn().mT
        shift = self.place - (linear @ goal.place.unsqueeze(2)).squeeze(2)
        size = frames.shape[2], frames.shape[3]
        reach = frames.new_tensor(size[::-1]) / 2
        return _resample(frames, linear * reach / reach[:, None], shift / reach, size)

    def __getitem__(self, frames: Tensor) -> "Pose":
        return Pose(self.place[frames], self.angle[frames], self.scale[frames])


def _box(window: Window, like: Tensor) -> tuple[Tensor, Tensor]:
    low, high = like.new_tensor(window).view(2, 2)
    return (low + high) / 2, (high - low) / 2


def _resample(
    images: Tensor, linear: Tensor, shift: Tensor, size: tuple[int, int], beyond: str = "zeros"
) -> Tensor:
    # One matrix product, where affine_grid has a slow batched one.
    down, across = (centres(side, -1, 1, images.device) for side in size)
    points = F.pad(torch.cartesian_prod(down, across).flip(1), (0, 1), value=1.0)
    grid = torch.cat([linear, shift.unsqueeze(2)], 2).flatten(0, 1) @ points.T
    grid = grid.view(len(images), 2, *size).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode=beyond, align_corners=False)


def moments(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The middle, ``(frame, 2)``, and covariance, ``(frame, 2, 2)``, of each frame's mask."""
    down, across = (centres(n, -n / 2, n / 2, mask.device) for n in mask.shape[1:])
    powers = torch.arange(3, device=mask.device)
    raw = (down ** powers[:, None]) @ (mask @ across[:, None] ** powers)
    raw = raw / (raw[:, :1, :1] + 1e-3)
    middle = torch.stack([raw[:, 0, 1], raw[:, 1, 0]], -1)
    second = torch.stack([raw[:, 0, 2], raw[:, 1, 1], raw[:, 1, 1], raw[:, 2, 0]], -1)
    return middle, second.view(-1, 2, 2) - middle.unsqueeze(2) * middle.unsqueeze(1)
