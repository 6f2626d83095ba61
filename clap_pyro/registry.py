"""The model's parts by name: the built-in ones, and ``package.module:Class`` for anyone else's.

Rows are text, imported on first use, so that the command can list them without loading torch.
"""

import pkgutil
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from clap_pyro.errors import InputError

if TYPE_CHECKING:
    from torch import nn

Part = Union[str, type, "nn.Module"]
"""A built-in name, ``package.module:Class``, a class or an instance."""

Allowed = Collection[Part] | bool
"""The parts that the user has named, or True for any. No other outside code is imported."""


@dataclass(frozen=True)
class Kind:
    """One kind of part.

    :param key: its flag, and its key in the configuration's ``model`` table.
    :param table: the key of its options, which holds a table for each name.
    :param base: the class that every such part inherits.
    :param arguments: what the model passes to its ``__init__``, before the options.
    """

    key: str
    table: str
    base: str
    arguments: str
    built_in: Mapping[str, str]

    def name(self, part: Part) -> str:
        """What a configuration calls ``part``."""
        if isinstance(part, str):
            return part.strip()
        path = _path(self._checked(part if isinstance(part, type) else type(part), repr(part)))
        return next((name for name, row in self.built_in.items() if row == path), path)

    def find(self, name: str, allowed: Allowed = ()) -> Any:
        """The class called ``name``."""
        if name in self.built_in:
            return pkgutil.resolve_name(self.built_in[name])
        if "+" in name and self is LAWS:
            terms = (self.find(term.strip(), allowed) for term in name.split("+"))
            return pkgutil.resolve_name("clap_pyro.laws.readable.sums:sum_of")(*terms)
        if ":" not in name:
            raise InputError(f"Unknown {self.key} {name!r}. --{self.key} takes {self.choices}.")
        part = _match(name, allowed)
        if part is None and name.startswith("__main__:"):
            raise InputError(
                f"This run uses the {self.key} {name!r}, from the script that trained it. Move "
                "it to a module and pass --allow module:Class, or in Python allow=[Class]."
            )
        if part is None:
            flag = "--law" if self is LAWS else "--allow"
            raise InputError(
                f"This run uses the {self.key} {name!r}, and loading it would import and run that "
                f"code. If you trust it, pass {flag} {name}, or in Python allow=[{name!r}]."
            )
        if isinstance(part, str):
            return self._checked(self._import(part), repr(name))
        return self._checked(part if isinstance(part, type) else type(part), repr(name))

    def instance(self, name: str, allowed: Allowed) -> "nn.Module | None":
        """The instance that the user gave for ``name``, if any."""
        part = _match(self.built_in.get(name, name), allowed)
        if part is None or isinstance(part, str | type):
            return None
        return part if type(part) is self.find(name, allowed) else None

    @property
    def choices(self) -> str:
        return f"{', '.join(self.built_in)} or package.module:Class"

    def _checked(self, found: Any, label: str) -> type:
        base = pkgutil.resolve_name(self.base)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"The {self.key} {label} must be a subclass of {base.__name__}.")
        return found

    def _import(self, name: str) -> object:
        # An installed command, unlike python itself, does not look in the current folder.
        folder = str(Path.cwd())
        sys.path.append(folder)
        try:
            return pkgutil.resolve_name(name)
        except Exception as error:
            raise InputError(
                f"Cannot import the {self.key} {name!r}: {type(error).__name__}: {error}. Write it "
                "as package.module:Class, with the module in the current folder or on PYTHONPATH."
            ) from error
        finally:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]


