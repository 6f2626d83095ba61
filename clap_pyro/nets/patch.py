"""The general fast networks: matrix products on 8 × 8 patches, and nothing else."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.data.episodes import Evidence
from clap_pyro.nets.base import Autoencoder, from_patches, to_patches
from clap_pyro.nets.layers import follow_range, mlp, standardised_linear, waves, within_range
from clap_pyro.vision.frames import ImageShape

PATCH = 8


def _patch_layout(shape: ImageShape) -> tuple[int, int]:
    height, width, channels = shape
    return (height // PATCH) * (width // PATCH), PATCH * PATCH * channels


def _to_pixels(logits: Tensor) -> Tensor:
    """A sigmoid that overshoots a little, so that finite logits reach black and white."""
    return logits.sigmoid().mul(1.04).sub_(0.02)


class PatchEncoder(nn.Module):
    """``(frame, height, width, channel)`` to ``(frame, code)``: one filter bank, then an MLP."""

    mean: Tensor
    gain: Tensor

    def __init__(
        self, shape: ImageShape, code_size: int, features: int = 16, width: int = 128
    ) -> None:
        super().__init__()
        patches, pixels = _patch_layout(shape)
        self.filters = nn.Linear(pixels, features)
        self.head = mlp([patches * features, width, width, code_size])
        self.register_buffer("mean", torch.zeros(patches, pixels))
        self.register_buffer("gain", torch.ones(()))

    def calibrate(self, images: Tensor) -> None:
        patches = to_patches(images, PATCH)
        self.mean.copy_(patches.mean(0))
        self.gain.copy_(1 / (patches - self.mean).square().mean().sqrt().clamp(min=0.05))

    def forward(self, images: Tensor) -> Tensor:
        features = standardised_linear(
            self.filters, to_patches(images, PATCH), self.mean, self.gain
        )
        return self.head(features.relu_().flatten(1))


class PatchDecoder(nn.Module):
    """``(frame, code)`` to pixels or their logits: sines, an MLP, then each patch's features."""

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        features: int = 24,
        width: int = 256,
        frequency: float = 1.0,
        leak: float = 0.0,
        logits: bool = True,
    ) -> None:
        super().__init__()
        patches, pixels = _patch_layout(shape)
        self.shape, self.leak, self.logits = shape, leak, logits
        self.waves = waves(code_size, width // 2, frequency * code_size**-0.5)
        self.body = mlp([width // 2, width, width, patches * features])
        self.paint = nn.Linear(features, pixels, bias=False)
        self.bias = nn.Parameter(torch.zeros(patches, pixels))

    def calibrate(self, images: Tensor) -> None:
        self.bias.copy_(to_patches(images, PATCH).mean(0).logit(0.02))

    def forward(self, codes: Tensor) -> Tensor:
        features = F.leaky_relu_(self.body(self.waves(codes).sin()), self.leak)
        features = features.unflatten(1, (len(self.bias), -1))
        logits = from_patches(self.paint(features).add_(self.bias), PATCH, self.shape)
        return logits if self.logits else _to_pixels(logits)


class MixingAutoencoder(Autoencoder):
    """The code is the encoder's output times a learned matrix, which decoding undoes.

    That matrix can turn the code's axes towards independent concepts without harming the picture,
    which the two networks could do only by changing in step.

    :param unmixed: how many of the code's first numbers the matrix leaves alone.
    """

    def __init__(
        self,
        shape: ImageShape,
        encoder: nn.Module,
        decoder: nn.Module,
        code_size: int,
        unmixed: int = 0,
    ) -> None:
        super().__init__(shape, encoder, decoder)
        self.unmixed = min(unmixed, code_size - 1)
        self.mixing = nn.Parameter(torch.eye(code_size - self.unmixed))

    def _evidence(self, images: Tensor) -> Evidence:
        found = super()._evidence(images)
        if found.deviation is not None or found.present is not None:
            return found  # These are measurements, which the laws must not turn.
        return Evidence(self._mixed(found.value, self.mixing))

    def decode(self, codes: Tensor) -> Tensor:
        return super().decode(self._mixed(codes, torch.linalg.inv_ex(self.mixing).inverse))

    def _mixed(self, codes: Tensor, matrix: Tensor) -> Tensor:
        if not self.unmixed:
            return codes @ matrix
        return torch.cat([codes[..., : self.unmixed], codes[..., self.unmixed :] @ matrix], -1)


class PatchAutoencoder(MixingAutoencoder):
    """The default networks, for any images whose sides are multiples of 8.

    :param leak: the patch features' slope below zero. Without one, a patch that seldom changes
        may stop learning.
    :param confine: outside training, decode each number within the range that it last had in
        training. A Gaussian law's draws leave a bounded factor's range, where the decoder is poor.
    """

    bounds: Tensor | None

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        *,
        encoder_features: PositiveInt = 16,
        encoder_width: PositiveInt = 128,
        decoder_features: PositiveInt = 24,
        decoder_width: PositiveInt = 256,
        frequency: PositiveFloat = 1.0,
        leak: NonNegativeFloat = 0.0,
        confine: bool = False,
    ) -> None:
        super().__init__(
            shape,
            PatchEncoder(shape, code_size, encoder_features, encoder_width),
            PatchDecoder(
                shape, code_size, decoder_features, decoder_width, frequency, leak, logits=False
            ),
            code_size,
        )
        self.register_buffer("bounds", torch.zeros(2, code_size) if confine else None)

    def _evidence(self, images: Tensor) -> Evidence:
        found = super()._evidence(images)
        if self.training and self.bounds is not None:
            follow_range(self.bounds, found.value)
        return found

    def decode(self, codes: Tensor) -> Tensor:
        if not self.training and self.bounds is not None:
            codes = within_range(self.bounds, codes)
        return super().decode(codes)
