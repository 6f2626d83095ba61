"""The scene's encoder and decoder: a background, and networks for each thing."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from clap_pyro.data.episodes import Evidence
from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder, MeasuringEncoder
from clap_pyro.nets.thing import PIXEL_STEP, ThingAutoencoder
from clap_pyro.vision.background import Foreground, View
from clap_pyro.vision.frames import ImageShape, as_float
from clap_pyro.vision.grouping import in_order, separate
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.visibility import Visibility, clear_frames


def _split(values: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """Each thing's share, and then the rest."""
    return values.split([*sizes, values.shape[1] - sum(sizes)], 1)


def _nearly_clamped(pixels: Tensor) -> Tensor:
    """A pixel beyond black or white keeps a little gradient."""
    return pixels.lerp(pixels.clamp(0, 1), 0.9)


def _gathered(frames: Tensor, pixels: Tensor) -> Tensor:
    """A background that all frames share is read as it is, so its gradient is one frame's size."""
    if len(frames) == len(pixels):
        return frames.gather(2, pixels)
    read = frames[0].gather(1, pixels[:, 0].flatten().expand(frames.shape[1], -1))
    return read.unflatten(1, pixels[:, 0].shape).transpose(0, 1)


class Scene(nn.Module):
    def __init__(
        self,
        shape: ImageShape,
        layout: Layout,
        networks: type[ThingAutoencoder] = ThingAutoencoder,
        has_deviations: bool = True,
    ) -> None:
        super().__init__()
        self.visibility = Visibility(len(layout.things)) if has_deviations else None
        self.layout = layout
        self.foreground = Foreground(shape, layout)
        things = nn.ModuleList(networks(shape, thing) for thing in layout.things)
        self.things = cast(Sequence[ThingAutoencoder], things)
        self.residual = nn.Parameter(torch.zeros(shape[2], shape[0], shape[1]))

    def calibrate(self, images: Tensor) -> None:
        images = images[clear_frames(images.movedim(-1, 1))]
        self.foreground.calibrate(images.movedim(-1, 1))
        masks, view = self._masks(images)
        for network, mask in zip(self.things, masks.unbind(1), strict=True):
            network.calibrate(mask, view)
        if self.visibility:
            self.visibility.calibrate(masks, view, self.foreground.noise)

    def calibrate_on_tracks(self, images: Tensor, t: Tensor) -> None:
        if any(thing.lever is not None for thing in self.things):
            *own, _ = self._by_thing(self.measure(images.flatten(0, 1)))
            for thing, measures in zip(self.things, own, strict=True):
                thing.calibrate_on_tracks(measures.unflatten(0, t.shape), t)

    @torch.no_grad()
    def measure(self, images: Tensor) -> Tensor:
        """Each thing's measures, the tint, and then the sightings."""
        masks, view = self._masks(images)
        found = [
            t.measure(mask, view) for t, mask in zip(self.things, masks.unbind(1), strict=True)
        ]
        sighting = self.visibility(masks, view, self.foreground.noise) if self.visibility else ()
        return torch.cat([*found, view.tint, *sighting], 1)

    def encode(self, measures: Tensor) -> Evidence:
        *own, rest = self._by_thing(measures)
        codes = [thing.encode(part) for thing, part in zip(self.things, own, strict=True)]
        if not self.visibility:
            return Evidence(torch.cat([*codes, rest], 1))
        tint, sighting = rest.tensor_split([-3 * len(self.things)], 1)
        seen, error, share = sighting.unflatten(1, (3, -1)).permute(1, 2, 0)
        deviations = list(map(ThingAutoencoder.deviations, self.things, error, share))
        present = [
            each.unsqueeze(1).expand_as(code) for each, code in zip(seen, codes, strict=True)
        ]
        # With no thing in view, the frame may not be of this scene at all.
        present.append(seen.amax(0).unsqueeze(1).expand_as(tint))
        return Evidence(
            torch.cat([*codes, tint], 1),
            torch.cat([*deviations, 0 * tint], 1),
            torch.cat(present, 1) > 0,
        )

    def decode(self, codes: Tensor) -> Tensor:
        *things, tint = _split(codes, [sum(f.parts.values()) for f in self.things])
        background = (self.foreground.background + PIXEL_STEP * self.residual).flatten(1)
        frames = background + tint.unsqueeze(2) if tint.shape[1] else background.unsqueeze(0)
        frames = _nearly_clamped(frames)
        # A thing covers a small part of the frame, so only that part is worked on.
        for network, own in zip(self.things, things, strict=True):
            pixels, drawn = network.draw(own)
            pixels = pixels.unsqueeze(1).expand(-1, len(background), -1)
            behind = _gathered(frames, pixels)
            mixed = torch.addcmul(drawn[:, 1:], behind, 1 - drawn[:, :1])
            frames = frames.expand(len(codes), -1, -1).clone()
            frames.scatter_add_(2, pixels, _nearly_clamped(mixed) - behind)
        return frames.unflatten(2, self.residual.shape[1:]).movedim(1, -1)

    def _by_thing(self, measures: Tensor) -> tuple[Tensor, ...]:
        return _split(measures, [sum(thing.measures.values()) for thing in self.things])

    @torch.no_grad()
    def _masks(self, images: Tensor) -> tuple[Tensor, View]:
        frames = as_float(images.movedim(-1, 1).contiguous())
        mask, view = self.foreground(frames)
        masks = separate(mask, view.difference, len(self.things))
        return in_order(masks, frames, self.layout.order), view


class _Half(nn.Module):
    """One direction of a network whose two directions share their weights."""

    def __init__(self, run: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, value: Tensor) -> Any:
        # Poses need more digits than bfloat16 has.
        with torch.autocast("cuda" if value.is_cuda else "cpu", enabled=False):
            return self.run(value)


class _Encoder(MeasuringEncoder):
    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.halves = _Half(scene.measure), _Half(scene.encode)
        self._calibrate = scene.calibrate_on_tracks

    def calibrate_on_tracks(self, images: Tensor, t: Tensor) -> None:
        self._calibrate(images, t)

    def measure(self, images: Tensor) -> Tensor:
        return self.halves[0](images)

    def encode(self, measures: Tensor) -> Evidence:
        return self.halves[1](measures)


class SceneAutoencoder(Autoencoder):
    """Things with a pose and a picture each, before a background. Concepts are single numbers.

    :param layout: a :class:`Layout`, which sets the number of concepts. ``--preset auto`` finds it.
    """

    separable = False

    def __init__(
        self, shape: ImageShape, code_size: int, *, layout: dict[str, Any] | None = None
    ) -> None:
        try:
            scene = self._networks(shape, Layout(**layout or {}))
        except ValidationError as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"model.network_options.scene.layout is wrong: {cause}") from None
        concepts = scene.layout.concepts(shape[2])
        if code_size != len(concepts):
            raise InputError(
                f"This scene's layout has {len(concepts)} concepts of one number, not {code_size} "
                'numbers in all. Drop the setting, or set model.networks = "patch".'
            )
        super().__init__(shape, _Encoder(scene), _Half(scene.decode))
        self.scene = scene
        self.descriptions = tuple(concepts)
        self.angles = tuple(a for a, concept in enumerate(concepts) if concept.kind == "angle")
        places = [a for a, concept in enumerate(concepts) if concept.kind == "place"]
        self.places = tuple(zip(places[::2], places[1::2], strict=True))

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        self.scene.calibrate(as_float(images))

    def _networks(self, shape: ImageShape, layout: Layout) -> Scene:
        return Scene(shape, layout)
