"""From a configuration to a network."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from clap_pyro.baselines import GQN, ImageNP
from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.scaling import InputScaling
from clap_pyro.errors import InputError
from clap_pyro.laws import LawSpec
from clap_pyro.model import Clap
from clap_pyro.nets import Autoencoder
from clap_pyro.nets.base import ImageShape
from clap_pyro.registry import DECODERS, ENCODERS, KINDS, LAWS, LIKELIHOODS, NETWORKS, Allowed, Kind
from clap_pyro.runtime.config import ModelConfig
from clap_pyro.runtime.options import spelled_out

_BASELINES: dict[str, type[ConditionalModel]] = {"np": ImageNP, "gqn": GQN}


def build(
    config: ModelConfig, shape: ImageShape, inputs: InputScaling | int, allowed: Allowed = ()
) -> ConditionalModel:
    """Make a network with fresh weights. Outside code is imported only if it is ``allowed``.

    :param inputs: their scaling or, where they have none, their size.
    """
    config = resolved(config, allowed)
    scaling = None if isinstance(inputs, int) else inputs
    input_size = inputs if isinstance(inputs, int) else inputs.feature_size
    networks = partial(_autoencoder, config, allowed, shape)
    network: ConditionalModel
    if config.kind == "np":
        network = ImageNP(networks, input_size, config.sigma_x, **config.baseline_options["np"])
    elif config.kind == "gqn":
        network = GQN(shape, input_size, config.sigma_x, **config.baseline_options["gqn"])
    else:
        autoencoder, groups = networks(config.code_size), config.law_groups
        functions = [
            _make(config, allowed, LAWS, name, _spec(config, name, input_size, scaling))
            for name in groups
        ]
        network = Clap(autoencoder, functions, list(groups.values()), config.sigma_x)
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
        tables[kind.table][name] = spelled_out(cls, given, f"model.{kind.table}.{name}")
    for kind in KINDS:
        for name in getattr(config, kind.table):
            if ":" not in name and name not in kind.built_in:
                raise InputError(f"Unknown key model.{kind.table}.{name}. Use {kind.choices}.")
    return config.model_copy(update={"concepts": len(config.concept_laws), **tables})


def parts(config: ModelConfig) -> Iterator[tuple[Kind, str]]:
    """Each part that the configuration names, once."""
    for kind in KINDS:
        value = getattr(config, kind.key)
        for name in dict.fromkeys(value if isinstance(value, list) else [value]):
            if name is not None:
                yield kind, name


def _spec(config: ModelConfig, law: str, input_size: int, scaling: InputScaling | None) -> LawSpec:
    concepts = len(config.law_groups[law])
    return LawSpec(concepts, config.concept_size, input_size, config.sigma_z, scaling)


def _make(config: ModelConfig, allowed: Allowed, kind: Kind, name: str, *arguments: Any) -> Any:
    return kind.find(name, allowed)(*arguments, **getattr(config, kind.table)[name])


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
