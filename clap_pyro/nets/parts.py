"""Networks that read fixed parts of a frame, each with the same small encoder and decoder."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.layers import mlp, with_waves
from clap_pyro.vision.frames import ImageShape, as_float

Box = tuple[float, float, float, float]
"""Top, left, bottom and right, as shares of the frame."""

_WIDTH = 128
_GAIN_SPEED = 24.0
_STYLE_COMPONENTS = 48


class PartsAutoencoder(Autoencoder):
    """The code holds each part's numbers in turn: its content, then its style.

    If the parts cannot share the code equally, the last one goes short.

    :param boxes: the parts. A later box is cut out of the earlier ones that it overlaps.
    :param side: each part is resized to this many pixels a side, which magnifies a small one.
    :param style: how many of a part's numbers are style. They scale the decoder's features.
    """

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        *,
        boxes: Annotated[Sequence[Box], Field(min_length=1)] = ((0, 0, 1, 1),),
        side: Annotated[int, Field(ge=8, le=128, multiple_of=8)] = 40,
        style: NonNegativeInt = 0,
    ) -> None:
        cutter, each = _Cutter(shape, boxes, side), -(-code_size // len(boxes))
        style = min(style, each - 1)
        encoder = _Encoder(cutter, each - style, style, code_size)
        decoder = _Decoder(cutter, each - style, style)
        super().__init__(shape, encoder, decoder)


class _Cutter:
    """Between frames and their parts' ink, ``(frame, part, channel, side, side)``."""

    def __init__(self, shape: ImageShape, boxes: Sequence[Box], side: int) -> None:
        if not all(0 <= t < b <= 1 and 0 <= left < r <= 1 for t, left, b, r in boxes):
            raise InputError("Each box is [top, left, bottom, right], as shares from 0 to 1.")
        self.shape, self.side, self.parts = shape, side, len(boxes)
        self.pixels = shape[2] * side * side
        self.places = [(_span(t, b, shape[0]), _span(left, r, shape[1])) for t, left, b, r in boxes]

    def cut(self, images: Tensor) -> Tensor:
        ink, parts = 1 - as_float(images).movedim(-1, 1), []
        for rows, columns in reversed(self.places):
            parts.append(_resized(ink[..., rows, columns], (self.side, self.side)).clone())
            ink[..., rows, columns] = 0
        return torch.stack(parts[::-1], 1)

    def paste(self, parts: Tensor, background: Tensor) -> Tensor:
        frames = background.movedim(-1, 0).repeat(len(parts), 1, 1, 1)
        for part, (rows, columns) in zip(parts.unbind(1), self.places, strict=True):
            size = (rows.stop - rows.start, columns.stop - columns.start)
            frames[..., rows, columns] = 1 - _resized(part, size)
        return frames.movedim(1, -1)

    def components(self, images: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each part's mean, then the parts' principal directions and their deviations."""
        parts = self.cut(images).flatten(2)
        rows = (parts - parts.mean(0)).flatten(0, 1)[:1024]
        _, values, directions = torch.linalg.svd(rows, full_matrices=False)
        missing = max(count - len(values), 0)
        deviations = F.pad(values[:count], (0, missing)) / len(rows) ** 0.5
        return parts.mean(0), F.pad(directions[:count].T, (0, missing)), deviations.clamp(min=0.05)


def _span(start: float, stop: float, size: int) -> slice:
    first = min(round(start * size), size - 1)
    return slice(first, max(round(stop * size), first + 1))


def _resized(planes: Tensor, size: tuple[int, int]) -> Tensor:
    if planes.shape[-2:] == size:
        return planes
    if planes.shape[-2:] == (2 * size[0], 2 * size[1]):
        return F.avg_pool2d(planes, 2)
    return F.interpolate(planes, size, mode="bilinear", antialias=planes.shape[-1] > 2 * size[1])


class Standardise(nn.Module):
    """Each number gets unit variance, and then a gain that the ELBO closes on a spare one.

    :param always_open: true for the numbers that have no gain.
    """

    always_open: Tensor

    def __init__(self, size: int, always_open: Tensor | None = None) -> None:
        super().__init__()
        kept = torch.zeros(size, dtype=torch.bool) if always_open is None else always_open
        self.register_buffer("always_open", kept, persistent=False)
        self.norm = nn.BatchNorm1d(size, affine=False)
        self.gain = nn.Parameter(torch.zeros(size))

    def forward(self, code: Tensor) -> Tensor:
        gain = torch.sigmoid(2 + _GAIN_SPEED * self.gain)
        return self.norm(code) * gain.masked_fill(self.always_open, 1)


class _Encoder(nn.Module):
    mean: Tensor
    whitening: Tensor

    def __init__(self, cutter: _Cutter, content: int, style: int, code_size: int) -> None:
        super().__init__()
        self.cutter, self.code_size = cutter, code_size
        self.content = nn.Sequential(
            *_normalised(nn.Conv2d(cutter.shape[2], 24, 8, 4, 2, bias=False)),
            *_normalised(nn.Conv2d(24, 32, 3, 2, 1, bias=False)),
            nn.Flatten(),
            nn.Linear(32 * (cutter.side // 8) ** 2, _WIDTH, bias=False),
            nn.BatchNorm1d(_WIDTH),
            nn.SiLU(),
            mlp([_WIDTH, _WIDTH, content]),
        )
        # Style reads whitened pixels, where faint traits are as loud as the shade and the size.
        self.style = mlp([_STYLE_COMPONENTS, 96, style]) if style else None
        self.register_buffer("mean", torch.zeros(cutter.parts, cutter.pixels))
        self.register_buffer(
            "whitening", torch.zeros(cutter.pixels, _STYLE_COMPONENTS * (style > 0))
        )
        # Style is noise to the decoder at first, so a gain would close before it had been learned.
        is_style = torch.arange(code_size) % (content + style) >= content
        self.standardise = Standardise(code_size, is_style)

    def calibrate(self, images: Tensor) -> None:
        mean, directions, deviations = self.cutter.components(images, self.whitening.shape[1])
        self.mean.copy_(mean)
        self.whitening.copy_(directions / deviations)

    def forward(self, images: Tensor) -> Tensor:
        parts = self.cutter.cut(images)
        planes = (
            parts.flatten(0, 1)
            .movedim(1, -1)
            .contiguous()
            .view(-1, *parts.shape[-2:], parts.shape[2])
        )
        code = self.content(planes.permute(0, 3, 1, 2)).unflatten(0, parts.shape[:2])
        if self.style is not None:
            style = self.style((parts.flatten(2) - self.mean) @ self.whitening)
            code = torch.cat([code, style], -1)
        return self.standardise(code.flatten(1)[:, : self.code_size])


def _normalised(layer: nn.Conv2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True)]


class _Decoder(nn.Module):
    background: Tensor

    def __init__(self, cutter: _Cutter, content: int, style: int) -> None:
        super().__init__()
        self.cutter, self.sizes = cutter, [content, style]
        self.first = nn.Linear(5 * content, _WIDTH, bias=False)
        self.which_part = nn.Parameter(torch.zeros(cutter.parts, _WIDTH))
        self.features = nn.Sequential(nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.LayerNorm(_WIDTH))
        self.gate = nn.Linear(style, _WIDTH) if style else None
        self.mix = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.SiLU())
        self.paint = nn.Linear(_WIDTH, cutter.pixels, bias=False)
        self.mean = nn.Parameter(torch.zeros(cutter.parts, cutter.pixels))
        self.register_buffer("background", torch.ones(cutter.shape))

    def calibrate(self, images: Tensor) -> None:
        mean, directions, deviations = self.cutter.components(images, _WIDTH)
        self.mean.copy_(mean)
        self.paint.weight.copy_(directions * deviations.sqrt() / 2)
        self.background.copy_(images.mean(0))

    def forward(self, codes: Tensor) -> Tensor:
        cutter = self.cutter
        codes = F.pad(codes, (0, -codes.shape[-1] % cutter.parts))
        content, style = codes.unflatten(-1, (cutter.parts, -1)).split(self.sizes, -1)
        features = self.features(self.first(with_waves(2 * content, 2)) + self.which_part)
        if self.gate is not None:
            features = features * (1 + self.gate(style))
        ink = self.paint(self.mix(features)) + self.mean
        return cutter.paste(ink.unflatten(-1, (-1, cutter.side, cutter.side)), self.background)
