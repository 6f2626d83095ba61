"""The typed configuration of a run. Its sections are the tables of a TOML file."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import charset_normalizer
import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

Share = Annotated[float, Field(ge=0, le=1)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, le=2**16)]
Side = Annotated[int, Field(ge=8, le=512, multiple_of=8)]
Name = Annotated[
    str,
    AfterValidator(
        lambda name: name if ":" in name else unicodedata.normalize("NFKC", name).lower()
    ),
]
"""A built-in part, however it was typed, or ``package.module:Class``."""
Options = dict[str, dict[str, Any]]
"""A table of options for each name."""
Schedule = NonNegativeFloat | Annotated[list[tuple[Share, NonNegativeFloat]], Field(min_length=1)]
"""A constant, or (share of the budget, value) pairs joined by straight lines."""


def scheduled(schedule: Schedule, progress: float) -> float:
    if isinstance(schedule, list):
        shares, values = zip(*sorted(schedule, key=lambda knot: knot[0]), strict=True)
        return float(np.interp(progress, shares, values))
    return schedule


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    kind: Literal["clap", "np", "gqn"] = "clap"
    concepts: Annotated[int, Field(ge=1, le=512)] = 4
    concept_size: Annotated[int, Field(ge=1, le=64)] = 1
    law: Annotated[list[Name], Field(min_length=1, max_length=64)] = ["np"]
    still: list[NonNegativeInt] = []
    """The concepts that follow the law ``still``, where ``law`` names one family for the rest."""
    law_options: Options = {}
    networks: Name = "patch"
    network_options: Options = {}
    encoder: Name | None = None
    encoder_options: Options = {}
    decoder: Name | None = None
    decoder_options: Options = {}
    likelihood: Name = "normal"
    likelihood_options: Options = {}
    baseline_options: Options = {}
    instances: dict[str, int] = {}
    """The parts that their options cannot make again, each with a checksum of its make-up."""
    image_size: tuple[Side, Side] | None = None
    period: list[NonNegativeFloat] = []
    sigma_z: PositiveFloat = 0.03
    sigma_x: PositiveFloat = 0.1
    check_residuals: bool = False
    """Outside training, doubt the concepts of a frame that they redraw unusually badly."""
    version: Literal[1, 2] = 2
    """1 for a run from an earlier release, whose built-in parts may be those in ``legacy``."""

    @field_validator("law", mode="before")
    @classmethod
    def _split_names(cls, law: Any) -> Any:
        return [name.strip() for name in law.split(",")] if isinstance(law, str) else law

    @field_validator("period", mode="before")
    @classmethod
    def _one_period(cls, period: Any) -> Any:
        return [period] if isinstance(period, int | float) else period

    @field_validator("image_size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        return (size, size) if isinstance(size, int) else size

    @property
    def concept_laws(self) -> list[str]:
        """Each concept's family. A list of several sets the number of concepts."""
        if len(self.law) > 1:
            return self.law
        still = set(self.still)
        return ["still" if a in still else self.law[0] for a in range(self.concepts)]

    @property
    def law_groups(self) -> dict[str, list[int]]:
        """Each family's concepts."""
        laws = self.concept_laws
        return {name: [a for a, law in enumerate(laws) if law == name] for name in laws}

    @property
    def code_size(self) -> int:
        return len(self.concept_laws) * self.concept_size


class EpisodeConfig(Section):
    targets: tuple[Count, Count] = (1, 4)
    validation_targets: Count = 2
    validation_episodes: Annotated[int, Field(ge=1, le=500)] = 500
    """The most that a validation scores."""
    frames: Annotated[int, Field(ge=2, le=2**31)] = 16
    window_share: Share = 0.0
    repeat_share: Share = 0.0
    between_share: Share = 0.0
    input_jitter: NonNegativeFloat = 0.0
    blur: Schedule = 0.0
    hide: list[NonNegativeInt] = []

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.targets[0] > self.targets[1]:
            raise ValueError("targets is [least, most]")
        return self


class ObjectiveConfig(Section):
    beta_target: Schedule = 1.0
    beta_function: Schedule = 1.0
    beta_tc: Schedule = 0.0
    beta_contrast: Schedule = 0.0
    contrast_parts: PositiveInt = 1
    tc_width: PositiveFloat | None = None
    closed_form: bool = True
    stand_ins: bool = True
    """Score the concepts of readable laws under cheaper models, which the manual states."""


class TrainingConfig(Section):
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    batch_size: Count = 16
    learning_rate: PositiveFloat = 2e-3
    warmup: Share = 0.02
    decay: bool = True
    clip_norm: NonNegativeFloat = 1000.0
    adam_betas: tuple[ShareBelowOne, ShareBelowOne] = (0.9, 0.99)
    freeze: Literal["networks"] | None = None
    sequences: PositiveInt | None = None
    laws_share: ShareBelowOne = 0.0
    laws_batch_size: Count = 64
    laws_learning_rate: PositiveFloat = 3e-3
    race: list[str] = []
    """Presets to try briefly. The best by validation takes this one's place."""
    handicap: PositiveFloat = 1.0
    """Multiplies this preset's validation error in a race."""
    validations: PositiveInt = 20
    checkpoint_seconds: Annotated[float, Field(ge=0, le=60)] = 20.0
    bfloat16: bool = False
    compile: bool = False
    tensorboard: bool = False

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("give steps or minutes, not both")
        return self

    @property
    def rough_minutes(self) -> float:
        return self.minutes or (self.steps or 0) / 3000


class Config(Section):
    """Everything that decides a run, apart from its data."""

    model: ModelConfig = ModelConfig()
    episodes: EpisodeConfig = EpisodeConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    training: TrainingConfig = TrainingConfig()

    def updated(self, changes: Mapping[str, Any], origin: str = "The configuration") -> "Config":
        """A copy with nested ``changes``. Either budget replaces the other."""
        values = self.model_dump()
        training = changes.get("training")
        if isinstance(training, Mapping) and {"steps", "minutes"} & training.keys():
            values["training"].update(steps=None, minutes=None)
        try:
            return Config.model_validate(merged(values, changes))
        except ValidationError as error:
            raise InputError(f"{origin}: {explain(error)}.") from None


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """``{"model.law": "gp"}`` as ``{"model": {"law": "gp"}}``."""
    tables: dict[str, Any] = {}
    for path, value in settings.items():
        section, _, key = path.partition(".")
        tables.setdefault(section, {})[key] = value
    return tables


def explain(error: ValidationError) -> str:
    """Pydantic's first complaint, in the words of a config file."""
    problem = error.errors()[0]
    path = [str(part) for part in problem["loc"]]
    if problem["type"] != "extra_forbidden":
        return f"{'.'.join(path[:2])} = {problem['input']!r} is wrong: {problem['msg'].lower()}"
    field = Config.model_fields.get(path[0]) if len(path) > 1 else None
    known = getattr(field.annotation if field else Config, "model_fields", {})
    return f"unknown key {'.'.join(path)!r}. The keys there are {', '.join(known)}"


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        decoded = charset_normalizer.from_path(path).best()
        if decoded is None:
            raise InputError(f"{path} is not text. Give --config a TOML file.")
        # Text pasted from a page has no-break spaces.
        lines = re.split(r"\r\n?|\n", str(decoded).replace("\xa0", " "))
        return tomllib.loads("\n".join(lines))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --config.") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = lines[int(place[1]) - 1 if place else -1]
        raise InputError(
            f"{path} is not TOML: {error}: {line[:100]!r}. Each line is a [table], a # comment, or "
            'key = value, with text in straight quotes: law = "gp".'
        ) from error
