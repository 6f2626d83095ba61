import numpy as np
import pytest
import torch
from pyro.distributions import Normal
from torch import nn

from clap_pyro import Clap, Config, LawSpec, RandomFunction, TrainedModel
from clap_pyro.data import WORLDS
from clap_pyro.nets import Autoencoder
from clap_pyro.runtime.domain import Domain
from clap_pyro.vision.frames import to_uint8


class Oracle(Autoencoder):
    """Its code is a world's factors times ``mixing``. It encodes by remembering every frame."""

    def __init__(self, world, data, mixing, gauge):
        super().__init__((64, 64, 3), nn.Identity(), nn.Identity())
        self.world, self.mixing, self.gauge, self.known = world, mixing, gauge, {}
        self.remember(data.to_array()[data.observed], gauge(data.factors[data.observed]) @ mixing)

    def remember(self, frames, codes):
        self.known |= {hash(f.tobytes()): code for f, code in zip(frames, codes, strict=True)}

    def encode(self, images):
        frames = images.numpy() if images.dtype == torch.uint8 else to_uint8(images)
        blank = np.zeros(self.mixing.shape[1])
        codes = [self.known.get(hash(f.tobytes()), blank) for f in frames.reshape(-1, *self.shape)]
        return torch.tensor(np.array(codes)).float().view(*images.shape[:-3], -1)

    def decode(self, codes):
        frames = self.world.info.render(self.gauge(codes.numpy() @ np.linalg.pinv(self.mixing)))
        self.remember(frames.reshape(-1, *self.shape), codes.flatten(0, -2).numpy())
        return torch.from_numpy(frames) / 255


class Polynomial(RandomFunction):
    """The least-squares polynomial of the context."""

    def __init__(self, spec, degree):
        super().__init__(spec)
        self.powers = torch.arange(degree + 1)

    def predict(self, latent, context, x_target):
        basis = (context.x.double() ** self.powers * context.mask[..., None]).transpose(-3, -2)
        weights = basis.pinverse() @ context.z.double().transpose(-3, -2)
        loc = (x_target.double() ** self.powers).transpose(-3, -2) @ weights
        return Normal(loc.transpose(-3, -2).float(), 0.01)


@pytest.fixture
def oracle(tmp_path):
    """A perfect model of a practice world, or one with a known flaw, and its data.

    ``gauge`` changes the factors before they are mixed, and is its own inverse.
    """

    def make(name="thrown", count=8, mixing=None, gauge=lambda factors: factors, degree=2):
        world = WORLDS[name]
        data = world.sequences("test", count)
        mixing = np.eye(len(data.factor_names)) if mixing is None else mixing
        concepts = mixing.shape[1]
        law = Polynomial(LawSpec(concepts, 1, 1, 0.01), degree)
        network = Clap(Oracle(world, data, mixing, gauge), [law]).eval()
        network.mean_image.copy_(torch.from_numpy(data.to_array().mean((0, 1)) / 255))
        config = Config().updated({"model": {"concepts": concepts, "concept_size": 1}})
        return TrainedModel(network, config, Domain.of(data, config), tmp_path), data

    return make
