"""The paper's objective, Eq. 5: the ELBO's terms with their weights, and total correlation."""

from collections.abc import Callable
from typing import Any

import torch
from pyro.infer import Trace_ELBO
from pyro.infer.enum import get_importance_trace
from pyro.poutine import Trace
from pyro.poutine.enum_messenger import EnumMessenger
from torch import Tensor
from torch.distributions import Normal

from clap_pyro.contrast import Contrast
from clap_pyro.errors import InputError
from clap_pyro.laws.costs import Site, sample_sites, totals_by_role
from clap_pyro.updates import training_step

__all__ = ["ClapELBO", "total_correlation"]


def total_correlation(
    z: Tensor, loc: Tensor, scale: Tensor | float, mask: Tensor | None = None
) -> Tensor:
    """Estimate KL(q(z) ‖ ∏_a q(z^a)), where q(z) mixes the frames' Gaussian posteriors.

    This is Eq. 11 of the supplement, normalised by the frames in the batch. That removes its
    constant, so independent concepts give about zero, and leaves its gradient as it is.

    :param z: one sample for each frame, ``(frame, concept, dim)``.
    :param loc: the posteriors' means, of the same shape.
    :param scale: their deviation: one number, or the same shape again.
    :param mask: true at the frames that count, ``(frame,)``.
    """
    if isinstance(scale, Tensor) and scale.dim():
        scale = scale.transpose(0, 1).unsqueeze(1)
    # Axes: concept, sample, posterior. Constants that cancel in the difference are left out.
    gaps = (z.transpose(0, 1).unsqueeze(2) - loc.transpose(0, 1).unsqueeze(1)) / scale
    log_q = -0.5 * gaps.square()
    if isinstance(scale, Tensor) and scale.dim():
        log_q = log_q - scale.log()
    log_q = log_q.sum(-1) if z.shape[-1] > 1 else log_q.squeeze(-1)
    weight = torch.ones_like(z[:, 0, 0]) if mask is None else mask.to(z.dtype)
    counted, weight = weight, weight.where(weight.any(), 1)  # With no frame, TC is zero.
    joint = _log_mixture(log_q.sum(0), weight)
    marginals = _log_mixture(log_q, weight).sum(0)
    return ((joint - marginals) * counted).sum() / weight.sum()


def _log_mixture(log_q: Tensor, weight: Tensor) -> Tensor:
    peak = (log_q.detach() + weight.log()).amax(-1, keepdim=True)
    # The floor avoids denormal numbers, which are slow on CPUs and add nothing to the sum.
    density = (log_q - peak).clamp(-50, 50).exp() @ (weight / weight.sum())
    return density.log() + peak.squeeze(-1)


