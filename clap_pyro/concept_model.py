"""The half of CLAP that goes between frames and concepts, and knows nothing of laws."""

from abc import abstractmethod
from dataclasses import replace

import pyro
import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.conditional import ConditionalModel, shared_out
from clap_pyro.data.album import Album
from clap_pyro.data.episodes import Backgrounds, Episode, Evidence
from clap_pyro.errors import InputError
from clap_pyro.nets import Autoencoder
from clap_pyro.nets.base import MeasuringEncoder, measured
from clap_pyro.nets.learnt import on_circles
from clap_pyro.nets.residual_check import ResidualCheck
from clap_pyro.vision.frames import as_float


class ConceptModel(ConditionalModel):
    """A model whose autoencoder's code is its concepts, one after another."""

    firsts: Tensor
    owners: Tensor

    def __init__(
        self, autoencoder: Autoencoder, concepts: int, size: int, sigma_z: float, sigma_x: float
    ) -> None:
        super().__init__(autoencoder.shape, sigma_x)
        self.concepts, self.concept_size, self.sigma_z = concepts, size, sigma_z
        self.autoencoder = autoencoder
        self.residual_check: ResidualCheck | None = None
        owners = [concept.thing or 0 for concept in autoencoder.described(concepts)]
        firsts = [owners.index(thing) for thing in sorted(set(owners) - {0})]
        self.register_buffer("owners", torch.tensor(owners), False)
        self.register_buffer("firsts", torch.tensor(firsts, dtype=torch.long), False)

    def encode(self, images: Tensor) -> Tensor:
        return self.autoencoder.encode(images).unflatten(-1, (self.concepts, self.concept_size))

    def evidence(self, images: Tensor) -> Evidence:
        if type(self).encode is not ConceptModel.encode:
            return Evidence(self.encode(images))
        found = self._by_concept(self.autoencoder.evidence(images))
        if self.residual_check is None or self.training or found.deviation is not None:
            return found
        if not self._reads_targets():
            return found  # Its input sets some concepts, so a frame cannot be redrawn alone.
        with torch.no_grad():
            redrawn = self.decode(found.value)
        return self.residual_check(found, images, redrawn, self.mean_image, self.sigma_z)

    @property
    def measuring_encoder(self) -> MeasuringEncoder | None:
        encoder = self.autoencoder.encoder
        return encoder if isinstance(encoder, MeasuringEncoder) else None

    def encoded(self, episode: Episode) -> Episode:
        encoder = self.measuring_encoder
        sets = {
            name: s
            for name, s in vars(episode).items()
            if s.loc is None and (s.y is not None or s.measures is not None)
        }
        if encoder is None or not sets:
            return super().encoded(episode)
        if any(frames.measures is None for frames in sets.values()):
            episode = measured(encoder, episode)
            sets = {name: getattr(episode, name) for name in sets}
        found = encoder.encode(torch.cat([frames.measures for frames in sets.values()]))
        return replace(episode, **shared_out(self._by_concept(found), sets))

    def decode(self, z: Tensor, backgrounds: Backgrounds | None = None) -> Tensor:
        """The mean of p(y | z), Eq. 7: ``(..., concept, dim)`` to frames.

        :param backgrounds: the frames' own, for a scene that has them; by default, their mean.
        """
        if backgrounds is None:
            return self.autoencoder.decode(z.flatten(-2))
        rows = backgrounds.rows.expand(z.shape[:-2]).flatten()
        codes, networks = z.flatten(-2).flatten(0, -2), self.autoencoder
        if isinstance(album := backgrounds.pictures, Album):
            misses = album.misses(self._miss, self._pose, codes, rows)
            frames = networks.decode(codes).clamp(0, 1) + misses
        else:
            frames = networks.decoder(codes, replace(backgrounds, rows=rows))
        return frames.unflatten(0, z.shape[:-2])

    def in_view(self, z: Tensor, present: Tensor | None) -> Tensor:
        """``z`` as the decoder takes it: NaN at an absent concept, if it can leave that out."""
        if present is None or not self.autoencoder.leaves_out_absent:
            return z
        return z.where(present, torch.nan)

    def shown(self, present: Tensor, name: str = "target") -> Tensor:
        """The site ``shown_target``, in the plate of things: intervene on it to remove one.

        :param present: ``(batch, point, concept)``, which comes back without what is not shown.
        """
        if not (self.autoencoder.leaves_out_absent and len(self.firsts)):
            return present
        with pyro.plate(f"thing_{name}", len(self.firsts), dim=-1):
            shown = pyro.deterministic(f"shown_{name}", present[..., self.firsts], event_dim=0)
        if shown.shape[-1:] != self.firsts.shape:
            raise InputError(f"shown_{name} needs a value for each of {len(self.firsts)} thing(s).")
        shown = F.pad(shown.bool().expand(*present.shape[:-1], -1), (1, 0), value=True)
        return present & shown[..., self.owners]

    @abstractmethod
    def _reads_targets(self) -> bool:
        """Whether a frame's concepts all come from the frame itself."""

    def _miss(self, images: Tensor, codes: Tensor) -> Tensor:
        return as_float(images) - self.autoencoder.decode(codes).clamp(0, 1)

    def _pose(self, codes: Tensor) -> Tensor:
        return on_circles(codes[..., : self.autoencoder.pose_size], len(self.autoencoder.angles))

    def _by_concept(self, codes: Evidence) -> Evidence:
        return codes.map(lambda part: part.unflatten(-1, (self.concepts, self.concept_size)))
