"""The generative query network (Eslami et al. 2018), with the paper's shared four-step core."""

from dataclasses import replace
from typing import Literal

import pyro
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from pyro.distributions import Normal
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.episodes import Episode
from clap_pyro.nets.base import from_patches, to_patches
from clap_pyro.nets.convlstm import ConvLSTMCell
from clap_pyro.nets.layers import mlp, standardised_linear, with_waves
from clap_pyro.vision.frames import ImageShape

_LATENT_CHANNELS = 3
_DENSE = 128


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def _spread(vectors: Tensor, like: Tensor) -> Tensor:
    return _channels_last(vectors[..., None, None].expand(-1, -1, *like.shape[-2:]))


def _tiled(frames: torch.Size, *maps: Tensor) -> list[Tensor]:
    return [each.repeat(frames.numel() // len(each), 1, 1, 1) for each in maps]


class _PatchConv(nn.Module):
    """A convolution of centred frames whose stride is its size, as one matrix product."""

    def __init__(self, channels: int, features: int, size: int) -> None:
        super().__init__()
        self.size, self.filters = size, nn.Linear(size * size * channels, features)

    def forward(self, images: Tensor, mean_image: Tensor) -> Tensor:
        patches, mean = to_patches(images, self.size), to_patches(mean_image[None], self.size)
        maps = standardised_linear(self.filters, patches, mean, gain=4)
        return maps.unflatten(1, (images.shape[1] // self.size, -1)).permute(0, 3, 1, 2)


class _Tower(nn.Module):
    """Two residual stages with the input broadcast between them, pooled to one vector."""

    def __init__(
        self, channels: int, input_size: int, size: int, stride: int, pool: nn.Module
    ) -> None:
        super().__init__()
        half = max(size // 2, 1)
        self.stem = _PatchConv(channels, size, stride // 2)
        self.first = nn.Sequential(
            nn.Conv2d(size, half, 3, padding=1), nn.ReLU(), nn.Conv2d(half, size, 2, 2)
        )
        self.first_skip = nn.Conv2d(size, size, 2, 2)
        self.second = nn.Sequential(
            nn.Conv2d(size + input_size, half, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(half, size, 3, padding=1),
        )
        self.second_skip = nn.Conv2d(size + input_size, size, 3, padding=1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.pool = pool

    def forward(self, images: Tensor, mean_image: Tensor, x: Tensor) -> Tensor:
        maps = self.stem(images, mean_image).relu()
        maps = self.first(maps).relu() + self.first_skip(maps).relu()
        maps = torch.cat([maps, _spread(x, maps)], 1)
        return self.pool(self.second(maps).relu() + self.second_skip(maps).relu())


class GQN(ConditionalModel):
    """r = Σ tower(y_c, x_c); a ConvLSTM draws latent maps ``z_0``, ``z_1``, ... and paints y_t.

    :param stride: the frame's side over the ConvLSTM map's.
    :param first_sigma_x: the pixel deviation, which falls to ``sigma_x`` over half the budget.
    :param waves: give the networks sines of each input at this many frequencies, beside the input.
    :param projection: dense layers pool the tower's map, and turn (r, x_t) into a map of this many
        channels. With 0, the standard average and broadcast are slow to learn where things are.
    """

    def __init__(
        self,
        shape: ImageShape,
        input_size: int,
        sigma_x: float,
        *,
        representation: PositiveInt = 256,
        state: PositiveInt = 128,
        steps: PositiveInt = 4,
        kernel: Literal[1, 3, 5] = 5,
        stride: Literal[4, 8] = 4,
        first_sigma_x: PositiveFloat = 2.0,
        waves: NonNegativeInt = 0,
        projection: NonNegativeInt = 0,
    ) -> None:
        super().__init__(shape, sigma_x)
        self.shape, self.stride = shape, stride
        self.input_size, self.steps, self.waves = input_size, steps, waves
        input_size *= 1 + 2 * waves
        channels, scene = shape[2], projection or representation + input_size
        self.sigma_range = first_sigma_x, sigma_x
        self.start = nn.Parameter(torch.randn(state, shape[0] // stride, shape[1] // stride) / 2)
        cells = self.start[0].numel()
        if projection:
            pool = nn.Sequential(nn.Flatten(), nn.Linear(representation * cells, _DENSE))
            self.normalise: nn.Module = nn.LayerNorm(_DENSE)
            self.project: nn.Module | None = mlp(
                [_DENSE + input_size, _DENSE, _DENSE, projection * cells]
            )
        else:
            pool = nn.Sequential(
                nn.Conv2d(representation, representation, 1),
                nn.ReLU(),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
            )
            self.normalise, self.project = nn.Identity(), None
        self.tower = _Tower(channels, input_size, representation, stride, pool)
        self.generator = ConvLSTMCell(scene + _LATENT_CHANNELS, state, kernel)
        self.inference = ConvLSTMCell(scene + 2 * state, state, kernel)
        self.read = _PatchConv(channels, state, stride)
        self.prior = nn.Conv2d(state, 2 * _LATENT_CHANNELS, kernel, padding=kernel // 2)
        self.posterior = nn.Conv2d(state, 2 * _LATENT_CHANNELS, kernel, padding=kernel // 2)
        # Upsampling and the canvas's 1 × 1 convolution are both linear, so they are one layer.
        self.paint = nn.Linear(state, stride * stride * channels)

    def model(self, episode: Episode) -> Tensor:
        self._register(episode)
        target = episode.target
        with pyro.plate("batch", len(target.mask), dim=-3), self._each_target(target):
            canvas = self._unroll(self.encoded(episode), None)
            frames, canvas = canvas.shape[:-3], canvas.flatten(0, -4)
            patches = self.paint(canvas.permute(0, 2, 3, 1).flatten(1, 2))
            logits = from_patches(patches, self.stride, self.shape) + self.mean_image.logit(0.02)
            return self._sample_frames(logits.sigmoid().unflatten(0, frames), target)

    def guide(self, episode: Episode) -> None:
        self._register(episode)
        target = episode.target
        assert target.y is not None
        with pyro.plate("batch", len(target.mask), dim=-3), self._each_target(target):
            self._unroll(self.encoded(episode), self.read(target.y, self.mean_image))

    def encode(self, images: Tensor) -> Tensor:
        frames = images.reshape(-1, *self.shape)
        x = with_waves(self.start.new_zeros(len(frames), self.input_size), self.waves)
        vectors = self.tower(frames, self.mean_image, x)
        return vectors.view(*images.shape[:-3], 1, -1)

    def encoded(self, episode: Episode) -> Episode:
        context = episode.context
        if context.loc is not None or context.y is None:
            return episode
        x = with_waves(context.pack(context.x, 1), self.waves)
        vectors = self.tower(context.y, self.mean_image, x)
        return replace(episode, context=replace(context, loc=context.pad(vectors.unsqueeze(1), 2)))

    def set_progress(self, progress: float) -> None:
        first, last = self.sigma_range
        self.sigma_x = last + (first - last) * max(1 - 2 * progress, 0)

    def _unroll(self, episode: Episode, seen: Tensor | None) -> Tensor:
        """Draw each step's latent from the prior or, given the targets, from the posterior."""
        context, target = episode.context, episode.target
        assert context.loc is not None
        scene = self.normalise(context.loc.sum(1)).expand(-1, target.mask.shape[1], -1)
        query = target.pack(torch.cat([scene, with_waves(target.x, self.waves)], -1), 1)
        hidden = _channels_last(self.start.expand(len(query), -1, -1, -1))
        cell = canvas = belief = belief_cell = torch.zeros_like(hidden)
        if self.project is None:
            query = _spread(query, hidden)
        else:
            query = self.project(query).unflatten(1, (*hidden.shape[2:], -1)).permute(0, 3, 1, 2)
        frames = query.shape[:1]
        for step in range(self.steps):
            if seen is None:
                parameters = self.prior(hidden)
            else:
                evidence = torch.cat([query, hidden, seen], 1)
                belief, belief_cell = self.inference(evidence, belief, belief_cell)
                parameters = self.posterior(belief)
            loc, raw = target.pad(parameters.unflatten(0, frames), 3).unsqueeze(-4).chunk(2, -3)
            z = pyro.sample(f"z_{step}", Normal(loc, F.softplus(raw) + 1e-3).to_event(3))
            z = target.pack(z.squeeze(-4), 3)
            if z.shape[:-3] != frames:  # An outer plate has added draws, each with its own state.
                frames, states = z.shape[:-3], (query, hidden, cell, canvas, belief, belief_cell)
                query, hidden, cell, canvas, belief, belief_cell = _tiled(frames, *states)
                seen = None if seen is None else _tiled(frames, seen)[0]
            if seen is None or step < self.steps - 1:
                drive = torch.cat([query, _channels_last(z.flatten(0, -4))], 1)
                hidden, cell = self.generator(drive, hidden, cell)
                canvas = canvas + hidden
        return canvas.unflatten(0, frames)
