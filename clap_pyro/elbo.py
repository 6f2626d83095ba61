"""The paper's objective, Eq. 5: the ELBO's terms with their weights, and total correlation."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pyro.distributions.util import scale_and_mask
from pyro.infer import Trace_ELBO
from pyro.poutine import Trace
from torch import Tensor
from torch.distributions import kl_divergence

from clap_pyro.errors import InputError

__all__ = ["ClapELBO", "total_correlation"]

Site = Mapping[str, Any]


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
    joint = _log_mixture(log_q.sum(0), weight)
    marginals = _log_mixture(log_q, weight).sum(0)
    return ((joint - marginals) * weight).sum() / weight.sum()


def _log_mixture(log_q: Tensor, weight: Tensor) -> Tensor:
    peak = (log_q.detach() + weight.log()).amax(-1, keepdim=True)
    # The floor avoids denormal numbers, which are slow on CPUs and add nothing to the sum.
    density = (log_q - peak).clamp(-50, 50).exp() @ (weight / weight.sum())
    return density.log() + peak.squeeze(-1)


class ClapELBO(Trace_ELBO):
    """The loss reconstruction + β_t · target + β_f · function + β_TC · tc.

    The first three terms are averaged over the batch; TC, of the context's and targets' concepts,
    is added once. The betas are plain attributes: set them between steps to follow a schedule.

    :param closed_form: use the paper's closed-form KLs, except for laws that ask to be sampled.
        Otherwise every term is the sampled log-ratio, as in :class:`~pyro.infer.Trace_ELBO`.
    :param tc_width: widen each posterior, for TC alone, to this share of its concept's spread in
        the batch. Narrow posteriors hardly overlap in a small batch, which blinds the estimate.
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
    ) -> None:
        super().__init__(num_particles=num_particles, max_plate_nesting=3)
        self.beta_target = beta_target
        self.beta_function = beta_function
        self.beta_tc = beta_tc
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
        return (
            terms["reconstruction"]
            + self.beta_target * terms["target"]
            + self.beta_function * terms["function"]
            + self.beta_tc * terms.get("tc", 0.0)
        )

    @torch.no_grad()
    def loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        return self.differentiable_loss(model, guide, *args, **kwargs).item()

    def loss_and_grads(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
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
        return {name: torch.stack([p[name] for p in particles]).mean() for name in particles[0]}

    def _particle(self, model_trace: Trace, guide_trace: Trace, with_tc: bool) -> dict[str, Tensor]:
        p, q = (
            {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}
            for trace in (model_trace, guide_trace)
        )
        zero = torch.zeros_like(next(iter(q.values()))["log_prob_sum"], dtype=torch.float32)
        totals = dict.fromkeys(["reconstruction", "target", "function"], zero)
        for name, site in p.items():
            if site["is_observed"]:
                totals["reconstruction"] = totals["reconstruction"] - site["log_prob_sum"]
            elif name != "z_context":  # Its prior is its posterior.
                term = "target" if name == "z_target" else "function"
                totals[term] = totals[term] + self._divergence(q[name], site).sum()
        plates = {frame.name: frame.size for s in p.values() for frame in s["cond_indep_stack"]}
        terms = {name: total / plates["batch"] for name, total in totals.items()}
        if with_tc and "z_target" in q:
            terms["tc"] = self._total_correlation(q["z_context"], q["z_target"])
        return terms

    def _divergence(self, q: Site, p: Site) -> Tensor:
        if not q["fn"].has_rsample:
            raise InputError(f"The site {q['name']} has no rsample, so gradients would be biased.")
        sampled = q["log_prob"] - p["log_prob"]
        if not self.closed_form or q["infer"].get("sampled", False):
            return sampled
        try:
            closed = scale_and_mask(kl_divergence(q["fn"], p["fn"]), q["scale"], q["mask"])
        except NotImplementedError:
            return sampled
        by_concept = q["infer"].get("sampled_concepts")
        return closed if by_concept is None else torch.where(by_concept, sampled, closed)

    def _total_correlation(self, *sites: Site) -> Tensor:
        z = torch.cat([site["value"].flatten(0, 1) for site in sites])
        loc = torch.cat([site["fn"].mean.flatten(0, 1) for site in sites])
        mask = torch.cat([site["mask"].flatten() for site in sites])
        sigma_z = sites[0]["fn"].base_dist.scale.flatten()[0]
        if self.tc_width is None:
            return total_correlation(z, loc, sigma_z, mask)
        weight = (mask / mask.sum())[:, None, None]
        variance = (weight * (loc - (weight * loc).sum(0)).square()).sum(0).mean(-1, keepdim=True)
        width = self.tc_width * (variance + sigma_z**2).sqrt()
        return total_correlation(loc / width + (z - loc) / sigma_z, loc / width, 1.0, mask)
