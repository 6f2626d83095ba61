"""Small scenes with known looks and laws, on which the general recipe is developed and scored."""

from clap_pyro.data.generators.worlds.harder import HARDER
from clap_pyro.data.generators.worlds.pictures import picture_world
from clap_pyro.data.generators.worlds.practice import PRACTICE
from clap_pyro.data.generators.worlds.set_aside import SET_ASIDE
from clap_pyro.data.generators.worlds.supple import SUPPLE
from clap_pyro.data.generators.worlds.world import World

WORLDS = {world.name: world for world in (*PRACTICE, *SET_ASIDE, *HARDER, *SUPPLE)}

__all__ = ["WORLDS", "World", "picture_world"]
