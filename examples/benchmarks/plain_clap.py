"""CLAP-NP for boba-1 as one would first write it in PyTorch: the benchmark's yardstick.

It has the paper's layers and loss, channels first, a module for each concept, and stock Adam.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

CONCEPTS, SIGMA_Z, SIGMA_X = 3, 0.03, 0.1


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def blocks(layer: type, channels: list[int], *geometry: int) -> list[nn.Module]:
    return [
        part
        for before, after in pairwise(channels)
        for part in (layer(before, after, *geometry), nn.BatchNorm2d(after), nn.ReLU(inplace=True))
    ]


class Law(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed_concept, self.embed_input = mlp(1, 32, 16), mlp(1, 32, 16)
        self.aggregator, self.parser = mlp(32, 256, 256, 64), mlp(64, 128, 64)
        self.predictor = mlp(48, 128, 128, 1)

    def parse(self, x: Tensor, z: Tensor) -> Normal:
        points = self.aggregator(torch.cat([self.embed_concept(z), self.embed_input(x)], -1))
        loc, raw = self.parser(points.mean(1, keepdim=True)).chunk(2, -1)
        return Normal(loc, 0.01 + 2.99 * raw.sigmoid())

    def predict(self, g: Tensor, x: Tensor) -> Tensor:
        return self.predictor(torch.cat([g.expand(-1, x.shape[1], -1), self.embed_input(x)], -1))


class PlainClap(nn.Module):
    """Its methods take shuffled frames, ``(batch, frame, 3, 64, 64)``, whose first are targets."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *blocks(nn.Conv2d, [3, 32, 32, 64, 128], 4, 2, 1),
            *blocks(nn.Conv2d, [128, 256], 4),
            nn.Conv2d(256, 512, 1),
            nn.Flatten(),
            nn.Linear(512, CONCEPTS),
        )
        self.decoder = nn.Sequential(
            nn.Unflatten(1, (CONCEPTS, 1, 1)),
            *blocks(nn.ConvTranspose2d, [CONCEPTS, 128], 1),
            *blocks(nn.ConvTranspose2d, [128, 64], 4),
            *blocks(nn.ConvTranspose2d, [64, 32, 32, 32], 4, 2, 1),
            nn.ConvTranspose2d(32, 3, 4, 2, 1),
            nn.Sigmoid(),
        )
        self.laws = nn.ModuleList(Law() for _ in range(CONCEPTS))

    def loss(self, x: Tensor, y: Tensor, targets: int) -> Tensor:
        posterior = Normal(self.encoder(y.flatten(0, 1)).unflatten(0, y.shape[:2]), SIGMA_Z)
        z = posterior.rsample()
        frames = self.decoder(z[:, :targets].flatten(0, 1))
        total = -Normal(frames, SIGMA_X).log_prob(y[:, :targets].flatten(0, 1)).sum()
        for a, law in enumerate(self.laws):
            q = law.parse(x, z[..., a, None])
            p = law.parse(x[:, targets:], z[:, targets:, a, None])
            gaps = law.predict(q.rsample(), x[:, :targets]) - posterior.loc[:, :targets, a, None]
            total = total + 100 * (
                gaps.square().sum() / (2 * SIGMA_Z**2) + kl_divergence(q, p).sum()
            )
        log_q = Normal(posterior.loc.flatten(0, 1), SIGMA_Z).log_prob(z.flatten(0, 1).unsqueeze(1))
        tc = (log_q.sum(-1).logsumexp(1) - log_q.logsumexp(1).sum(-1)).mean()
        return total / len(y) + 1000 * (tc + (CONCEPTS - 1) * math.log(len(log_q)))

    def predict(self, x: Tensor, y: Tensor, targets: int) -> Tensor:
        z = self.encoder(y[:, targets:].flatten(0, 1)).view(len(y), -1, CONCEPTS)
        means = [
            law.predict(law.parse(x[:, targets:], z[..., a, None]).loc, x[:, :targets])
            for a, law in enumerate(self.laws)
        ]
        return self.decoder(torch.cat(means, -1).flatten(0, 1))
