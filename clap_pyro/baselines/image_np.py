"""A neural process over whole images (supplement B.2)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import pyro
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.episodes import Episode, FrameSet
from clap_pyro.laws.base import latent_normal
from clap_pyro.nets import Autoencoder
from clap_pyro.nets.layers import with_waves


def _relu_mlp(sizes: Sequence[int], normalise: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for pair in pairwise(sizes):
        layers += [
            nn.Linear(*pair),
            nn.LayerNorm(pair[1]) if normalise else nn.Identity(),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers[:-2])


def _resized(vectors: Tensor, size: int) -> Tensor:
    """Cut, or padded with zeros."""
    return nn.functional.pad(vectors, (0, size - vectors.shape[-1]))


class ImageNP(ConditionalModel):
    """g ~ N(T_f(mean T_a(encoder(y), x))), and y_t ~ N(decoder(g, x_t), σ_x²).

    The defaults are the paper's. The latent's site is ``law``.

    :param networks: makes an autoencoder for a code size. One gives the encoder, one the decoder.
    :param predictor: hidden sizes of an MLP from (g, x_t) to the decoder's code, for decoders
        that expect a small one. Without it, the decoder takes (g, x_t) itself. With it, the
        frames' mean code also skips ahead to g and on to the decoder, so both learn from the start.
    :param normalise: add LayerNorm to the hidden layers, which steadies short trainings.
    :param waves: give the MLPs sines of each input at this many frequencies, beside the input.
    :param bounded: keep the predictor's codes within 1 of their mean. Otherwise the first steps
        push a sprite off the canvas, where it stops learning.
    """

    centre: Tensor
    spread: Tensor

    def __init__(
        self,
        networks: Callable[[int], Autoencoder],
        input_size: int,
        sigma_x: float,
        *,
        representation: PositiveInt = 16,
        width: PositiveInt = 512,
        latent_size: PositiveInt = 512,
        predictor: Sequence[PositiveInt] = (),
        normalise: bool = False,
        waves: NonNegativeInt = 0,
        bounded: bool = False,
    ) -> None:
        reader = networks(representation)
        super().__init__(reader.shape, sigma_x)
        self.waves, self.bounded = waves, bounded
        input_size *= 1 + 2 * waves
        query_size = latent_size + input_size
        self.reader, self.painter = reader, networks(representation if predictor else query_size)
        self.reader.decoder = self.painter.encoder = nn.Identity()
        self.aggregator = _relu_mlp([representation + input_size, width, width, width], normalise)
        self.parser = _relu_mlp([width, width, width, 2 * latent_size], normalise)
        self.predictor = _relu_mlp(
            [query_size, *predictor, representation] if predictor else [], normalise
        )
        self.register_buffer("centre", torch.zeros(representation))
        self.register_buffer("spread", torch.ones(()))
        with torch.no_grad():
            # g starts out precise.
            self.parser.get_parameter("6.bias")[latent_size:] -= 2
            if predictor:
                for parameter in self.predictor[-1].parameters():
                    parameter.mul_(0.1)

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Also bring the fast encoders' faint first codes to the inputs' scale."""
        super().calibrate(images)
        if len(self.predictor):
            codes = self.reader.encode(images)
            self.centre.copy_(codes.mean(0))
            self.spread.copy_(codes.var(0).mean().sqrt().clamp(min=0.05))

    def model(self, episode: Episode) -> Tensor:
        self._register(episode)
        episode = self.encoded(episode)
        target = episode.target
        with pyro.plate("batch", len(target.mask), dim=-3):
            latent = self._sample_law(episode.context).squeeze(-2)
            latent = latent.expand(*latent.shape[:-2], target.mask.shape[1], -1)
            x = with_waves(target.x, self.waves).expand(*latent.shape[:-1], -1)
            codes = target.pack(torch.cat([latent, x], -1), 1)
            if len(self.predictor):
                codes = self._painter_codes(codes)
            with self._each_target(target), self._keeping_statistics():
                return self._sample_frames(self.painter.decode(codes), target)

    def guide(self, episode: Episode) -> None:
        self._register(episode)
        episode = self.encoded(episode)
        with pyro.plate("batch", len(episode.target.mask), dim=-3):
            self._sample_law(episode.context, episode.target)

    def encode(self, images: Tensor) -> Tensor:
        return ((self.reader.encode(images) - self.centre) / self.spread).unsqueeze(-2)

    def _painter_codes(self, query: Tensor) -> Tensor:
        codes = self.predictor(query) + _resized(query, len(self.centre)) / 2
        return self.centre + (codes.tanh() if self.bounded else codes)

    def _sample_law(self, *sets: FrameSet) -> Tensor:
        points = [
            torch.cat([s.loc.squeeze(-2), with_waves(s.x, self.waves)], -1)
            for s in sets
            if s.loc is not None
        ]
        weight = torch.cat([s.mask for s in sets], 1).unsqueeze(-1)
        weight = weight / weight.sum(1, keepdim=True).clamp(min=1)
        pairs = torch.cat(points, 1)
        parameters = self.parser((self.aggregator(pairs) * weight).sum(1))
        if len(self.predictor):
            mean_code = (pairs[..., : len(self.centre)] * weight).sum(1)
            loc, raw = parameters.chunk(2, -1)
            parameters = torch.cat([loc + _resized(mean_code, loc.shape[-1]), raw], -1)
        return pyro.sample("law", latent_normal(parameters[:, None, None]))
