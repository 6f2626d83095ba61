"""The typed configuration of a study, and its presets."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from clap_pyro.analysis.metrics import SampleSizes
from clap_pyro.errors import InputError
from clap_pyro.reasoning.networks import check_networks
from clap_pyro.reasoning.puzzles import Answers
from clap_pyro.reasoning.vae import Method
from clap_pyro.reasoning.wren import WReNConfig, wren_search_space
from clap_pyro.runtime.config import Section, Share, merged, read_toml

Baseline = Literal["cnn", "one-hot", "integer"]

FORMAT_VERSION = 1
"""Of a study's files."""

_PRESETS = Path(__file__).with_name("presets")


class VaeConfig(Section):
    strengths: dict[Method, list[PositiveFloat]] = {
        "beta-vae": [1, 2, 4, 6, 8, 16],
        "annealed-vae": [5, 10, 25, 50, 75, 100],
        "factor-vae": [10, 20, 30, 40, 50, 100],
        "beta-tcvae": [1, 2, 4, 6, 8, 10],
        "dip-vae-i": [1, 2, 5, 10, 20, 50],
        "dip-vae-ii": [1, 2, 5, 10, 20, 50],
    }
    seeds: NonNegativeInt = 5
    steps: PositiveInt = 300_000
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 1e-4
    decay: bool = False
    penalty_warmup: Share = 0.0
    clip_norm: NonNegativeFloat = 0.0  # 0 does not clip
    discriminator_width: PositiveInt = 1000
    discriminator_depth: PositiveInt = 6


class ClapConfig(Section):
    seeds: NonNegativeInt = 0
    steps: PositiveInt = 100_000
    rows: Annotated[int, Field(ge=30)] = 100_000
    changes: dict[str, dict[str, Any]] = {}  # to the training's configuration


class ClapRulesConfig(ClapConfig):
    """CLAP with the rules law. It trains on whole grids, so ``rows`` counts three to a grid."""

    steps: PositiveInt = 1200


class MetricsConfig(Section):
    classifier: Literal["original", "fast"] = "original"
    sizes: SampleSizes = SampleSizes()


class ReasoningConfig(Section):
    """A study's puzzles, and the number and budget of the WReNs that solve them."""

    answers: Answers = "hard"
    rules: list[PositiveInt] = [1, 2, 3]
    wrens: PositiveInt | Annotated[list[WReNConfig], Field(min_length=1)] = 10
    steps: PositiveInt = 100_000
    batch_size: PositiveInt = 32
    evaluate_every: Annotated[int, Field(ge=50)] = 1000
    evaluation_puzzles: PositiveInt = 3200

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps % self.evaluate_every:
            raise ValueError(f"steps must be a multiple of evaluate_every, {self.evaluate_every}")
        if isinstance(self.wrens, int) and self.wrens > len(wren_search_space()):
            raise ValueError(f"the search space has only {len(wren_search_space())} wrens")
        return self


class StudyConfig(Section):
    """Everything that decides a study. The defaults are the published protocol."""

    grids: Annotated[list[str], Field(min_length=1)] = ["rendered-sprites", "rendered-room"]
    image_size: Literal[16, 32, 64] = 64
    networks: Literal["paper", "fast"] = "paper"
    latents: Annotated[int, Field(ge=1, le=64)] = 10
    baselines: list[Baseline] = ["cnn", "one-hot", "integer"]
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    vae: VaeConfig = VaeConfig()
    clap: ClapConfig = ClapConfig()
    clap_rules: ClapRulesConfig = ClapRulesConfig()
    metrics: MetricsConfig = MetricsConfig()
    reasoning: ReasoningConfig = ReasoningConfig()

    @model_validator(mode="after")
    def _networks_fit(self) -> Self:
        if self.networks == "paper":
            check_networks(self.networks, self.image_size)
        return self

    @classmethod
    def preset(cls, name: str) -> "StudyConfig":
        """``"smoke"``, ``"laptop"`` or ``"paper"``."""
        names = sorted(file.stem for file in _PRESETS.glob("*.toml"))
        if name not in names:
            raise InputError(f"Unknown --preset {name!r}. Choose from {', '.join(names)}.")
        return cls().updated(read_toml(_PRESETS / f"{name}.toml"))

    def updated(self, changes: Mapping[str, Any], origin: str = "The study") -> "StudyConfig":
        """A copy with nested ``changes``."""
        try:
            return StudyConfig.model_validate(merged(self.model_dump(), changes))
        except ValidationError as error:
            # Of a union's complaints, the deepest is about the form that was meant.
            problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
            key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
            unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            cause = "unknown key" if unknown else problem["msg"].removeprefix("Value error, ")
            raise InputError(
                f"{origin}: {key or 'settings'}: {cause.rstrip('.')}. "
                "`clap-pyro study --dry-run` lists the keys."
            ) from None

    def wren_configs(self) -> list[WReNConfig]:
        """The WReNs that every representation gets: those listed, or that many of the space."""
        if isinstance(self.reasoning.wrens, list):
            return self.reasoning.wrens
        space = wren_search_space()
        order = np.random.default_rng(self.seed).permutation(len(space))
        return [space[index] for index in order[: self.reasoning.wrens]]
