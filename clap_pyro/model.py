"""CLAP's generative process and its variational posterior.

Plates: batch at dim -3, context or target at -2, concept at -1.
"""

from collections.abc import Sequence
from typing import Any

import pyro
import torch
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn

from clap_pyro.conditional import ConditionalModel, real_frames
from clap_pyro.data.episodes import Episode, FrameSet
from clap_pyro.errors import InputError
from clap_pyro.laws import Law, Points, RandomFunction
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.law import stack_points
from clap_pyro.nets import Autoencoder

__all__ = ["Clap"]


class Clap(ConditionalModel):
    """Compositional law parsing: an autoencoder, and a random function for each concept.

    :param autoencoder: its code is the concepts, one after another.
    :param functions: the random functions. Function ``i`` has the sample site ``law_i``.
    :param concepts: the concept numbers that each function serves; by default, in order.
    :param sigma_x: the standard deviation of a pixel.
    """

    order: Tensor
    sampled: Tensor

    def __init__(
        self,
        autoencoder: Autoencoder,
        functions: Sequence[RandomFunction],
        concepts: Sequence[Sequence[int]] | None = None,
        sigma_x: float = 0.1,
    ) -> None:
        super().__init__(autoencoder.shape, sigma_x)
        sizes = [function.spec.concepts for function in functions]
        if concepts is None:
            concepts = [part.tolist() for part in torch.arange(sum(sizes)).split(sizes)]
        columns = [concept for group in concepts for concept in sorted(group)]
        if sorted(columns) != list(range(sum(sizes))) or list(map(len, concepts)) != sizes:
            raise InputError("Each concept needs one law, and each law its number of concepts.")
        self.autoencoder = autoencoder
        self.groups = nn.ModuleList(map(LawGroup, functions, map(sorted, concepts)))
        self.concepts = sum(sizes)
        self.concept_size = functions[0].spec.concept_size
        self.sigma_z = functions[0].spec.sigma_z
        order = torch.tensor(columns).argsort()
        sampled = [f.estimator == "sampled" for f in functions for _ in range(f.spec.concepts)]
        self.register_buffer("order", order, persistent=False)
        self.register_buffer("sampled", torch.tensor(sampled)[order], persistent=False)

    def model(self, episode: Episode, laws: Sequence[Law] | None = None) -> Tensor:
        """p(y_T, z, f | y_C, x): Eq. 3 and 8. Returns the targets' mean frames.

        :param laws: one for each concept. They take the place of the episode's context.
        """
        target = episode.target
        plates = batch_plate, target_plate, _ = self._plates(target)
        z_target = self._sample_concepts(episode, laws, plates)
        if target.y is None and target.loc is not None:
            return z_target  # Cached concepts train the laws alone, so no frame is drawn.
        with batch_plate, target_plate, real_frames(target):
            return self._sample_frames(self.decode(target.pack(z_target, 2)), target)

    def sample_concepts(self, episode: Episode, laws: Sequence[Law] | None = None) -> Tensor:
        """The model as far as ``z_target``, which it returns."""
        return self._sample_concepts(episode, laws, self._plates(episode.target))

    def _sample_concepts(
        self, episode: Episode, laws: Sequence[Law] | None, plates: tuple[pyro.plate, ...]
    ) -> Tensor:
        batch_plate, target_plate, concept_plate = plates
        target = episode.target
        with batch_plate:
            if laws is None:
                context = self._sample_context(self.encoded(episode).context, concept_plate)
            else:
                context = stack_points(laws)
            latents = self._sample_laws(context, target.x, laws)
            with target_plate, concept_plate, real_frames(target):
                return pyro.sample("z_target", self.target_dist(latents, context, target.x))

    def guide(self, episode: Episode) -> None:
        """q(z, f | y, x): Eq. 3 and 9. The laws are parsed from context and targets together."""
        self._register()
        episode = self.encoded(episode)
        target = episode.target
        if target.loc is None:
            raise InputError("The guide needs the targets' frames. To predict, run the model.")
        batch_plate, target_plate, concept_plate = self._plates(target)
        with batch_plate:
            context = self._sample_context(episode.context, concept_plate)
            with target_plate, concept_plate, real_frames(target):
                infer: Any = {"sampled_concepts": self.sampled}
                z_target = pyro.sample("z_target", self.concept_dist(target.loc), infer=infer)
            self._sample_laws(_join(context, _points(target, z_target)), target.x)

    def concept_dist(self, loc: Tensor) -> TorchDistributionMixin:
        """p(z | y) = q(z | y), Eq. 6, from the encoder's means."""
        return Normal(loc, loc.new_full((), self.sigma_z)).to_event(1)

    def target_dist(
        self, latents: Sequence[Tensor | None], context: Points, x_target: Tensor
    ) -> TorchDistributionMixin:
        """p(z_t | f, z_C, x_C, x_t), each concept from its own law."""
        parts = [
            group.predict(latent, context, x_target)
            for group, latent in zip(self.law_groups(), latents, strict=True)
        ]
        loc = torch.cat([part.loc for part in parts], -2).index_select(-2, self.order)
        scale = torch.cat([part.scale for part in parts], -2).index_select(-2, self.order)
        return Normal(loc, scale).to_event(1)

    def encode(self, images: Tensor) -> Tensor:
        return self.autoencoder.encode(images).unflatten(-1, (self.concepts, self.concept_size))

    def decode(self, z: Tensor) -> Tensor:
        """The mean of p(y | z), Eq. 7: ``(..., concept, dim)`` to frames."""
        return self.autoencoder.decode(z.flatten(-2))

    def law_groups(self) -> list[LawGroup]:
        return [group for group in self.groups if isinstance(group, LawGroup)]

    @property
    def law_sites(self) -> dict[str, tuple[int, ...]]:
        """The concepts at each law site. A family without a latent never samples its site."""
        return {f"law_{i}": group.concepts for i, group in enumerate(self.law_groups())}

    def _plates(self, target: FrameSet) -> tuple[pyro.plate, pyro.plate, pyro.plate]:
        batch, targets = target.mask.shape
        return (
            pyro.plate("batch", batch, dim=-3),
            pyro.plate("target", targets, dim=-2),
            pyro.plate("concept", self.concepts, dim=-1),
        )

    def _sample_context(self, frames: FrameSet, concept_plate: pyro.plate) -> Points:
        assert frames.loc is not None
        context_plate = pyro.plate("context", frames.mask.shape[1], dim=-2)
        with context_plate, concept_plate, real_frames(frames):
            return _points(frames, pyro.sample("z_context", self.concept_dist(frames.loc)))

    def _sample_laws(
        self, points: Points, x_target: Tensor, laws: Sequence[Law] | None = None
    ) -> list[Tensor | None]:
        latents: list[Tensor | None] = []
        for site, group in zip(self.law_sites, self.law_groups(), strict=True):
            law = group.parse(points, x_target)
            if law is None:
                latents.append(None)
                continue
            with pyro.plate(f"{site}_concept", len(group.concepts), dim=-1):
                infer: Any = {"sampled": group.function.estimator == "sampled"}
                latents.append(pyro.sample(site, law, obs=group.held_latent(laws), infer=infer))
        return latents


def _points(frames: FrameSet, z: Tensor) -> Points:
    shape = z.shape[:-1]
    return Points(
        frames.x.unsqueeze(-2).expand(*shape, -1), z, frames.mask[..., None].expand(shape)
    )


def _join(first: Points, second: Points) -> Points:
    return Points(
        torch.cat([first.x, second.x], -3),
        torch.cat([first.z, second.z], -3),
        torch.cat([first.mask, second.mask], -2),
    )
