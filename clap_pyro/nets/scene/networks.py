"""The scene's encoder and decoder: a background, and a figure for each thing."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder, ImageShape, as_float
from clap_pyro.nets.scene.background import Foreground, View
from clap_pyro.nets.scene.figure import PIXEL_STEP, Figure
from clap_pyro.nets.scene.grouping import in_order, separate
from clap_pyro.nets.scene.layout import Layout


class _Scene(nn.Module):
    def __init__(self, shape: ImageShape, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.foreground = Foreground(shape, layout)
        figures = nn.ModuleList(Figure(shape, thing) for thing in layout.things)
        self.figures = cast(Sequence[Figure], figures)
        self.retouch = nn.Parameter(torch.zeros(shape[2], shape[0], shape[1]))
        self.sizes = [sum(thing.parts(shape[2]).values()) for thing in layout.things]

    def calibrate(self, images: Tensor) -> None:
        self.foreground.calibrate(images.movedim(-1, 1))
        covers, view = self._things(images)
        for figure, cover in zip(self.figures, covers, strict=True):
            figure.calibrate(cover, view)

    def encode(self, images: Tensor) -> Tensor:
        covers, view = self._things(images)
        codes = [f.encode(cover, view) for f, cover in zip(self.figures, covers, strict=True)]
        return torch.cat([*codes, view.tint], 1)

    def decode(self, codes: Tensor) -> Tensor:
        *things, tint = codes.split([*self.sizes, codes.shape[1] - sum(self.sizes)], 1)
        canvas = self.foreground.background + PIXEL_STEP * self.retouch
        if tint.shape[1]:
            canvas = canvas + tint[..., None, None]
        for figure, own in zip(self.figures, things, strict=True):
            canvas = figure.draw(own, canvas)
        return canvas.lerp(canvas.clamp(0, 1), 0.9).movedim(1, -1)

    @torch.no_grad()
    def _things(self, images: Tensor) -> tuple[tuple[Tensor, ...], View]:
        frames = as_float(images.movedim(-1, 1).contiguous())
        cover, view = self.foreground(frames)
        covers = separate(cover, view.difference, len(self.figures))
        return in_order(covers, frames, self.layout.order).unbind(1), view


class _Half(nn.Module):
    """One direction of a network whose two directions share their weights."""

    def __init__(self, run: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.run = run

    def forward(self, value: Tensor) -> Tensor:
        # Poses need more digits than bfloat16 has.
        with torch.autocast("cuda" if value.is_cuda else "cpu", enabled=False):
            return self.run(value)


class SceneAutoencoder(Autoencoder):
    """Things with a pose and a picture each, before a background. Concepts are single numbers.

    :param layout: a :class:`Layout`, which sets the number of concepts. ``--preset auto`` finds it.
    """

    def __init__(
        self, shape: ImageShape, code_size: int, *, layout: dict[str, Any] | None = None
    ) -> None:
        try:
            scene = _Scene(shape, Layout(**layout or {}))
        except ValidationError as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"model.network_options.scene.layout is wrong: {cause}") from None
        parts = [part for part, _ in scene.layout.concepts(shape[2])]
        if code_size != len(parts):
            raise InputError(
                f"This scene's layout has {len(parts)} concepts of one number, not {code_size} "
                'numbers in all. Drop the setting, or set model.networks = "patch".'
            )
        super().__init__(shape, _Half(scene.encode), _Half(scene.decode))
        self.scene = scene
        self.angles = tuple(a for a, part in enumerate(parts) if part == "angle")
        places = [a for a, part in enumerate(parts) if part == "place"]
        self.places = tuple(zip(places[::2], places[1::2], strict=True))

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        self.scene.calibrate(as_float(images))
