"""CLAP among the study's encoders: with neural laws on rows, or with rules on whole grids."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from clap_pyro.data import FrameStore, Sequences
from clap_pyro.data.generators.matrices import GRID
from clap_pyro.data.grids import FactorGrid
from clap_pyro.nets.parts import Standardise
from clap_pyro.reasoning.config import StudyConfig
from clap_pyro.reasoning.encoders import Encoder, fit_to_the_end
from clap_pyro.reasoning.networks import image_networks, networks_for
from clap_pyro.reasoning.puzzles import CONTEXT, sample_puzzles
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
    rng = np.random.default_rng([seed, 1])
    puzzles = sample_puzzles(
        grid.factor_sizes, study.clap.rows // 3, rng, rules=study.reasoning.rules
    )
    rows = Sequences(_Panels(grid, np.concatenate(puzzles.rows), rng))
    return _train(grid, rows, clap_config(study, seed), study, out, device, rng)


def train_clap_rules(
    grid: FactorGrid, seed: int, study: StudyConfig, out: Path, device: torch.device
) -> Encoder:
    """It sees the context panels of the study's puzzles, and never an answer."""
    rng = np.random.default_rng([seed, 3])
    count, rules = study.clap_rules.rows // 3, study.reasoning.rules
    context = sample_puzzles(grid.puzzle_sizes, count, rng, rules=rules).context
    grids = Sequences(_Panels(grid, grid.from_puzzle_levels(context), rng), GRID[:CONTEXT])
    return _train(grid, grids, clap_rules_config(study, seed), study, out, device, rng)


def _train(
    grid: FactorGrid,
    rows: Sequences,
    config: Config,
    study: StudyConfig,
    out: Path,
    device: torch.device,
    rng: np.random.Generator,
) -> Encoder:
    domain, holdout = Domain.of(rows, config), hold_out(rows, None, config.episodes)
    with private_randomness(device, config.training.seed):
        clap = build(config.model, domain.shape, domain.scaling)
        assert isinstance(clap, HasLaws)
        size, kind = clap.concepts * clap.concept_size, networks_for(grid, study.networks)
        clap.autoencoder = image_networks(kind, grid.image_size, size, size)
    clap.calibrate(torch.from_numpy(grid.observe(grid.sample_factors(512, rng), rng)))
    clap.autoencoder.decoder = nn.Sequential(clap.autoencoder.decoder, nn.Sigmoid())
    if config.objective.beta_contrast:
        clap.autoencoder.encoder = nn.Sequential(clap.autoencoder.encoder, Standardise(size))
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


def clap_rules_config(study: StudyConfig, seed: int) -> Config:
    ours = {
        "model": {"concepts": study.latents, "law": "rules", "sigma_z": 0.05, "sigma_x": 0.3},
        "episodes": {"targets": [2, 2], "validation_targets": 1},
        "objective": {"beta_contrast": 80, "beta_target": [(0.5, 0), (0.7, 0.5)]},
        "training": {
            "steps": study.clap_rules.steps,
            "seed": seed,
            "batch_size": study.vae.batch_size,
            "learning_rate": study.vae.learning_rate,
            "clip_norm": 300,
            "validations": 2,
        },
    }
    config = Config().updated(ours).updated(study.clap_rules.changes, "clap_rules.changes")
    return config.model_copy(update={"model": resolved(config.model)})


class _Panels(FrameStore):
    def __init__(self, grid: FactorGrid, factors: np.ndarray, rng: np.random.Generator) -> None:
        self.grid, self.factors = grid, factors
        self.nuisance = rng.integers(grid.nuisance_size, size=self.factors.shape[:2])
        self.shape = (*self.nuisance.shape, grid.image_size, grid.image_size, 3)

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        index = (sequence_idx, frame_idx)
        return self.grid.render(self.factors[index], self.nuisance[index])
