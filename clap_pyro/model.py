"""CLAP's generative process and its variational posterior.

Plates: batch at dim -3, context or target at -2, concept at -1.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn

from clap_pyro.concept_model import ConceptModel
from clap_pyro.concepts import Concept, default_name, numbers_of
from clap_pyro.conditional import real_frames
from clap_pyro.data.album import Album
from clap_pyro.data.episodes import Backgrounds, Episode, FrameSet
from clap_pyro.errors import InputError
from clap_pyro.laws import JointLaw, Law, Points, RandomFunction
from clap_pyro.laws.base import defines
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.law import background_of, known_concepts, stack_points
from clap_pyro.laws.points import excess
from clap_pyro.laws.shared_group import law_group
from clap_pyro.laws.sites import Tag
from clap_pyro.laws.values import side_by_side
from clap_pyro.nets import Autoencoder
from clap_pyro.updates import after_gradient, after_step, in_training_step, note_missing_step

__all__ = ["Clap"]

_VAGUE = 10.0
"""The prior deviation of a context concept that no law describes. Concepts lie within about 1."""


class Clap(ConceptModel):
    """Compositional law parsing: an autoencoder, and a random function for each group of concepts.

    :param autoencoder: its code is the concepts, one after another.
    :param functions: the random functions, by the names of their groups. In a list, they are called
        ``law_0``, ``law_1`` and so on. A group's name is its site, or its program's sites' prefix.
    :param concepts: those that each function serves, by number, name or kind; by default, in order.
    :param sigma_x: the standard deviation of a pixel.
    """

    order: Tensor
    pooled: Tensor | None
    conditioned: Tensor

    def __init__(
        self,
        autoencoder: Autoencoder,
        functions: Sequence[RandomFunction] | Mapping[str, RandomFunction],
        concepts: Sequence[Sequence[int | str]] | None = None,
        sigma_x: float = 0.1,
    ) -> None:
        if not isinstance(functions, Mapping):
            functions = {f"law_{i}": function for i, function in enumerate(functions)}
        specs = [function.spec for function in functions.values()]
        sizes = [spec.concepts for spec in specs]
        super().__init__(autoencoder, sum(sizes), specs[0].concept_size, specs[0].sigma_z, sigma_x)
        described = autoencoder.described(self.concepts)
        in_order = [part.tolist() for part in torch.arange(self.concepts).split(sizes)]
        served = [
            numbers_of(described, group, keeps_order=isinstance(function, JointLaw))
            for group, function in zip_longest(
                concepts or in_order, functions.values(), fillvalue=()
            )
        ]
        columns = [concept for group in served for concept in group]
        if sorted(columns) != list(range(self.concepts)) or list(map(len, served)) != sizes:
            raise InputError("Each concept needs one law, and each law its number of concepts.")
        self.groups = nn.ModuleList(map(law_group, functions.values(), served, functions))
        self.register_buffer("order", torch.tensor(columns).argsort(), persistent=False)

        groups = [group for group in self.law_groups() for _ in group.concepts]
        groups = [groups[column] for column in self.order.tolist()]
        pooled = [group.function.pooled for group in groups]
        self.register_buffer("pooled", torch.tensor(pooled) if any(pooled) else None, False)
        self.register_buffer("conditioned", torch.tensor([g.is_conditional for g in groups]), False)
        self.sampled = tuple(group.sampled for group in groups)
        self.descriptions = tuple(map(_held_still, described, range(self.concepts), pooled))
        """Each concept's name, kind and owner."""

    @property
    def is_conditional(self) -> bool:
        """Whether the objective bounds p(y_T | y_C), as the paper's does, or else p(y_C, y_T)."""
        return all(group.is_conditional for group in self.law_groups())

    def model(self, episode: Episode, laws: Sequence[Law] | None = None) -> Tensor:
        """p(y_T, z, f | y_C, x): Eq. 3 and 8. Returns the targets' mean frames.

        :param laws: one for each concept. They take the place of the episode's context.
        """
        self._register(episode)
        episode = self.encoded(episode) if laws is None else episode
        target, plates = episode.target, self._plates(episode)
        shown = removed = None
        if target.loc is None:
            known = known_concepts(episode, laws).expand(*target.mask.shape, self.concepts)
            with plates["batch"], plates["target"]:
                shown = self.shown(known)
            removed = known & ~shown
        z_context, z_target = self._sample_concepts(episode, laws, plates, removed)
        if target.y is None and target.loc is not None:
            return z_target  # Cached concepts train the laws alone, so no frame is drawn.
        background = background_of(laws) if laws else episode.context.background
        with plates["batch"], self._keeping_statistics():
            if laws is None and self._explains_context(episode):
                self._draw("context", episode.context, z_context, None, background, plates)
            return self._draw("target", target, z_target, shown, background, plates)

    def encoded(self, episode: Episode) -> Episode:
        """For a prediction from learnt concepts, the context's frames also make an album."""
        episode = super().encoded(episode)
        frames = episode.context
        is_predicted = episode.target.loc is None and frames.background is None
        if not (self.autoencoder.pose_size and is_predicted) or frames.y is None:
            return episode
        images = frames.pad(frames.y, 3)
        album = self.album(frames, lambda *at: images[at])
        return replace(episode, context=replace(frames, background=album))

    def album(self, frames: FrameSet, fetch: Callable[[Tensor, Tensor], Tensor]) -> Album | None:
        """For learnt networks: encoded frames, with the concepts that training draws them from.

        :param fetch: gives the images, by sequence and point.
        """
        if not self.autoencoder.pose_size:
            return None
        points = _points(frames, self._known_concepts(frames))
        z, _ = self._pooled(frames, self._with_deviation(points, frames))
        for group in self.law_groups():
            z = group.guide_means(z, points, frames.x)
        return Album.of(fetch, z.flatten(-2), frames.concept_mask.all(-1))

    def sample_concepts(
        self, episode: Episode, laws: Sequence[Law] | None = None, removed: Tensor | None = None
    ) -> Tensor:
        """The model as far as ``z_target``, which it returns.

        :param removed: ``(batch, target, concept)``: true for a thing that is taken out of play.
        """
        episode = self.encoded(episode) if laws is None else episode
        return self._sample_concepts(episode, laws, self._plates(episode), removed)[1]

    def _sample_concepts(
        self,
        episode: Episode,
        laws: Sequence[Law] | None,
        plates: Mapping[str, pyro.plate],
        removed: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        target, groups = episode.target, self.law_groups()
        is_scored = laws is None and target.loc is not None
        with plates["batch"]:
            context = stack_points(laws) if laws else self._sample_context(episode, plates)
            asked = _points(target, self._known_concepts(target))
            asked = asked if removed is None else replace(asked, mask=asked.mask & ~removed)
            if is_scored:
                latents = [group.prior(context, asked) for group in groups]
            else:
                latents = [group.model(context, asked, laws) for group in groups]
            with plates["target"], plates["concept"], _present(target), Tag(role="target"):
                z_target = pyro.sample("z_target", self.target_dist(latents, context, target.x))
            if is_scored:
                for group, latent in zip(groups, latents, strict=True):
                    group.observe(latent, context, _points(target, z_target))
                self._queue_tuning(episode, z_target)
        return context.z, z_target

    def guide(self, episode: Episode) -> None:
        """q(z, f | y, x): Eq. 3 and 9. The laws are parsed from context and targets together."""
        self._register(episode)
        episode = self.encoded(episode)
        target, plates = episode.target, self._plates(episode)
        if target.loc is None:
            raise InputError("The guide needs the targets' frames. To predict, run the model.")
        with plates["batch"]:
            context = self._sample_context(episode, plates, in_guide=True)
            loc, deviation = self._pooled(target, context)
            for group in self.law_groups():
                loc = group.guide_means(loc, context, target.x)
            with plates["target"], plates["concept"], _present(target):
                infer: Any = {"role": "target", "sampled_concepts": self.sampled}
                z_target = pyro.sample("z_target", self.concept_dist(loc, deviation), infer=infer)
            points = context.join(_points(target, z_target))
            for group in self.law_groups():
                group.guide(points, target.x)

    def concept_dist(self, loc: Tensor, deviation: Tensor | None = None) -> TorchDistributionMixin:
        """p(z | y) = q(z | y), Eq. 6, from the encoder's evidence. It is no surer than σ_z."""
        if deviation is None:
            return Normal(loc, loc.new_full((), self.sigma_z)).to_event(1)
        return Normal(loc, deviation.clamp(min=self.sigma_z)).to_event(1)

    def target_dist(
        self, latents: Sequence[Any], context: Points, x_target: Tensor
    ) -> TorchDistributionMixin:
        """p(z_t | f, z_C, x_C, x_t), each concept from its own law."""
        parts = [
            group.predict(latent, context, x_target)
            for group, latent in zip(self.law_groups(), latents, strict=True)
        ]
        return side_by_side(parts, self.order)

    def law_groups(self) -> list[LawGroup]:
        return [group for group in self.groups if isinstance(group, LawGroup)]

    @property
    def law_sites(self) -> dict[str, tuple[int, ...]]:
        """The concepts of each law's site or, for a program, of its sites' prefix."""
        return {group.name: group.concepts for group in self.law_groups()}

    def _reads_targets(self) -> bool:
        return all(group.function.reads_targets for group in self.law_groups())

    def _plates(self, episode: Episode) -> dict[str, pyro.plate]:
        sizes = {"batch": (len(episode.target.mask), -3), "concept": (self.concepts, -1)}
        sizes |= {name: (frames.mask.shape[1], -2) for name, frames in vars(episode).items()}
        return {name: pyro.plate(name, size, dim=dim) for name, (size, dim) in sizes.items()}

    def _explains_context(self, episode: Episode) -> bool:
        return episode.target.loc is not None and not self.is_conditional

    def _sample_context(
        self, episode: Episode, plates: Mapping[str, pyro.plate], in_guide: bool = False
    ) -> Points:
        frames, explained = episode.context, self._explains_context(episode)
        assert frames.loc is not None
        fn = self.concept_dist(frames.loc, frames.deviation)
        if explained and not in_guide:  # A program scores its own concepts, with the targets'.
            fn = Normal(torch.zeros_like(frames.loc), _VAGUE).to_event(1).mask(self.conditioned)
        tags = Tag(role="target", is_prior=in_guide and not explained)
        with plates["context"], plates["concept"], _present(frames), tags:
            points = _points(frames, pyro.sample("z_context", fn))
        # A model must not look at the frames that it explains, even for their deviations.
        return points if explained else self._with_deviation(points, frames)

    def _draw(
        self,
        name: str,
        frames: FrameSet,
        z: Tensor,
        shown: Tensor | None,
        background: Tensor | Album | None,
        plates: Mapping[str, Any],
    ) -> Tensor:
        """:param shown: the concepts that a prediction shows; by default, those of the frames."""
        partly = self.autoencoder.leaves_out_absent
        with plates[name], real_frames(frames, partly):
            if partly:
                if shown is None:
                    shown = self.shown(frames.concept_mask.expand(-1, -1, self.concepts), name)
                z = self.in_view(z, shown.unsqueeze(-1))
            z, own = frames.pack(z, 2), Backgrounds.of(background, frames.rows)
            drawn = self.decode(z, own) if own else self.decode(z)  # A subclass's may take z alone.
            return self._sample_frames(drawn, frames, f"y_{name}")

    def _pooled(self, target: FrameSet, context: Points) -> tuple[Tensor, Tensor | None]:
        """The targets' evidence, or the context's weighted average where a law asks for it."""
        loc, deviation = self._known_concepts(target), target.deviation
        if self.pooled is None:
            return loc, deviation
        chosen = (self.pooled & context.mask.any(-2, keepdim=True)).unsqueeze(-1)
        average: Callable[[Tensor], Tensor]
        if context.deviation is None:
            average = context.average
        else:
            average = partial(_weighted, context, 1 / (1 + (context.deviation / self.sigma_z) ** 2))
            deviation = None if deviation is None else deviation * ~chosen
        mean = average(context.z)
        if self.autoencoder.steadies_look:
            spread = (average((context.z - mean).square()) + self.sigma_z**2).sqrt()
            deviation = spread.where(chosen, 0 if deviation is None else deviation).expand_as(loc)
        return mean.where(chosen, loc), deviation

    def _queue_tuning(self, episode: Episode, z_target: Tensor) -> None:
        if in_training_step():
            after_step(partial(self._tune_priors, episode))
        elif self.training and any(defines(g.function, "tune_priors") for g in self.law_groups()):
            after_gradient(z_target, note_missing_step)

    def _tune_priors(self, episode: Episode) -> None:
        context, target = (
            self._with_deviation(_points(frames, self._known_concepts(frames)), frames)
            for frames in (episode.context, episode.target)
        )
        points = context.join(target).map(Tensor.detach)
        for group in self.law_groups():
            group.tune_priors(points, encoder_is_fixed=episode.target.y is None)

    def _with_deviation(self, points: Points, frames: FrameSet) -> Points:
        return replace(points, deviation=excess(frames.deviation, self.sigma_z))

    def _known_concepts(self, frames: FrameSet) -> Tensor:
        """The encoder's means, or zeros for frames that are unknown."""
        shape = (*frames.mask.shape, self.concepts, self.concept_size)
        return frames.x.new_zeros(shape) if frames.loc is None else frames.loc


def _points(frames: FrameSet, z: Tensor) -> Points:
    shape = z.shape[:-1]
    return Points(frames.x.unsqueeze(-2).expand(*shape, -1), z, frames.concept_mask.expand(shape))


def _weighted(points: Points, weight: Tensor, values: Tensor) -> Tensor:
    return points.average(weight * values) / points.average(weight).clamp(min=1e-12)


def _present(frames: FrameSet) -> Any:
    return poutine.mask(mask=frames.concept_mask)  # type: ignore[call-overload]


def _held_still(concept: Concept, number: int, pooled: bool) -> Concept:
    if pooled and concept.name == default_name(number, False):
        concept = replace(concept, name=default_name(number, True), kind="look")
    return replace(concept, still=pooled)
