"""CLAP as one of the study's encoders: a row of a puzzle is a sequence of three frames."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from clap_pyro.data import FrameStore, Sequences
from clap_pyro.data.grids import FactorGrid
from clap_pyro.reasoning.config import StudyConfig
from clap_pyro.reasoning.encoders import Encoder, fit_to_the_end
from clap_pyro.reasoning.networks import image_networks, networks_for
from clap_pyro.reasoning.puzzles import sample_puzzles
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.build import build, resolved
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.feed import Feed
from clap_pyro.training import Config
from clap_pyro.training.sequence_task import SequenceTask
from clap_pyro.training.validation import Validator, hold_out


def train_clap(
    grid: FactorGrid, seed: int, study: StudyConfig, out: Path, device: torch.device
) -> Encoder:
    """Like the VAEs, it sees every level of every factor, and it has their networks."""
    config, rng = clap_config(study, seed), np.random.default_rng([seed, 1])
    rows = Sequences(_Rows(grid, study.clap.rows, study.reasoning.rules, rng))
    domain, holdout = Domain.of(rows, config), hold_out(rows, None, config.episodes)
    with private_randomness(device, seed):
        clap = build(config.model, domain.shape, domain.scaling)
        assert isinstance(clap, HasLaws)
        size, kind = clap.concepts * clap.concept_size, networks_for(grid, study.networks)
        clap.autoencoder = image_networks(kind, grid.image_size, size, size)
    clap.calibrate(torch.from_numpy(grid.observe(grid.sample_factors(512, rng), rng)))
    clap.autoencoder.decoder = nn.Sequential(clap.autoencoder.decoder, nn.Sigmoid())
    clap.to(device).param_name = None
    validator = Validator(Feed(holdout.data, domain, device), holdout)
    task = SequenceTask(
        clap, config, Feed(holdout.train, domain, device), holdout.usable, validator
    )
    fit_to_the_end(task, out, {"grid": grid.name, "method": "clap", "clap": config.model_dump()})
    return Encoder(lambda images: (clap.encode(images), config.model.sigma_z), clap.decode, device)


def clap_config(study: StudyConfig, seed: int) -> Config:
    ours = {
        # Most factors of a row cannot be predicted. A law with a fixed deviation pays so much for
        # those that their concepts collapse; a CNP learns its deviation.
        "model": {"concepts": study.latents, "law": "cnp", "sigma_z": 0.1},
        "episodes": {"targets": [1, 1]},
        "objective": {
            "beta_target": [(0, 0.1), (0.15, 0.1), (0.4, 10)],
            "beta_tc": [(0.15, 0), (0.4, 100)],
            "tc_width": 0.15,
        },
        "training": {
            "steps": study.clap.steps,
            "seed": seed,
            "batch_size": study.vae.batch_size // 2,
            "learning_rate": study.vae.learning_rate,
            "validations": 2,
        },
    }
    config = Config().updated(ours).updated(study.clap.changes, "clap.changes")
    return config.model_copy(update={"model": resolved(config.model)})


class _Rows(FrameStore):
    def __init__(
        self, grid: FactorGrid, count: int, rules: list[int], rng: np.random.Generator
    ) -> None:
        puzzles = sample_puzzles(grid.factor_sizes, count // 3, rng, rules=rules)
        self.grid, self.factors = grid, np.concatenate(puzzles.rows)
        self.nuisance = rng.integers(grid.nuisance_size, size=self.factors.shape[:2])
        self.shape = (*self.nuisance.shape, grid.image_size, grid.image_size, 3)

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        index = (sequence_idx, frame_idx)
        return self.grid.render(self.factors[index], self.nuisance[index])
