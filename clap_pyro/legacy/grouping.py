"""How a run of version 1 shares one frame's foreground among its things."""

import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.vision.pose import centres, moments

_ROUNDS = 4
_COLOUR_PIXELS = 10.0
"""Opposite colours are twice this many pixels apart."""


def separate(mask: Tensor, difference: Tensor, count: int) -> Tensor:
    """Each thing's mask, ``(frame, thing, height, width)``, by k-means on place and colour."""
    if count == 1:
        return mask.unsqueeze(1)
    width = mask.shape[-1]
    weight, pixels = mask.flatten(1).topk(mask[0].numel() // 4, sorted=False)
    colour = difference.flatten(2).take_along_dim(pixels.unsqueeze(1), 2)
    colour = colour * (_COLOUR_PIXELS * (colour.square().sum(1, keepdim=True) + 1e-8).rsqrt())
    points = torch.cat([torch.stack([pixels % width, pixels // width], 1), colour], 1)

    def middles(weights: Tensor) -> Tensor:
        return weights @ points.mT / (weights.sum(-1, keepdim=True) + 1e-6)

    def distances(centres: Tensor) -> Tensor:
        return centres.square().sum(-1, keepdim=True) - 2 * centres @ points + lengths

    lengths, weight = points.square().sum(1, keepdim=True), weight.unsqueeze(1)
    solid = (4 * weight).clamp(max=1).square()
    centres = middles(weight)
    for found in range(count):
        farthest = (distances(centres).amin(1, keepdim=True) * solid).argmax(-1, keepdim=True)
        seed = points.take_along_dim(farthest, 2).mT
        centres = torch.cat([centres, seed], 1) if found else seed
    for _ in range(_ROUNDS):
        gaps = distances(centres)
        owned = (gaps == gaps.amin(1, keepdim=True)) * weight
        centres = middles(owned)
    masks = mask.new_zeros(len(mask), count, mask[0].numel())
    return masks.scatter_(2, pixels.unsqueeze(1).expand_as(owned), owned).unflatten(2, (-1, width))


def traits(masks: Tensor, frames: Tensor) -> Tensor:
    """What may tell things apart, on a last axis: x, y, size, outline and then colour."""
    middle, _ = moments(masks.flatten(0, 1))
    down, across = (centres(n, -n / 2, n / 2, masks.device) for n in masks.shape[2:])
    x, y = (
        torch.linalg.vander(line - at.unsqueeze(1), N=5)
        for line, at in zip((across, down), middle.unbind(1), strict=True)
    )
    # m[i, j] is the mean of xⁱ yʲ about the middle.
    m = (y.mT @ masks.flatten(0, 1) @ x).permute(2, 1, 0)
    mass = m[0, 0] + 1
    m = m / mass
    radius = (m[2, 0] + m[0, 2]).clamp(min=1).sqrt()
    # The means of (x + iy)ᵏ: a bar has the second, a triangle the third, a square the fourth.
    corners = torch.stack(
        [
            torch.complex(m[2, 0] - m[0, 2], 2 * m[1, 1]) / radius**2,
            torch.complex(m[3, 0] - 3 * m[1, 2], 3 * m[2, 1] - m[0, 3]) / radius**3,
            torch.complex(m[4, 0] - 6 * m[2, 2] + m[0, 4], 4 * (m[3, 1] - m[1, 3])) / radius**4,
        ],
        -1,
    )
    size = torch.stack([mass.sqrt(), mass / radius**2], -1).log()
    outline = torch.cat([corners.real, corners.imag, corners.abs()], -1).tanh()
    geometry = torch.cat([2 * middle / max(masks.shape[2:]), size, outline], -1)
    solid = masks.flatten(2).square()
    colour = solid @ frames.flatten(2).mT / (solid.sum(-1, keepdim=True) + 1e-3)
    return torch.cat([geometry.unflatten(0, masks.shape[:2]), colour], -1)


def in_order(masks: Tensor, frames: Tensor, order: tuple[float, ...]) -> Tensor:
    if masks.shape[1] == 1:
        return masks
    found = traits(masks, frames)
    ranks = (found @ F.pad(found.new_tensor(order), (0, found.shape[-1] - len(order)))).argsort(1)
    return masks[torch.arange(len(masks), device=masks.device).unsqueeze(1), ranks]
