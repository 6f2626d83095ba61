"""What every family of image networks shares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from clap_pyro.concepts import HALF_TURNS, Concept, default_name, owned_name
from clap_pyro.data.episodes import Backgrounds, Episode, Evidence
from clap_pyro.errors import InputError
from clap_pyro.vision.frames import Clip, ImageShape, as_float, to_uint8


def to_patches(images: Tensor, size: int) -> Tensor:
    """``(frame, height, width, channel)`` to float ``(frame, patch, pixel)``."""
    count, height, width, channels = images.shape
    rows = images.reshape(count, height // size, size, width // size, size * channels)
    if images.dtype == torch.uint8 and size % 4 == 0 and not torch.compiler.is_compiling():
        # Moving the bytes four at a time is several times faster.
        rows = rows.contiguous().view(torch.int32)
    patches = rows.transpose(2, 3).contiguous().view(images.dtype)
    return as_float(patches.flatten(3).flatten(1, 2))


def from_patches(patches: Tensor, size: int, shape: ImageShape) -> Tensor:
    """The inverse of :func:`to_patches`."""
    height, width, channels = shape
    grid = patches.reshape(-1, height // size, width // size, size, size * channels)
    return grid.transpose(2, 3).reshape(-1, *shape)


class Measured(NamedTuple):
    """:param measures: for each clip, ``(frame, measure)``.

    :param backgrounds: ``(clip, height, width, channel)``, if each has its own.
    """

    measures: list[Tensor]
    backgrounds: Tensor | None


class MeasuringEncoder(nn.Module, ABC):
    """An encoder that reads a sequence as a whole. That is not learnt, so it is done once."""

    size: tuple[int, int] | None = None
    """The height and width at which it reads frames, where the data are finer than the model."""

    has_backgrounds = False

    @abstractmethod
    def calibrate_on(self, clips: Sequence[Clip]) -> None:
        """Before training, start from the statistics of these sequences."""

    @abstractmethod
    def measure(self, clips: Sequence[Clip]) -> Measured: ...

    @abstractmethod
    def encode(self, measures: Tensor) -> Evidence:
        """``(frame, measure)`` to ``(frame, code)``."""

    def forward(self, images: Tensor, backgrounds: Backgrounds | None = None) -> Evidence:
        """Read each frame alone, against the model's background or the one that it was drawn on."""
        clips = [Clip.of(frame[None]) for frame in to_uint8(as_float(images))]
        if not clips:
            return self(images.new_zeros(1, *images.shape[1:]))[:0]
        if backgrounds:
            assert isinstance(backgrounds.pictures, Tensor)
            for clip, picture in zip(
                clips, backgrounds.pictures[backgrounds.rows].cpu(), strict=True
            ):
                clip.background = picture.numpy()
        return self.encode(torch.cat(self.measure(clips).measures))


