"""From a configuration to a network."""

import copy
import inspect
import pkgutil
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from clap_pyro.baselines import GQN, ImageNP
from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.scaling import InputScaling
from clap_pyro.errors import ClapWarning, InputError
from clap_pyro.laws import LawSpec
from clap_pyro.laws.base import served_by
from clap_pyro.laws.readable import Auto
from clap_pyro.model import Clap
from clap_pyro.nets import Autoencoder
from clap_pyro.nets.residual_check import ResidualCheck
from clap_pyro.registry import (
    DECODERS,
    ENCODERS,
    KINDS,
    LAWS,
    LEGACY,
    LIKELIHOODS,
    NETWORKS,
    Allowed,
    Kind,
)
from clap_pyro.runtime.config import ModelConfig
from clap_pyro.runtime.instances import options_of, outline
from clap_pyro.runtime.limits import check_shape, within_limits
from clap_pyro.runtime.options import spelled_out
from clap_pyro.vision.frames import ImageShape

_BASELINES: dict[str, type[ConditionalModel]] = {"np": ImageNP, "gqn": GQN}


def build(
    config: ModelConfig, shape: ImageShape, inputs: InputScaling | int, allowed: Allowed = ()
) -> ConditionalModel:
    """Make a network with fresh weights. Outside code is imported only if it is ``allowed``.

    :param inputs: their scaling or, where they have none, their size.
    """
    config = resolved(config, allowed)
    check_shape(shape)
    scaling = None if isinstance(inputs, int) else inputs
    input_size = inputs if isinstance(inputs, int) else inputs.feature_size
    networks = partial(_autoencoder, config, allowed, shape)
    network: ConditionalModel
    if config.kind == "np":
        network = within_limits(
            ImageNP, networks, input_size, config.sigma_x, **config.baseline_options["np"]
        )
    elif config.kind == "gqn":
        network = within_limits(
            GQN, shape, input_size, config.sigma_x, **config.baseline_options["gqn"]
        )
    else:
        autoencoder, groups = networks(config.code_size), config.law_groups
        described, functions = autoencoder.described(len(config.concept_laws)), []
        served = {
            name: served_by(LAWS.find(name, allowed), described, concepts)
            for name, concepts in groups.items()
        }
        rest = sorted(set(range(len(described))).difference(*served.values()))
        shares = [*served.items(), *[(None, rest)] * bool(rest)]
        for name, concepts in shares:
            own = tuple(described[a] for a in concepts)
            sizes = len(own), config.concept_size, input_size
            spec = LawSpec(*sizes, config.sigma_z, scaling, descriptions=own)
            if any(concept.period for concept in described):
                spec = replace(spec, angles=tuple(described[a].period > 0 for a in concepts))
            functions.append(_make(config, allowed, LAWS, name, spec) if name else Auto(spec))
        network = Clap(autoencoder, functions, [own for _, own in shares], config.sigma_x)
        if config.check_residuals and network.measuring_encoder is None:
            network.residual_check = ResidualCheck()
    network.likelihood = _make(config, allowed, LIKELIHOODS, config.likelihood, shape)
    return network


def resolved(config: ModelConfig, allowed: Allowed = ()) -> ModelConfig:
    """Check the options in use and spell out their defaults, so that a run outlives those."""
    if config.kind == "gqn" and (config.encoder or config.decoder):
        raise InputError("The GQN has networks of its own. Drop --encoder and --decoder.")
    for name in config.baseline_options.keys() - _BASELINES.keys():
        raise InputError(f"Unknown key model.baseline_options.{name}. Use {', '.join(_BASELINES)}.")
    tables: dict[str, Any] = {kind.table: {} for kind in KINDS} | {"baseline_options": {}}
    if config.kind in _BASELINES:
        given, table = config.baseline_options.get(config.kind, {}), "model.baseline_options"
        options = spelled_out(_BASELINES[config.kind], given, f"{table}.{config.kind}")
        tables["baseline_options"] = {config.kind: options}
    for kind, name in parts(config):
        given = getattr(config, kind.table).get(name, {})
        cls = kind.find(name, allowed)
        if f"{kind.key} {name}" not in config.instances and kind.instance(name, allowed) is None:
            given = spelled_out(cls, given, f"model.{kind.table}.{name}")
        tables[kind.table][name] = given
    for kind in KINDS:
        for name in getattr(config, kind.table):
            if ":" not in name and not all(t.strip() in kind.built_in for t in name.split("+")):
                raise InputError(f"Unknown key model.{kind.table}.{name}. Use {kind.choices}.")
    return config.model_copy(update={"concepts": len(config.concept_laws), **tables})


