"""What the user asked of a training: a config file and single settings, to lay over a base."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from clap_pyro.errors import InputError
from clap_pyro.files import PathLike
from clap_pyro.laws import RandomFunction
from clap_pyro.registry import KINDS, LAWS, Allowed, Part, joined, listed
from clap_pyro.runtime.build import parts, resolved
from clap_pyro.runtime.config import Config, dotted, read_toml
from clap_pyro.training.presets import preset, tuned_preset


@dataclass(frozen=True)
class Request:
    """Changes, checked as far as they can be without the data.

    :param layers: (origin, changes) pairs, the last one winning.
    :param given: the parts that came as classes or instances.
    :param allowed: those, and all else that the user has named, which may therefore be imported.
    """

    layers: list[tuple[str, Mapping[str, Any]]]
    given: list[Part]
    allowed: list[Part]

    @classmethod
    def of(
        cls,
        config: Config | Mapping[str, Any] | PathLike | None,
        settings: Mapping[str, Any],
        allow: Allowed = (),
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
                sizes = ("concepts", "concept_size", "sigma_z")
                given |= {f"model.{size}": getattr(law.spec, size) for size in sizes}
        layers = [_layer(config), ("The arguments", dotted(given))]
        names = list(parts(cls(layers, [], []).applied_to(Config()).model))
        allowed = joined(objects, [name for _, name in names], allow)
        for kind, name in names:  # Before anything is read or written, so a mistake costs nothing.
            kind.find(name, allowed)
        return cls(layers, objects, allowed)

    @property
    def shapes_the_model(self) -> bool:
        """Whether the user has chosen networks, concepts or a baseline, leaving nothing to find."""
        keys = {key for _, changes in self.layers for key in changes.get("model", ())}
        model = self.applied_to(Config()).model
        shaping = {"concepts", "concept_size", "networks", "network_options", "encoder", "decoder"}
        return bool(keys & shaping) or len(model.law) > 1 or model.kind != "clap"

    def applied_to(self, base: Config) -> Config:
        for origin, changes in self.layers:
            base = base.updated(changes, origin)
        return base

    def families(self, base: Config) -> dict[str, Any]:
        """The classes of the laws that would be used, by name."""
        return {name: LAWS.find(name, self.allowed) for name in self.applied_to(base).model.law}

    def settled(self, base: Config) -> Config:
        """``base`` with the user's changes, checked, and with every option spelled out."""
        config = self.applied_to(base)
        return config.model_copy(update={"model": resolved(config.model, self.allowed)})

    def on_preset(self, name: str) -> Config:
        base = preset(name)
        return self.settled(
            tuned_preset(name, self.applied_to(base).model.kind, self.families(base))
        )


def _layer(config: Config | Mapping[str, Any] | PathLike | None) -> tuple[str, Mapping]:
    if isinstance(config, Config):
        return "config", config.model_dump()
    if config is None or isinstance(config, Mapping):
        return "config", config or {}
    return str(config), read_toml(config)