LAWS = Kind(
    "law",
    "law_options",
    "clap_pyro.laws:RandomFunction",
    "spec",
    {
        "np": "clap_pyro.laws.np:NP",
        "cnp": "clap_pyro.laws.cnp:CNP",
        "anp": "clap_pyro.laws.anp:ANP",
        "gp": "clap_pyro.laws.gp:GP",
        "rules": "clap_pyro.laws.discrete.rules:Rules",
        "style": "clap_pyro.laws.discrete.style:RowStyle",
        "auto": "clap_pyro.laws.readable.auto:Auto",
        "constant": "clap_pyro.laws.readable.trends:Constant",
        "line": "clap_pyro.laws.readable.trends:Line",
        "parabola": "clap_pyro.laws.readable.trends:Parabola",
        "exponential": "clap_pyro.laws.readable.trends:Exponential",
        "oscillator": "clap_pyro.laws.readable.cycles:Oscillator",
        "rotation": "clap_pyro.laws.readable.auto:Rotation",
        "bounce": "clap_pyro.laws.readable.auto:Bounce",
        "drag": "clap_pyro.laws.readable.auto:Drag",
        "periodic": "clap_pyro.laws.readable.auto:Repeating",
        "pendulum": "clap_pyro.laws.readable.cycles:Pendulum",
        "forces": "clap_pyro.laws.forces.law:Forces",
        "still": "clap_pyro.laws.still:Still",
        "course": "clap_pyro.laws.course:Course",
        "courses": "clap_pyro.laws.course:Courses",
    },
)
NETWORKS = Kind(
    "networks",
    "network_options",
    "clap_pyro.nets:Autoencoder",
    "shape, code_size",
    {
        "scene": "clap_pyro.nets.scene:SceneAutoencoder",
        "learnt": "clap_pyro.nets.learnt:LearntAutoencoder",
        "patch": "clap_pyro.nets.patch:PatchAutoencoder",
        "sprite": "clap_pyro.nets.sprite:SpriteAutoencoder",
        "dial": "clap_pyro.nets.dial:DialAutoencoder",
        "palette": "clap_pyro.nets.palette:PaletteAutoencoder",
        "parts": "clap_pyro.nets.parts:PartsAutoencoder",
        "paper": "clap_pyro.nets.paper:PaperAutoencoder",
    },
)
# Named as an encoder or a decoder, an Autoencoder gives that half of itself.
ENCODERS = Kind(
    "encoder", "encoder_options", "torch.nn:Module", NETWORKS.arguments, NETWORKS.built_in
)
DECODERS = Kind(
    "decoder", "decoder_options", "torch.nn:Module", NETWORKS.arguments, NETWORKS.built_in
)
LIKELIHOODS = Kind(
    "likelihood",
    "likelihood_options",
    "clap_pyro.nets:PixelLikelihood",
    "shape",
    {
        "normal": "clap_pyro.nets.likelihoods:NormalLikelihood",
        "bernoulli": "clap_pyro.nets.likelihoods:BernoulliLikelihood",
        "laplace": "clap_pyro.nets.likelihoods:LaplaceLikelihood",
    },
)
LEGACY = {("networks", "scene"): "clap_pyro.legacy.scene:CorrectedScene"}
"""The classes that stand for these built-in parts in a run of version 1."""
KINDS = (LAWS, NETWORKS, ENCODERS, DECODERS, LIKELIHOODS)
_ANY = "*"


def joined(*allowances: Allowed) -> list[Part]:
    """Everything that any of these allows."""
    parts: list[Part] = []
    for allowed in allowances:
        parts += [_ANY] * allowed if isinstance(allowed, bool) else listed(allowed)
    return parts


def listed(parts: Any) -> list[Part]:
    """One part, several, or names joined by commas, as a list."""
    if isinstance(parts, str):
        return [name.strip() for name in parts.split(",")]
    if isinstance(parts, Collection) and not callable(parts):
        return [each for part in parts for each in listed(part)]
    return [parts]


def _path(part: Part) -> str:
    if isinstance(part, str):
        return part
    cls = part if isinstance(part, type) else type(part)
    return f"{cls.__module__}:{cls.__qualname__}"


def _match(path: str, allowed: Allowed) -> Part | None:
    """What stands for ``path``: an instance, else a class, else a name."""
    parts = sorted(joined(allowed), key=lambda p: (isinstance(p, str), isinstance(p, type)))
    exact = [part for part in parts if _path(part) == path] + [path] * (_ANY in parts)
    # A class may have moved since training, most often out of a script's __main__.
    class_name = path.rpartition(":")[2].rpartition(".")[2]
    moved = [p for p in parts if _path(p).partition(":")[2].rpartition(".")[2] == class_name]
    return next(iter(exact + moved), None)
