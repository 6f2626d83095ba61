"""CLAP's generative process and its variational posterior.

Plates: batch at dim -3, context or target at -2, concept at -1.
"""

from collections.abc import Sequence
from dataclasses import replace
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
from clap_pyro.laws.program import law_group
from clap_pyro.laws.sites import Tag
from clap_pyro.laws.values import side_by_side
from clap_pyro.nets import Autoencoder
from clap_pyro.nets.base import MeasuringEncoder

__all__ = ["Clap"]


class Clap(ConditionalModel):
    """Compositional law parsing: an autoencoder, and a random function for each concept.

    :param autoencoder: its code is the concepts, one after another.
    :param functions: the random functions. Function ``i`` has the site ``law_i`` or, if it is a
        program, the sites ``law_i/name``.
    :param concepts: the concept numbers that each function serves; by default, in order.
    :param sigma_x: the standard deviation of a pixel.
    """

    order: Tensor
    pooled: Tensor | None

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
        self.groups = nn.ModuleList(map(law_group, functions, map(sorted, concepts)))
        self.concepts = sum(sizes)
        self.concept_size = functions[0].spec.concept_size
        self.sigma_z = functions[0].spec.sigma_z
        self.register_buffer("order", torch.tensor(columns).argsort(), persistent=False)
        pooled = torch.tensor([f.pooled for f in functions for _ in range(f.spec.concepts)])
        self.register_buffer("pooled", pooled[self.order] if pooled.any() else None, False)
        sampled = {a for group in self.law_groups() if group.sampled for a in group.concepts}
        self.sampled = tuple(a in sampled for a in range(self.concepts))

    def model(self, episode: Episode, laws: Sequence[Law] | None = None) -> Tensor:
        """p(y_T, z, f | y_C, x): Eq. 3 and 8. Returns the targets' mean frames.

        :param laws: one for each concept. They take the place of the episode's context.
        """
        self._register(episode)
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
        with batch_plate:
            if laws is None:
                episode = self.encoded(episode)
                context = self._sample_context(episode.context, concept_plate)
            else:
                context = stack_points(laws)
            target = episode.target
            # A program's priors are p(f), so it trains on p(f) p(z_C, z_T | f).
            training = laws is None and target.loc is not None
            asked = _points(target, self._known_concepts(target))
            latents = [
                group.prior(name, context, asked)
                if training
                else group.model(name, context, asked, laws)
                for name, group in self._named_groups()
            ]
            with target_plate, concept_plate, real_frames(target), Tag(role="target"):
                z_target = pyro.sample("z_target", self.target_dist(latents, context, target.x))
            for (name, group), latent in zip(self._named_groups(), latents, strict=True):
                if training:
                    group.observe(name, latent, context, _points(target, z_target))
            return z_target

    def guide(self, episode: Episode) -> None:
        """q(z, f | y, x): Eq. 3 and 9. The laws are parsed from context and targets together."""
        self._register(episode)
        episode = self.encoded(episode)
        target = episode.target
        if target.loc is None:
            raise InputError("The guide needs the targets' frames. To predict, run the model.")
        batch_plate, target_plate, concept_plate = self._plates(target)
        with batch_plate:
            context = self._sample_context(episode.context, concept_plate, is_prior=True)
            loc = self._pooled(target.loc, context)
            for group in self.law_groups():
                loc = group.guide_means(loc, context, target.x)
            with target_plate, concept_plate, real_frames(target):
                infer: Any = {"role": "target", "sampled_concepts": self.sampled}
                z_target = pyro.sample("z_target", self.concept_dist(loc), infer=infer)
            points = context.join(_points(target, z_target))
            for name, group in self._named_groups():
                group.guide(name, points, target.x)

    def concept_dist(self, loc: Tensor) -> TorchDistributionMixin:
        """p(z | y) = q(z | y), Eq. 6, from the encoder's means."""
        return Normal(loc, loc.new_full((), self.sigma_z)).to_event(1)

    def target_dist(
        self, latents: Sequence[Any], context: Points, x_target: Tensor
    ) -> TorchDistributionMixin:
        """p(z_t | f, z_C, x_C, x_t), each concept from its own law."""
        parts = [
            group.predict(latent, context, x_target)
            for group, latent in zip(self.law_groups(), latents, strict=True)
        ]
        return side_by_side(parts, self.order)

    def encode(self, images: Tensor) -> Tensor:
        return self.autoencoder.encode(images).unflatten(-1, (self.concepts, self.concept_size))

    @property
    def measuring_encoder(self) -> MeasuringEncoder | None:
        encoder = self.autoencoder.encoder
        return encoder if isinstance(encoder, MeasuringEncoder) else None

    def encoded(self, episode: Episode) -> Episode:
        sets, encoder = (episode.context, episode.target), self.measuring_encoder
        known = [s.measures for s in sets if s.measures is not None and s.loc is None]
        if encoder is None or len(known) < len(sets):
            return super().encoded(episode)
        means = encoder.describe(torch.cat(known)).unflatten(1, (self.concepts, -1))
        parts = zip(sets, means.split(list(map(len, known))), strict=True)
        return Episode(*(replace(s, loc=s.pad(part, 2)) for s, part in parts))

    def decode(self, z: Tensor) -> Tensor:
        """The mean of p(y | z), Eq. 7: ``(..., concept, dim)`` to frames."""
        return self.autoencoder.decode(z.flatten(-2))

    def law_groups(self) -> list[LawGroup]:
        return [group for group in self.groups if isinstance(group, LawGroup)]

    @property
    def law_sites(self) -> dict[str, tuple[int, ...]]:
        """The concepts of each law's site or, for a program, of its sites' prefix."""
        return {name: group.concepts for name, group in self._named_groups()}

    def _named_groups(self) -> list[tuple[str, LawGroup]]:
        return [(f"law_{i}", group) for i, group in enumerate(self.law_groups())]

    def _plates(self, target: FrameSet) -> tuple[pyro.plate, pyro.plate, pyro.plate]:
        batch, targets = target.mask.shape
        return (
            pyro.plate("batch", batch, dim=-3),
            pyro.plate("target", targets, dim=-2),
            pyro.plate("concept", self.concepts, dim=-1),
        )

    def _sample_context(self, frames: FrameSet, concept_plate: pyro.plate, **tags: bool) -> Points:
        assert frames.loc is not None
        context_plate = pyro.plate("context", frames.mask.shape[1], dim=-2)
        with context_plate, concept_plate, real_frames(frames), Tag(role="target", **tags):
            return _points(frames, pyro.sample("z_context", self.concept_dist(frames.loc)))

    def _pooled(self, loc: Tensor, context: Points) -> Tensor:
        """The targets' means, with the context's average where a law asks for it."""
        if self.pooled is None:
            return loc
        chosen = self.pooled & context.mask.any(-2, keepdim=True)
        return context.average(context.z).where(chosen.unsqueeze(-1), loc)

    def _known_concepts(self, frames: FrameSet) -> Tensor:
        """The encoder's means, or zeros for frames that are unknown."""
        shape = (*frames.mask.shape, self.concepts, self.concept_size)
        return frames.x.new_zeros(shape) if frames.loc is None else frames.loc


def _points(frames: FrameSet, z: Tensor) -> Points:
    shape = z.shape[:-1]
    return Points(
        frames.x.unsqueeze(-2).expand(*shape, -1), z, frames.mask[..., None].expand(shape)
    )
