"""The paper's two baselines, which model images directly and have no concepts."""

from clap_pyro.baselines.gqn import GQN
from clap_pyro.baselines.image_np import ImageNP

__all__ = ["GQN", "ImageNP"]
