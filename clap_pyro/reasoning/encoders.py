"""Frozen encoders, and training the VAEs with the project's loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clap_pyro.data.grids import FactorGrid
from clap_pyro.reasoning.config import StudyConfig
from clap_pyro.reasoning.networks import discriminator, networks_for
from clap_pyro.reasoning.vae import VAE, Method, VaeELBO
from clap_pyro.runtime.config import TrainingConfig
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.training.loop import fit
from clap_pyro.training.task import Task
from clap_pyro.vision.frames import as_float

_ANNEALING_SHARE = 1 / 3  # 100,000 of the published 300,000 steps


@dataclass(frozen=True)
class Encoder:
    """A frozen encoder of uint8 images, with the way back to pixels from 0 to 1."""

    posterior: Callable[[Tensor], tuple[Tensor, Tensor | float]]  # its mean and deviation
    decode: Callable[[Tensor], Tensor]
    device: torch.device

    @torch.no_grad()
    def encode(self, images: np.ndarray) -> np.ndarray:
        return self.posterior(torch.from_numpy(images).to(self.device))[0].flatten(1).cpu().numpy()

    @torch.no_grad()
    def reconstruct(self, images: np.ndarray) -> np.ndarray:
        """Decode one draw from each posterior."""
        loc, scale = self.posterior(torch.from_numpy(images).to(self.device))
        return self.decode(loc + scale * torch.randn_like(loc)).clamp(0, 1).cpu().numpy()


def train_vae(
    grid: FactorGrid,
    method: Method,
    strength: float,
    seed: int,
    config: StudyConfig,
    out: Path,
    device: torch.device,
) -> Encoder:
    with private_randomness(device, seed):
        task = _VaeTask(grid, method, strength, seed, config, device)
    fit_to_the_end(task, out, {"grid": grid.name, "method": method, "strength": strength})
    vae = task.vae

    def posterior(images: Tensor) -> tuple[Tensor, Tensor]:
        normal = vae.posterior_dist(images)
        return normal.loc, normal.scale

    return Encoder(posterior, lambda z: vae.image_dist(z).probs, device)


def fit_to_the_end(task: Task, out: Path, description: Mapping[str, Any]) -> None:
    """Start or resume ``task`` in ``out``; its network is left with the last step's weights."""
    folder = RunFolder(out)
    with folder.claimed(resume=True):
        folder.describe({**description, "training": task.settings.model_dump()})
        latest = folder.checkpoint(latest=True) if folder.latest.exists() else None
        if latest is not None and latest.note["step"] == task.settings.steps:
            latest.restore(task.network)
        else:
            fit(task, folder, progress_bar=False)
    task.network.eval()


class _VaeTask(Task):
    def __init__(
        self,
        grid: FactorGrid,
        method: Method,
        strength: float,
        seed: int,
        config: StudyConfig,
        device: torch.device,
    ) -> None:
        options = config.vae
        self.grid, self.device, self.penalty_warmup = grid, device, options.penalty_warmup
        self.vae = VAE(grid.image_size, config.latents, networks_for(grid, config.networks))
        parts = nn.ModuleDict({"vae": self.vae})
        critic = None
        if method == "factor-vae":
            sizes = (config.latents, options.discriminator_width, options.discriminator_depth)
            critic = parts["discriminator"] = discriminator(*sizes)
        self.elbo = VaeELBO(method, strength, critic, pixel_weight=(64 / grid.image_size) ** 2)
        settings = TrainingConfig(
            steps=options.steps,
            seed=seed,
            batch_size=options.batch_size,
            learning_rate=options.learning_rate,
            warmup=0.02 if options.decay else 0.0,
            decay=options.decay,
            clip_norm=options.clip_norm,
            validations=4,
        )
        super().__init__(parts.to(device), settings)
        self.sample = self._images(512, np.random.default_rng(seed))
        self.vae.networks.calibrate(self.sample)

    def draw(self, rng: np.random.Generator, progress: float) -> Tensor:
        self.elbo.annealing = min(progress / _ANNEALING_SHARE, 1.0)
        if self.penalty_warmup:
            self.elbo.penalty_weight = min(progress / self.penalty_warmup, 1.0) ** 2
        return self._images(self.settings.batch_size, rng)

    def loss(self, batch: Tensor) -> Tensor:
        return self.elbo.differentiable_loss(self.vae.model, self.vae.guide, batch)

    def terms(self) -> dict[str, Tensor]:
        return self.elbo.last_terms

    def validate(self) -> dict[str, float]:
        guess = self.vae.image_dist(self.vae.posterior_dist(self.sample).loc).probs
        return {"validation": (guess - as_float(self.sample)).square().sum((1, 2, 3)).mean().item()}

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups: list[dict[str, Any]] = [{"params": list(self.vae.parameters())}]
        if self.elbo.discriminator is not None:
            groups.append(
                {"params": list(self.elbo.discriminator.parameters()), "betas": (0.5, 0.9)}
            )
        return groups

    def _images(self, count: int, rng: np.random.Generator) -> Tensor:
        images = self.grid.observe(self.grid.sample_factors(count, rng), rng)
        return torch.from_numpy(images).to(self.device)
