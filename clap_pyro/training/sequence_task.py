"""Training a model of sequences: its episodes, its schedules and its two phases."""

import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.conditional import ConditionalModel
from clap_pyro.contrast import Contrast, holding_out
from clap_pyro.data.episodes import Episode, Evidence, blurred, draw_split, in_between
from clap_pyro.elbo import ClapELBO
from clap_pyro.laws.default_guide import quick_search
from clap_pyro.laws.readable.mixture import stand_ins
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.config import Config, scheduled
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.windows import in_chunks
from clap_pyro.scores import sse
from clap_pyro.training.task import Task
from clap_pyro.training.validation import Validator

logger = logging.getLogger(__name__)

_LEAST_BLUR = 0.25
_FEW_PARAMETERS = 100
_CACHED_PIXELS_A_MINUTE = 2e9
_CACHED_PIXELS_AT_MOST = 4e9
_CHECKED_FRAMES = 200
_POOLED_SEQUENCES = 1000


class SequenceTask(Task):
    """Everything trains together; then, for ``laws_share`` of the budget, the laws train alone.

    The second phase runs the same model, guide and ELBO on cached concepts. With the autoencoder
    frozen, the reconstruction and TC terms are constants, and are left out. A run with
    ``freeze`` has that phase alone.
    """

    network: ConditionalModel

    def __init__(
        self,
        network: ConditionalModel,
        config: Config,
        feed: Feed,
        usable: np.ndarray,
        validator: Validator | None = None,
    ) -> None:
        super().__init__(network, config.training)
        self.config, self.feed, self.usable, self.validator = config, feed, usable, validator
        objective = config.objective
        self.elbo = ClapELBO(closed_form=objective.closed_form, tc_width=objective.tc_width)
        groups = network.law_groups() if isinstance(network, HasLaws) else []
        self._sharing = [group for group in groups if isinstance(group, SharedGroup)]
        for group in self._sharing:
            group.shared.sequences.fill_(min(len(usable), _POOLED_SEQUENCES))
        can_learn = any(group.can_learn for group in groups)
        self.laws_from = 1 - self.settings.laws_share if can_learn else 1.0
        if objective.beta_contrast and any(holding_out(groups)):
            self.elbo.contrast = Contrast(groups, objective.contrast_parts)
        elif objective.beta_contrast:
            logger.info("No law here has held_out, so the contrastive term is left out.")
        self._cache: Evidence | None = None
        if self.settings.freeze:
            self.laws_from = 0.0
            self._cached()  # Before the clock starts, so that the laws get the whole budget.

    def draw(self, rng: np.random.Generator, progress: float) -> Episode:
        objective, episodes = self.config.objective, self.config.episodes
        laws_only = progress >= self.laws_from
        self.network.set_progress(progress)
        self.elbo.beta_target = scheduled(objective.beta_target, progress)
        self.elbo.beta_function = scheduled(objective.beta_function, progress)
        if self.elbo.contrast:
            self.elbo.beta_contrast = scheduled(objective.beta_contrast, progress)
        self.elbo.beta_tc = 0.0 if laws_only else scheduled(objective.beta_tc, progress)

        count = len(self._cached().value) if laws_only else len(self.usable)
        size = self.settings.laws_batch_size if laws_only else self.settings.batch_size
        rows = rng.choice(count, size, replace=size > count)
        # Sequences differ in which frames are targets, not in how many, which spares padding.
        targets = int(rng.integers(episodes.targets[0], episodes.targets[1] + 1))
        context, target = draw_split(
            self.usable[rows],
            rng,
            (targets, targets),
            episodes.frames,
            episodes.window_share,
            episodes.repeat_share,
            self.feed.domain.scaling.features(self.feed.inputs[rows]),
        )
        between = laws_only and rng.random() < episodes.between_share
        blur = scheduled(episodes.blur, progress)
        episode = self.feed.episode(
            rows,
            context | target if between else context,
            target,
            with_answers=True,
            shift=episodes.input_jitter * rng.random((size, 1, 1)),
            concepts=self._concepts if laws_only else None,
            measures=self.feed.measures(self.network),
            context_images=not getattr(self.network, "is_conditional", True),
        )
        if between:
            return Episode(episode.context, in_between(episode.context, targets, rng))
        return episode if blur < _LEAST_BLUR else blurred(episode, blur)

    def loss(self, batch: Episode) -> Tensor:
        network = self.network
        with stand_ins(self.config.objective.stand_ins):
            batch = network.encoded(batch)
            loss = self.elbo.differentiable_loss(network.model, network.guide, batch)
        # On cached concepts, a law without parameters leaves nothing to differentiate.
        return loss if loss.requires_grad else loss.requires_grad_()

    def terms(self) -> dict[str, Tensor]:
        terms = dict(self.elbo.last_terms)
        if self._cache is not None:
            del terms["reconstruction"]
        return terms

    def validate(self) -> dict[str, float]:
        assert self.validator is not None
        self._set_usual_residual()
        self.fit_shared()
        with quick_search():
            score = self.validator.score(self.network)
        return {"validation": score, **self.validator.trivial}

    @torch.no_grad()
    def fit_shared(self) -> None:
        """Fit the constants that sequences share to many whole sequences at once.

        Steps see a few frames of a few sequences, so they leave that posterior wide and jittery.
        """
        for group in self._sharing:
            if group.is_conditional and group.shared.is_fitted and self.network.measuring_encoder:
                continue  # No step has moved it, or what is measured.
            rows = group.fitted_rows(self.usable[:_POOLED_SEQUENCES].sum(1) * len(group.concepts))
            usable, most = self.usable[:_POOLED_SEQUENCES][rows], group.function.context_points
            group.fit(group.own_points(self.feed.points(self.network, usable, most)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        betas = self.settings.adam_betas
        if not (self.settings.freeze and isinstance(self.network, HasLaws)):
            return [{"params": list(self.network.parameters()), "betas": betas}]
        groups = []
        for law in self.network.law_groups():
            # In the few steps of a frozen run, a kernel's or a prior's constants have far to go.
            few = sum(p.numel() for p in law.parameters()) <= _FEW_PARAMETERS * len(law.concepts)
            groups.append(
                {"params": list(law.parameters()), "betas": betas, "speed": 10 if few else 1}
            )
        return groups

    def learning_rate(self, progress: float) -> float:
        if progress < self.laws_from:
            return self.settings.learning_rate * self.rate_factor(progress / self.laws_from)
        share = (progress - self.laws_from) / (1 - self.laws_from)
        return self.settings.laws_learning_rate * self.rate_factor(share)

    def _set_usual_residual(self) -> None:
        """Before each checkpoint or cache, so that the check suits these weights and data."""
        network, check = self.network, getattr(self.network, "residual_check", None)
        if check is None or not isinstance(network, HasLaws):
            return
        usable = np.argwhere(self.usable)
        rows, frames = usable[:: -(-len(usable) // _CHECKED_FRAMES)].T
        codes = self.feed.encode_at(network, rows, frames)
        redrawn = in_chunks(network.decode, codes, self.feed.domain.shape).clamp(0, 1)
        check.set_usual(sse(redrawn, self.feed.frames(rows, frames)))

    def _concepts(self, rows: np.ndarray, frames: np.ndarray) -> Evidence:
        return self._cached()[torch.from_numpy(rows), torch.from_numpy(frames)]

    @torch.no_grad()
    def _cached(self) -> Evidence:
        """The concepts of as many sequences as the budget can afford to encode."""
        if self._cache is None:
            data = self.feed.data
            minutes = math.inf if self.settings.freeze else self.settings.rough_minutes
            pixels = min(minutes * _CACHED_PIXELS_A_MINUTE, _CACHED_PIXELS_AT_MOST)
            count = int(np.clip(pixels // np.prod(data.shape[1:]), 1, len(data)))
            is_whole = count == len(data)
            feed = self.feed if is_whole else Feed(data[:count], self.feed.domain, self.feed.device)
            self.network.eval()
            self._set_usual_residual()
            self._cache = feed.evidence(self.network)
            self.network.train()
        return self._cache
