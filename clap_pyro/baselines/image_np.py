"""A neural process over whole images (supplement B.2)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import pyro
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.episodes import Episode, FrameSet
from clap_pyro.laws.base import latent_normal
from clap_pyro.nets import Autoencoder


def _relu_mlp(sizes: Sequence[int], normalise: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for pair in pairwise(sizes):
        layers += [
            nn.Linear(*pair),
            nn.LayerNorm(pair[1]) if normalise else nn.Identity(),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers[:-2])


class ImageNP(ConditionalModel):
    """g ~ N(T_f(mean T_a(encoder(y), x))), and y_t ~ N(decoder(g, x_t), σ_x²).

    The defaults are the paper's. The latent's site is ``law``.

    :param networks: makes an autoencoder for a code size. One gives the encoder, one the decoder.
    :param predictor: hidden sizes of an MLP from (g, x_t) to the decoder's code, for decoders
        that expect a small one. Without it, the decoder takes (g, x_t) itself.
    :param normalise: add LayerNorm to the hidden layers, which steadies short trainings.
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
    ) -> None:
        reader = networks(representation)
        super().__init__(reader.shape, sigma_x)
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

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Also bring the fast encoders' faint first codes to the inputs' scale."""
        super().calibrate(images)
        if len(self.predictor):
            codes = self.reader.encode(images)
            self.centre.copy_(codes.mean(0))
            self.spread.copy_(codes.var(0).mean().sqrt().clamp(min=0.05))

    def model(self, episode: Episode) -> Tensor:
        episode = self.encoded(episode)
        target = episode.target
        with pyro.plate("batch", len(target.mask), dim=-3):
            latent = self._sample_law(episode.context).squeeze(-2)
            latent = latent.expand(*latent.shape[:-2], target.mask.shape[1], -1)
            query = torch.cat([latent, target.x.expand(*latent.shape[:-1], -1)], -1)
            with self._each_target(target):
                means = self.painter.decode(self.predictor(target.pack(query, 1)))
                return self._sample_frames(means, target)

    def guide(self, episode: Episode) -> None:
        self._register()
        episode = self.encoded(episode)
        with pyro.plate("batch", len(episode.target.mask), dim=-3):
            self._sample_law(episode.context, episode.target)

    def encode(self, images: Tensor) -> Tensor:
        return ((self.reader.encode(images) - self.centre) / self.spread).unsqueeze(-2)

    def _sample_law(self, *sets: FrameSet) -> Tensor:
        points = [torch.cat([s.loc.squeeze(-2), s.x], -1) for s in sets if s.loc is not None]
        weight = torch.cat([s.mask for s in sets], 1).unsqueeze(-1)
        total = (self.aggregator(torch.cat(points, 1)) * weight).sum(1)
        parameters = self.parser(total / weight.sum(1).clamp(min=1))
        return pyro.sample("law", latent_normal(parameters[:, None, None]))
