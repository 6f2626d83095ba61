"""Image sequences: the container, the built-in generators and the readers."""

from clap_pyro.data.generators.registry import BUILTIN_NAMES, GeneratorInfo, generator_info
from clap_pyro.data.generators.splits import builtin, generate
from clap_pyro.data.sequences import Sequences
from clap_pyro.data.stores import FrameStore

__all__ = [
    "BUILTIN_NAMES",
    "FrameStore",
    "GeneratorInfo",
    "Sequences",
    "builtin",
    "generate",
    "generator_info",
]
