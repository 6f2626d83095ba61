"""The generative query network (Eslami et al. 2018), with the paper's shared four-step core."""

from dataclasses import replace
from typing import Literal

import pyro
import torch
from pydantic import PositiveFloat, PositiveInt
from pyro.distributions import Normal
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.episodes import Episode
from clap_pyro.nets.base import ImageShape, as_float
from clap_pyro.nets.convlstm import ConvLSTMCell

_LATENT_CHANNELS = 3


def _spread(vectors: Tensor, like: Tensor) -> Tensor:
    return vectors[..., None, None].expand(-1, -1, *like.shape[-2:])


class _Tower(nn.Module):
    """Two residual stages with the input broadcast between them, averaged to one vector."""

    def __init__(self, channels: int, input_size: int, size: int, stride: int) -> None:
        super().__init__()
        half = max(size // 2, 1)
        self.stem = nn.Conv2d(channels, size, stride // 2, stride // 2)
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
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        self.last = nn.Conv2d(size, size, 1)

    def forward(self, images: Tensor, x: Tensor) -> Tensor:
        maps = self.stem(images).relu()
        maps = self.first(maps).relu() + self.first_skip(maps).relu()
        maps = torch.cat([maps, _spread(x, maps)], 1)
        return (
            self.last(self.second(maps).relu() + self.second_skip(maps).relu()).relu().mean((2, 3))
        )


class GQN(ConditionalModel):
    """r = Σ tower(y_c, x_c); a ConvLSTM draws latent maps ``z_0``, ``z_1``, ... and paints y_t.

    :param stride: the frame's side over the ConvLSTM map's.
    :param first_sigma_x: the pixel deviation, which falls to ``sigma_x`` over half the budget.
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
    ) -> None:
        super().__init__(shape, sigma_x)
        channels, scene = shape[2], representation + input_size
        self.input_size, self.steps, self.stride = input_size, steps, stride
        self.sigma_range = first_sigma_x, sigma_x
        self.tower = _Tower(channels, input_size, representation, stride)
        self.start = nn.Parameter(torch.randn(state, shape[0] // stride, shape[1] // stride) / 2)
        self.generator = ConvLSTMCell(scene + _LATENT_CHANNELS, state, kernel)
        self.inference = ConvLSTMCell(scene + 2 * state, state, kernel)
        self.read = nn.Conv2d(channels, state, stride, stride)
        self.prior = nn.Conv2d(state, 2 * _LATENT_CHANNELS, kernel, padding=kernel // 2)
        self.posterior = nn.Conv2d(state, 2 * _LATENT_CHANNELS, kernel, padding=kernel // 2)
        # Upsampling and the canvas's 1 × 1 convolution are both linear, so they are one layer.
        self.paint = nn.ConvTranspose2d(state, channels, stride, stride)

    def model(self, episode: Episode) -> Tensor:
        target = episode.target
        with pyro.plate("batch", len(target.mask), dim=-3), self._each_target(target):
            canvas = self._unroll(self.encoded(episode), None)
            logits = self.paint(canvas).permute(0, 2, 3, 1) + self.mean_image.logit(0.02)
            return self._sample_frames(logits.sigmoid(), target)

    def guide(self, episode: Episode) -> None:
        self._register()
        target = episode.target
        assert target.y is not None
        with pyro.plate("batch", len(target.mask), dim=-3), self._each_target(target):
            self._unroll(self.encoded(episode), self.read(self._centred(target.y)))

    def encode(self, images: Tensor) -> Tensor:
        frames = self._centred(images.reshape(-1, *images.shape[-3:]))
        vectors = self.tower(frames, frames.new_zeros(len(frames), self.input_size))
        return vectors.view(*images.shape[:-3], 1, -1)

    def encoded(self, episode: Episode) -> Episode:
        context = episode.context
        if context.loc is not None or context.y is None:
            return episode
        vectors = self.tower(self._centred(context.y), context.pack(context.x, 1))
        return replace(episode, context=replace(context, loc=context.pad(vectors.unsqueeze(1), 2)))

    def set_progress(self, progress: float) -> None:
        first, last = self.sigma_range
        self.sigma_x = last + (first - last) * max(1 - 2 * progress, 0)

    def _unroll(self, episode: Episode, seen: Tensor | None) -> Tensor:
        """Draw each step's latent from the prior or, given the targets, from the posterior."""
        context, target = episode.context, episode.target
        assert context.loc is not None
        scene = context.loc.sum(1).expand(-1, target.mask.shape[1], -1)
        query = target.pack(torch.cat([scene, target.x], -1), 1)
        hidden = self.start.expand(len(query), -1, -1, -1)
        cell = canvas = belief = belief_cell = torch.zeros_like(hidden)
        query = _spread(query, hidden)
        for step in range(self.steps):
            if seen is None:
                parameters = self.prior(hidden)
            else:
                evidence = torch.cat([query, hidden, seen], 1)
                belief, belief_cell = self.inference(evidence, belief, belief_cell)
                parameters = self.posterior(belief)
            loc, raw = target.pad(parameters, 3).unsqueeze(2).chunk(2, -3)
            z = pyro.sample(f"z_{step}", Normal(loc, F.softplus(raw) + 1e-3).to_event(3))
            if seen is None or step < self.steps - 1:
                drive = torch.cat([query, target.pack(z.squeeze(2), 3)], 1)
                hidden, cell = self.generator(drive, hidden, cell)
                canvas = canvas + hidden
        return canvas

    def _centred(self, images: Tensor) -> Tensor:
        return 4 * (as_float(images) - self.mean_image).permute(0, 3, 1, 2)
