"""From a configuration to a network."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from clap_pyro.baselines import GQN, ImageNP
from clap_pyro.conditional import ConditionalModel
from clap_pyro.errors import InputError
from clap_pyro.laws import LawSpec
from clap_pyro.laws.registry import LawName, find_law
from clap_pyro.model import Clap
from clap_pyro.nets import (
    Autoencoder,
    DialAutoencoder,
    PaletteAutoencoder,
    PaperAutoencoder,
    PatchAutoencoder,
    SpriteAutoencoder,
)
from clap_pyro.nets.base import ImageShape
from clap_pyro.runtime.config import ModelConfig

_NETWORKS: dict[str, Callable[..., Autoencoder]] = {
    "patch": PatchAutoencoder,
    "sprite": SpriteAutoencoder,
    "dial": DialAutoencoder,
    "palette": PaletteAutoencoder,
    "paper": PaperAutoencoder,
}
_BASELINES: dict[str, type[ConditionalModel]] = {"np": ImageNP, "gqn": GQN}


def build(
    config: ModelConfig,
    shape: ImageShape,
    input_size: int,
    allowed: Collection[LawName] | bool = (),
) -> ConditionalModel:
    """Make a network with fresh weights. Outside laws are imported only if ``allowed``."""
    config = resolved(config, allowed)
    networks = partial(_NETWORKS[config.networks], shape, **config.network_options[config.networks])
    if config.kind == "np":
        return ImageNP(networks, input_size, config.sigma_x, **config.baseline_options["np"])
    if config.kind == "gqn":
        return GQN(shape, input_size, config.sigma_x, **config.baseline_options["gqn"])
    laws = config.concept_laws
    autoencoder = networks(len(laws) * config.concept_size)
    groups = {name: [a for a, law in enumerate(laws) if law == name] for name in laws}
    functions = [
        find_law(name, allowed)(
            LawSpec(len(concepts), config.concept_size, input_size, config.sigma_z),
            **config.law_options[name],
        )
        for name, concepts in groups.items()
    ]
    return Clap(autoencoder, functions, list(groups.values()), config.sigma_x)


def resolved(config: ModelConfig, allowed: Collection[LawName] | bool = ()) -> ModelConfig:
    """Check the options in use and spell out their defaults, so that a run outlives those."""
    for table, known in (("network_options", _NETWORKS), ("baseline_options", _BASELINES)):
        for name in getattr(config, table).keys() - known.keys():
            raise InputError(f"Unknown key model.{table}.{name}. Use {', '.join(known)}.")
    for name in config.law_options:
        if ":" not in name:
            find_law(name)
    family = config.networks
    return config.model_copy(
        update={
            "concepts": len(config.concept_laws),
            "network_options": {
                family: _options(_NETWORKS[family], config.network_options, family, "network")
            },
            "baseline_options": {
                kind: _options(baseline, config.baseline_options, kind, "baseline")
                for kind, baseline in _BASELINES.items()
                if kind == config.kind
            },
            "law_options": {
                name: _options(find_law(name, allowed), config.law_options, name, "law")
                for name in config.law
            },
        }
    )


def _options(cls: Callable, tables: Mapping[str, Mapping], name: str, kind: str) -> dict[str, Any]:
    table = f"model.{kind}_options.{name}"
    parameters = {
        key: parameter
        for key, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty
    }
    options = {key: _plain(p.default) for key, p in parameters.items() if _is_plain(p.default)}
    for key, value in tables.get(name, {}).items():
        if key not in parameters:
            known = ", ".join(parameters) or "none"
            raise InputError(f"Unknown key {table}.{key}. The options there are: {known}.")
        try:
            options[key] = _plain(_checker(cls, key)(value))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].lower()
            raise InputError(f"{table}.{key} = {value!r} is wrong: {cause}.") from None
        if not _is_plain(options[key]):
            raise InputError(f"{table}.{key} is saved as JSON: use numbers, text or lists of them.")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"{table}.{key} has no default. Set it in the configuration.")
    return options


def _checker(cls: Any, key: str) -> Callable[[Any], Any]:
    try:
        hint = get_type_hints(cls.__init__, include_extras=True).get(key, Any)
    except NameError:  # A plug-in's hints may name types that it imports only for checkers.
        hint = Any
    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True)).validate_python


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _plain(value: Any) -> Any:
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