class ClapELBO(Trace_ELBO):
    """The loss reconstruction + β_t · target + β_f · function + β_TC · tc + β_c · contrast.

    The first three terms are averaged over the batch; TC, of the context's and targets' concepts,
    is added once. The betas are plain attributes: set them between steps to follow a schedule.

    Every site of model and guide counts, in the term that its ``infer["role"]`` names. Without a
    role, an observed site is "reconstruction" and a latent one "function". A program's enumerated
    sites are summed out, and any other site without ``rsample`` gets a score-function term.

    :param closed_form: use the paper's closed-form KLs, except for laws that ask to be sampled.
        Otherwise every term is the sampled log-ratio, as in :class:`~pyro.infer.Trace_ELBO`.
    :param tc_width: widen each posterior, for TC alone, to this share of its concept's spread in
        the batch. Narrow posteriors hardly overlap in a small batch, which blinds the estimate.
    :param contrast: a :class:`~clap_pyro.contrast.Contrast`, which ``beta_contrast`` needs.
    """

    def __init__(
        self,
        beta_target: float = 1.0,
        beta_function: float = 1.0,
        beta_tc: float = 0.0,
        *,
        closed_form: bool = True,
        tc_width: float | None = None,
        num_particles: int = 1,
        beta_contrast: float = 0.0,
        contrast: Contrast | None = None,
    ) -> None:
        super().__init__(num_particles=num_particles, max_plate_nesting=3)
        self.beta_target = beta_target
        self.beta_function = beta_function
        self.beta_tc = beta_tc
        self.beta_contrast, self.contrast = beta_contrast, contrast
        self.closed_form = closed_form
        self.tc_width = tc_width
        self.last_terms: dict[str, Tensor] = {}
        """The unweighted terms of the latest loss, detached, for logging."""

    def terms(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> dict:
        """The unweighted, differentiable ``reconstruction``, ``target``, ``function``, ``tc``."""
        return self._terms(model, guide, args, kwargs, with_tc=True)

    def differentiable_loss(
        self, model: Callable, guide: Callable, *args: Any, **kwargs: Any
    ) -> Tensor:
        terms = self._terms(model, guide, args, kwargs, with_tc=self.beta_tc != 0)
        self.last_terms = {name: term.detach() for name, term in terms.items()}
        loss = (
            terms["reconstruction"]
            + self.beta_target * terms["target"]
            + self.beta_function * terms["function"]
            + self.beta_tc * terms.get("tc", 0.0)
            + self.beta_contrast * terms.get("contrast", 0.0)
        )
        # Laws with no weights, on cached concepts, have nothing to learn, which is no error.
        return loss.requires_grad_() if torch.is_grad_enabled() else loss

    @torch.no_grad()
    def loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        return self.differentiable_loss(model, guide, *args, **kwargs).item()

    def loss_and_grads(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        with training_step():
            loss = self.differentiable_loss(model, guide, *args, **kwargs)
            loss.backward()
        return loss.item()

    def _terms(
        self, model: Callable, guide: Callable, args: tuple, kwargs: dict, with_tc: bool
    ) -> dict[str, Tensor]:
        particles = [
            self._particle(model_trace, guide_trace, with_tc)
            for model_trace, guide_trace in self._get_traces(model, guide, args, kwargs)
        ]
        if len(particles) == 1:
            return particles[0]
        return {name: torch.stack([p[name] for p in particles]).mean() for name in particles[0]}

    def _get_trace(
        self, model: Callable, guide: Callable, args: tuple, kwargs: dict
    ) -> tuple[Trace, Trace]:
        nesting = self.max_plate_nesting
        guide, model = EnumMessenger(-1 - nesting)(guide), EnumMessenger()(model)
        return get_importance_trace("flat", nesting, model, guide, args, kwargs)

    def _particle(self, model_trace: Trace, guide_trace: Trace, with_tc: bool) -> dict[str, Tensor]:
        p, q = sample_sites(model_trace), sample_sites(guide_trace)
        plates = {frame.name: frame.size for s in p.values() for frame in s["cond_indep_stack"]}
        totals = totals_by_role(p, q, self.closed_form)
        terms = {role: total / plates["batch"] for role, total in totals.items()}
        if self.contrast:
            episode, *_ = guide_trace.nodes["_INPUT"]["args"]
            z_context, z_target = q["z_context"]["value"], q["z_target"]["value"]
            terms["contrast"] = self.contrast(episode, z_context, z_target)
        elif self.beta_contrast:
            raise InputError("beta_contrast needs contrast=Contrast(clap.law_groups()).")
        concepts = [
            {**site, "mask": p[name]["mask"]}
            for name, site in q.items()
            if with_tc and name in p and p[name]["infer"].get("role") == "target"
        ]
        if all(isinstance(getattr(site["fn"], "base_dist", None), Normal) for site in concepts):
            return terms | ({"tc": self._total_correlation(*concepts)} if concepts else {})
        if self.beta_tc:
            raise InputError("Total correlation needs Clap.guide's concepts. Set beta_tc=0.")
        return terms

    def _total_correlation(self, *sites: Site) -> Tensor:
        z = torch.cat([site["value"].flatten(0, 1) for site in sites])
        loc = torch.cat([site["fn"].mean.flatten(0, 1) for site in sites])
        mask = torch.cat([site["mask"].all(-1).flatten() for site in sites])
        scales = [site["fn"].base_dist.scale for site in sites]
        scale = sigma_z = scales[0].flatten()[0]
        if any(any(each.stride()) for each in scales):  # They are not one number, expanded.
            scale = torch.cat([each.flatten(0, 1) for each in scales])
            sigma_z = scale.min()
        if self.tc_width is None:
            return total_correlation(z, loc, scale, mask)
        weight = (mask / mask.sum().clamp(min=1))[:, None, None]
        variance = (weight * (loc - (weight * loc).sum(0)).square()).sum(0).mean(-1, keepdim=True)
        width = self.tc_width * (variance + sigma_z**2).sqrt()
        return total_correlation(loc / width + (z - loc) / scale, loc / width, 1.0, mask)
