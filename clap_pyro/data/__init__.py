"""Image sequences: the container, the built-in generators and the readers."""

from clap_pyro.data.generators.info import GeneratorInfo
from clap_pyro.data.generators.registry import BUILTIN_NAMES, generator_info
from clap_pyro.data.generators.splits import builtin, generate
from clap_pyro.data.generators.worlds import WORLDS, World, picture_world
from clap_pyro.data.inspection import inspect_data
from clap_pyro.data.raven import RavenPuzzles, raven_puzzles
from clap_pyro.data.readers.dispatch import load_data, read
from clap_pyro.data.readers.mpi3d import is_mpi3d, mpi3d_splits
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.raven import read_raven
from clap_pyro.data.sequences import Sequences
from clap_pyro.data.stores import FrameStore

__all__ = [
    "BUILTIN_NAMES",
    "WORLDS",
    "FrameStore",
    "GeneratorInfo",
    "RavenPuzzles",
    "ReadOptions",
    "Sequences",
    "World",
    "builtin",
    "generate",
    "generator_info",
    "inspect_data",
    "is_mpi3d",
    "load_data",
    "mpi3d_splits",
    "picture_world",
    "raven_puzzles",
    "read",
    "read_raven",
]