class Autoencoder(nn.Module):
    """An encoder from ``(..., height, width, channel)`` to ``(..., code)``, and its decoder.

    The encoder returns the codes, or an :class:`Evidence` of them.
    """

    float_frames = False
    """Hand the encoder floats from 0 to 1. The built-in ones take bytes too, which is faster."""

    separable = True
    """Whether either half can serve alone, as ``--encoder`` or ``--decoder``."""

    leaves_out_absent = False
    """Whether the decoder takes NaN for an absent concept, and then does not draw its thing."""

    descriptions: tuple[Concept, ...] = ()
    """Each concept's name, kind and owner, where the networks know them."""

    angles: tuple[int, ...] = ()
    """The concepts that are angles in half turns, and so wrap with period 2."""

    places: tuple[tuple[int, int], ...] = ()
    """The pairs of concepts that are a place, from -1 to 1 across and down the frame."""

    steadies_look = False
    """Whether training draws a target's still concepts with their spread over the context. A learnt
    look varies from frame to frame, and so will its law's draws, unless that costs pixels."""

    pose_size = 0
    """If the code starts with so many numbers of pose, a prediction also draws on the sequence's
    own frames, by interpolating over the pose what the decoder misses of them."""

    def __init__(self, shape: ImageShape, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = encoder
        self.decoder = decoder
        self.autocast = False

    def encode(self, images: Tensor) -> Tensor:
        """Take uint8 frames, or floats from 0 to 1."""
        return self._evidence(images).value

    def evidence(self, images: Tensor) -> Evidence:
        """:meth:`encode`'s values, with their deviations and presence if the encoder gives them."""
        has_own_encode = type(self).encode is not Autoencoder.encode
        return Evidence(self.encode(images)) if has_own_encode else self._evidence(images)

    def _evidence(self, images: Tensor) -> Evidence:
        images = as_float(images) if self.float_frames else images
        found = as_evidence(self._run(self.encoder, images.reshape(-1, *self.shape)))
        return found.map(lambda part: part.reshape(*images.shape[:-3], part.shape[-1]))

    def described(self, count: int) -> list[Concept]:
        """``descriptions``, or else what ``angles`` and ``places`` say of ``count`` concepts."""
        if self.descriptions:
            if len(self.descriptions) != count:
                raise InputError(
                    f"The networks describe {len(self.descriptions)} concepts, not {count}."
                )
            return list(self.descriptions)
        found = [Concept(default_name(a, False)) for a in range(count)]
        for a in self.angles:
            found[a] = Concept(f"angle_{a}", "angle", unit=HALF_TURNS, period=2)
        for thing, pair in enumerate(self.places, 1):
            for a, axis in zip(pair, "xy", strict=True):
                name = owned_name(axis, thing) if len(self.places) > 1 else axis
                found[a] = Concept(name, "place", thing)
        return found

    def decode(self, codes: Tensor) -> Tensor:
        images = self._run(self.decoder, codes.reshape(-1, codes.shape[-1]))
        return images.reshape(*codes.shape[:-1], *self.shape)

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Before training, start from the statistics of these frames."""
        for network in (self.encoder, self.decoder):
            if hasattr(network, "calibrate"):
                network.calibrate(as_float(images))  # type: ignore[operator]

    @torch.no_grad()
    def check_shapes(self, code_size: int) -> None:
        """Try both halves. A decoder with its channels first would else train on garbled frames."""
        frames, codes = (2, *self.shape), (2, code_size)
        was_training = self.training
        self.eval()
        for half, given, wanted in (("encoder", frames, codes), ("decoder", codes, frames)):
            # A subclass may do part of the work in its own encode or decode.
            own = getattr(type(self), half[:-1]) is not getattr(Autoencoder, half[:-1])
            outside = not type(self).__module__.startswith("clap_pyro.")
            try:
                run = getattr(self, half[:-1] if own and outside else half)
                parts = vars(as_evidence(run(torch.zeros(given)))).values()
                shapes = [tuple(part.shape) for part in parts if part is not None]
                found: object = next((shape for shape in shapes if shape != wanted), wanted)
            except Exception as error:
                found = f"{type(error).__name__}: {error}"
            if found != wanted:
                raise InputError(
                    f"The {half} {type(getattr(self, half)).__name__} must turn {given} into "
                    f"{wanted}, but it gave {found}. Frames are (frame, height, width, channel)."
                )
        self.train(was_training)

    def _run(self, network: nn.Module, value: Tensor) -> Any:
        if not self.autocast:
            return network(value)
        with torch.autocast(value.device.type, torch.bfloat16):
            result = network(value)
        return result.map(_in_float32) if isinstance(result, Evidence) else result.float()


def measured(encoder: MeasuringEncoder, episode: Episode) -> Episode:
    """With the measures of each sequence's context and targets, which are read together."""
    sets = {name: frames for name, frames in vars(episode).items() if frames.y is not None}
    images = to_uint8(as_float(torch.cat([frames.y for frames in sets.values()])))
    rows = torch.cat([frames.rows for frames in sets.values()]).cpu().numpy()
    x = torch.cat([frames.pack(frames.x, 1) for frames in sets.values()]).cpu().numpy()
    blank = np.zeros((1, *images.shape[1:]), np.uint8)
    clips = [
        Clip(images.__getitem__, at, x[at, 0] if x.shape[1] == 1 else None)
        if len(at)
        else Clip.of(blank)
        for at in (np.flatnonzero(rows == row) for row in range(len(episode.context.mask)))
    ]
    found = encoder.measure(clips)
    order = np.concatenate(
        [clip.indices if row in rows else [len(rows)] for row, clip in enumerate(clips)]
    )
    table = torch.cat(found.measures)[torch.from_numpy(order.argsort()[: len(rows)])]
    parts = table.split([len(frames.index) for frames in sets.values()])
    changed = {
        name: replace(sets[name], measures=part) for name, part in zip(sets, parts, strict=True)
    }
    episode = replace(episode, **changed)
    return replace(episode, context=replace(episode.context, background=found.backgrounds))


def as_evidence(codes: Tensor | Evidence) -> Evidence:
    if isinstance(codes, Tensor):
        return Evidence(codes)
    if not isinstance(codes, Evidence):
        raise TypeError(f"a network returns a tensor or an Evidence, not a {type(codes).__name__}")
    if codes.present is None:
        return codes
    if codes.present.dtype != torch.bool:
        raise TypeError("Evidence.present must be boolean")
    # An absent value may be NaN, but every code must decode.
    return replace(codes, value=codes.value.masked_fill(~codes.present & codes.value.isnan(), 0))


def _in_float32(value: Tensor) -> Tensor:
    return value.float() if value.is_floating_point() else value