def with_instances(
    config: ModelConfig, shape: ImageShape, scaling: InputScaling, given: Allowed
) -> ModelConfig:
    """Record how to make each instance again, or else that it must be given again to load."""
    config = config.model_copy(deep=True)
    in_use = {f"{kind.key} {name}": (kind, name) for kind, name in parts(config)}
    marks = {key: mark for key, mark in config.instances.items() if key in in_use}
    for key, (kind, name) in in_use.items():
        if (instance := kind.instance(name, given)) is None:
            continue
        arguments: tuple[Any, ...] = (shape,) if kind is LIKELIHOODS else (shape, config.code_size)
        if kind is LAWS:
            arguments = (_spec(config, name, scaling.feature_size, scaling),)
            _check_spec(name, instance.spec, *arguments)
        options = options_of(instance, arguments)
        getattr(config, kind.table)[name] = options or {}
        marks.pop(key, None)
        if options is None:
            marks[key] = outline(instance)
    return config.model_copy(update={"instances": marks})


def parts(config: ModelConfig) -> Iterator[tuple[Kind, str]]:
    """Each part that the configuration names, once."""
    for kind in KINDS:
        value = config.concept_laws if kind is LAWS else getattr(config, kind.key)
        for name in dict.fromkeys(value if isinstance(value, list) else [value]):
            if name is not None:
                yield kind, name


def _spec(config: ModelConfig, law: str, input_size: int, scaling: InputScaling | None) -> LawSpec:
    concepts = len(config.law_groups[law])
    return LawSpec(concepts, config.concept_size, input_size, config.sigma_z, scaling)


def _make(config: ModelConfig, allowed: Allowed, kind: Kind, name: str, *arguments: Any) -> Any:
    instance, mark = kind.instance(name, allowed), config.instances.get(f"{kind.key} {name}")
    if mark is None:
        cls, options = kind.find(name, allowed), getattr(config, kind.table)[name]
        if config.version == 1 and (path := LEGACY.get((kind.key, name))):
            cls = pkgutil.resolve_name(path)
        _check_arguments(kind, name, cls, arguments, options)
        made = (
            within_limits(cls, *arguments, **options)
            if name in kind.built_in
            else cls(*arguments, **options)
        )
        if instance is None or outline(instance) != outline(made):
            return made
    elif instance is None:
        raise InputError(
            f"This run's {kind.key} {name} was an instance whose options could not be saved. In "
            "Python, make it again as it was made for training, and pass allow=[instance]."
        )
    elif outline(instance) != mark:
        message = f"This {kind.key} {name} seems to be made differently from the one in training."
        warnings.warn(message, ClapWarning, stacklevel=2)
    made = copy.deepcopy(instance).train()
    if kind is LAWS:
        made.spec = arguments[0]
    return made


def _check_arguments(kind: Kind, name: str, cls: type, arguments: tuple, options: dict) -> None:
    try:
        inspect.signature(cls).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(
            f"The {kind.key} {name} cannot be made: {error}. Its __init__ must take "
            f"({kind.arguments}), and then options by keyword."
        ) from None


def _check_spec(name: str, given: Any, wanted: LawSpec) -> None:
    for key in ("concepts", "concept_size", "input_size", "sigma_z"):
        if getattr(given, key) != getattr(wanted, key):
            raise InputError(
                f"The law {name} was made with {key} = {getattr(given, key)}, but this model and "
                f"these data need {getattr(wanted, key)}. Change its LawSpec, or pass the class."
            )


def _autoencoder(
    config: ModelConfig, allowed: Allowed, shape: ImageShape, code_size: int
) -> Autoencoder:
    """The configuration's networks, with either half replaced or both."""
    halves = {}
    for kind in (ENCODERS, DECODERS):
        if name := getattr(config, kind.key):
            half = _make(config, allowed, kind, name, shape, code_size)
            halves[kind.key] = getattr(half, kind.key) if isinstance(half, Autoencoder) else half
    if len(halves) == 2:
        networks = Autoencoder(shape, **halves)
    else:
        networks = _make(config, allowed, NETWORKS, config.networks, shape, code_size)
        for key, half in halves.items():
            setattr(networks, key, half)
    if halves or config.networks not in NETWORKS.built_in:
        networks.float_frames = (config.encoder or config.networks) not in NETWORKS.built_in
        networks.check_shapes(code_size)
    return networks
