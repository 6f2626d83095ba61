"""Encoders, decoders, pixel likelihoods, and layers with separate weights for each concept."""

from clap_pyro.data.episodes import Evidence
from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.dial import DialAutoencoder
from clap_pyro.nets.layers import StackedLinear, StackedMLP
from clap_pyro.nets.likelihoods import (
    BernoulliLikelihood,
    LaplaceLikelihood,
    NormalLikelihood,
    PixelLikelihood,
)
from clap_pyro.nets.palette import PaletteAutoencoder
from clap_pyro.nets.paper import PaperAutoencoder
from clap_pyro.nets.parts import PartsAutoencoder
from clap_pyro.nets.patch import PatchAutoencoder
from clap_pyro.nets.sprite import SpriteAutoencoder

__all__ = [
    "Autoencoder",
    "BernoulliLikelihood",
    "DialAutoencoder",
    "Evidence",
    "LaplaceLikelihood",
    "NormalLikelihood",
    "PaletteAutoencoder",
    "PaperAutoencoder",
    "PartsAutoencoder",
    "PatchAutoencoder",
    "PixelLikelihood",
    "SpriteAutoencoder",
    "StackedLinear",
    "StackedMLP",
]
