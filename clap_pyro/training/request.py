"""Settling a run's configuration from a preset or a saved run, a file, and single settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clap_pyro.errors import InputError
from clap_pyro.registry import Part as LawName
from clap_pyro.runtime.build import resolved
from clap_pyro.runtime.config import Config
from clap_pyro.training.presets import preset

_FREE_ON_RESUME = {
    f"training.{key}"
    for key in ("steps", "minutes", "checkpoint_seconds", "bfloat16", "compile", "tensorboard")
}


@dataclass(frozen=True)
class Request:
    """What the user asked for: ``layers`` of (origin, changes), the last one winning."""

    layers: list[tuple[str, Mapping[str, Any]]]
    classes: list[LawName]

    def applied_to(self, base: Config) -> Config:
        for origin, changes in self.layers:
            base = base.updated(changes, origin)
        return base

    def allowed_laws(self) -> list[LawName]:
        """The laws that the user has named, which may therefore be imported."""
        return [*self.classes, *self.applied_to(Config()).model.law]

    def fresh(self, preset_name: str) -> Config:
        asked = self.applied_to(preset(preset_name)).model
        law = asked.law[0] if len(asked.law) == 1 else None
        return self._resolved(self.applied_to(preset(preset_name, model=asked.kind, law=law)))

    def resumed(self, saved: Config) -> Config:
        """The saved configuration, with only its budget and its conveniences changed."""
        config = self._resolved(self.applied_to(saved))
        before, after = self._resolved(saved).model_dump(), config.model_dump()
        for section, values in after.items():
            for key, value in values.items():
                if value != before[section][key] and f"{section}.{key}" not in _FREE_ON_RESUME:
                    raise InputError(
                        f"--resume: the run has {section}.{key} = {before[section][key]!r}, not "
                        f"{value!r}. Drop that setting, or choose another --out."
                    )
        return config

    def _resolved(self, config: Config) -> Config:
        return config.model_copy(update={"model": resolved(config.model, self.allowed_laws())})
