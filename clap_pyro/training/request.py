"""What the user asked of a training: a preset or a model to start from, and changes to it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from clap_pyro.errors import InputError, warn
from clap_pyro.files import PathLike
from clap_pyro.laws import RandomFunction
from clap_pyro.laws.base import mistake
from clap_pyro.registry import DECODERS, ENCODERS, KINDS, LAWS, Allowed, Part, joined, listed
from clap_pyro.runtime.build import parts, resolved
from clap_pyro.runtime.config import Config, ModelConfig, dotted, read_toml
from clap_pyro.training.presets import preset, tuned_preset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """Changes, checked as far as they can be without the data.

    :param layers: (origin, changes) pairs, the last one winning.
    :param given: the parts that came as classes or instances.
    :param allowed: those, and all else that the user has named, which may therefore be imported.
    :param start_from: the run or bundled model to fine-tune.
    """

    layers: list[tuple[str, Mapping[str, Any]]]
    given: list[Part]
    allowed: list[Part]
    preset: str | None = None
    start_from: PathLike | None = None

    @classmethod
    def of(
        cls,
        config: Config | Mapping[str, Any] | PathLike | None,
        settings: Mapping[str, Any],
        allow: Allowed = (),
        *,
        preset: str | None = None,
        start_from: PathLike | None = None,
    ) -> Self:
        """``settings`` has keys such as ``"training.steps"``, and None for what was not given."""
        given = {key: value for key, value in settings.items() if value is not None}
        objects: list[Part] = []
        for kind in KINDS:
            if named := listed(given.pop(key := f"model.{kind.key}", [])):
                given[key] = ",".join(map(kind.name, named))
                instances = {kind.name(p): p for p in named if not isinstance(p, str | type)}
                if any(instances.get(kind.name(p), p) is not p for p in named):
                    raise InputError(
                        f"Concepts of one family share one {kind.key}. List the same instance for "
                        "each of them, or make the other a subclass."
                    )
                objects += [part for part in named if not isinstance(part, str)]
        for law in objects:
            if isinstance(law, RandomFunction):
                if law.serves:
                    raise mistake(law, "the model decides what it serves, so pass the class")
                sizes = ("concepts", "concept_size", "sigma_z")
                given |= {f"model.{size}": getattr(law.spec, size) for size in sizes}
        layers = [_layer(config), ("The arguments", dotted(given))]
        names = list(parts(cls(layers, [], []).applied_to(Config()).model))
        allowed = joined(objects, [name for _, name in names], allow)
        for kind, name in names:  # Before anything is read or written, so a mistake costs nothing.
            found = kind.find(name, allowed)
            if kind in (ENCODERS, DECODERS) and not getattr(found, "separable", True):
                raise InputError(
                    f"--{kind.key} {name}: these networks' halves share their weights, so neither "
                    f"serves alone. Give --networks {name}."
                )
        return cls(layers, objects, allowed, preset, start_from)

    @property
    def shapes_the_model(self) -> bool:
        """Whether the user has chosen networks, concepts or a baseline, leaving nothing to find."""
        keys = {key for _, changes in self.layers for key in changes.get("model", ())}
        model = self.applied_to(Config()).model
        shaping = {"concepts", "concept_size", "networks", "network_options", "encoder", "decoder"}
        return bool(keys & shaping) or len(model.law) > 1 or model.kind != "clap"

    @property
    def config_file(self) -> str:
        """Its path, if the configuration came from one."""
        return self.layers[0][0]

    def asked(self, key: str) -> Any:
        """What the user set ``model.key`` to, if anything, apart from a whole Config's defaults."""
        value = getattr(self.applied_to(Config()).model, key)
        for _, changes in self.layers:
            given = changes.get("model", {})
            is_whole = given.keys() == ModelConfig.model_fields.keys() - {"version"}
            if key in given and not (is_whole and value == getattr(ModelConfig(), key)):
                return value
        return None

    def check_honoured(self, model: ModelConfig) -> None:
        """Refuse what the settled ``model`` would contradict, and point out what it ignores."""
        laws = model.concept_laws
        for concept in self.asked("still") or ():
            if concept >= len(laws):
                raise InputError(
                    f"model.still: there is no concept {concept}. Use 0 to {len(laws) - 1}."
                )
            if laws[concept] != "still":
                raise InputError(
                    f"model.still has concept {concept}, but the list of laws gives it "
                    f"{laws[concept]}. Write still in that list, and drop model.still."
                )
        if self.asked("concepts") not in (None, len(laws)):
            logger.info("model.concepts has no effect: the list of laws gives %d.", len(laws))
        idle = {"law": "a baseline has no laws"} if model.kind != "clap" else {}
        if model.kind == "gqn" or (model.encoder and model.decoder):
            idle["networks"] = "this model has its own encoder and decoder"
        for key, reason in idle.items():
            if key in self.layers[-1][1].get("model", ()):
                warn(f"--{key} has no effect, since {reason}.")
        for table in (*(kind.table for kind in KINDS), "baseline_options"):
            for name in (self.asked(table) or {}).keys() - getattr(model, table).keys():
                logger.info("model.%s.%s has no effect: the model has no such part.", table, name)

    def applied_to(self, base: Config) -> Config:
        for origin, changes in self.layers:
            base = base.updated(changes, origin)
        return base

    def families(self, base: Config) -> dict[str, Any]:
        """The classes of the laws that would be used, by name."""
        return {name: LAWS.find(name, self.allowed) for name in self.applied_to(base).model.law}

    def settled(self, base: Config) -> Config:
        """``base`` with the user's changes, checked, and with every option spelled out."""
        return self.resolved(self.applied_to(base))

    def resolved(self, config: Config) -> Config:
        return config.model_copy(update={"model": resolved(config.model, self.allowed)})

    def on_preset(self, name: str) -> Config:
        base = preset(name)
        kind = self.applied_to(base).model.kind
        return self.settled(tuned_preset(name, kind, self.families(base)))


def _layer(config: Config | Mapping[str, Any] | PathLike | None) -> tuple[str, Mapping]:
    if isinstance(config, Config):
        return "config", config.model_dump(exclude={"model": {"version"}})
    if config is None or isinstance(config, Mapping):
        return "config", config or {}
    return str(config), read_toml(config)
