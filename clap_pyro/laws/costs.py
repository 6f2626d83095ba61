"""What each sample site adds to the negative ELBO, and to which of its terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from pyro.distributions import Delta
from pyro.distributions.util import is_identically_zero, scale_and_mask
from pyro.infer.util import MultiFrameTensor
from pyro.poutine import Trace
from torch import Tensor
from torch.distributions import kl_divergence

from clap_pyro.errors import InputError

ROLES = ("reconstruction", "target", "function")

Site = Mapping[str, Any]
Sites = Mapping[str, Site]


@dataclass(frozen=True)
class _Cost:
    """A tensor in the plates of ``site``."""

    role: str
    value: Tensor
    site: Site
    guide_only: bool = False

    @property
    def law(self) -> str | None:
        return self.site["infer"].get("law")


def sample_sites(trace: Trace) -> Sites:
    return {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}


def totals_by_role(p: Sites, q: Sites, closed_form: bool) -> dict[str, Tensor]:
    """Each term of the negative ELBO, summed over the batch, with unbiased gradients."""
    costs = list(_costs(p, q, closed_form))
    enumerated = [site for site in {**p, **q}.values() if _is_enumerated(site)]
    for site in enumerated:
        if not site["infer"].get("program"):
            raise InputError(
                f"ClapELBO enumerates only the sites of a law's program, not {site['name']!r}. "
                "Leave it to be sampled, or use TraceEnum_ELBO."
            )
    for law in dict.fromkeys(site["infer"]["law"] for site in enumerated):
        own = [site for site in enumerated if site["infer"]["law"] == law]
        summed = _summed_out([cost for cost in costs if cost.law == law], own, q)
        costs = [cost for cost in costs if cost.law != law] + summed
    totals = dict.fromkeys(ROLES, costs[0].value.new_zeros((), dtype=torch.float32))
    for cost in costs:
        totals[cost.role] = totals[cost.role] + cost.value.sum()
    for site in q.values():
        if not (_is_enumerated(site) or is_identically_zero(site["score_parts"].score_function)):
            for role, term in _score_function_terms(site, costs, closed_form):
                totals[role] = totals[role] + term
    return totals


def _costs(p: Sites, q: Sites, closed_form: bool) -> Iterator[_Cost]:
    for name, site in p.items():
        default = "reconstruction" if site["is_observed"] else "function"
        role = _role(site, default)
        if name not in q:
            if not (site["is_observed"] or _is_enumerated(site)):
                raise InputError(f"The guide must sample the site {name!r}.")
            yield _Cost(role, -site["log_prob"], site)
        elif site["is_observed"]:
            yield _Cost(role, _log_q(q[name]) - site["log_prob"], site)
        elif not q[name]["infer"].get("is_prior"):  # Or else the two cancel.
            yield _Cost(role, _divergence(q[name], site, closed_form), site)
    role = "function"
    for name, site in reversed(list(q.items())):
        # An automatic guide's own site comes just before the one that it stands for.
        role = _role(p.get(name, site), "function" if name in p else role)
        if name not in p:
            yield _Cost(role, _log_q(site), site, guide_only=True)


def _role(site: Site, default: str) -> str:
    role = site["infer"].get("role", default)
    if role not in ROLES:
        raise InputError(f"The site {site['name']!r} has the role {role!r}. Use one of {ROLES}.")
    return role


def _is_enumerated(site: Site) -> bool:
    return site["infer"].get("_enumerate_dim") is not None and not site["is_observed"]


def _log_q(site: Site) -> Tensor:
    """Without rsample, the density's own gradient is noise of mean zero, which Pyro drops too."""
    parts = site["score_parts"]
    if _is_enumerated(site) or is_identically_zero(parts.score_function):
        return site["log_prob"]
    return site["log_prob"].detach() + (parts.entropy_term - _detached(parts.entropy_term))


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value


def _divergence(q: Site, p: Site, closed_form: bool) -> Tensor:
    sampled = q["infer"].get("sampled_concepts", (q["infer"].get("sampled", False),))
    # A Delta hides its Jacobian from kl_divergence.
    if closed_form and not all(sampled) and not isinstance(q["fn"], Delta):
        try:
            closed = scale_and_mask(kl_divergence(q["fn"], p["fn"]), p["scale"], p["mask"])
        except NotImplementedError:
            return _log_q(q) - p["log_prob"]
        if not any(sampled):
            return closed
        by_concept = torch.tensor(sampled).to(closed.device, non_blocking=True)
        return torch.where(by_concept, _log_q(q) - p["log_prob"], closed)
    return _log_q(q) - p["log_prob"]


def _summed_out(costs: list[_Cost], enumerated: list[Site], q: Sites) -> list[_Cost]:
    """One law's costs, for each sequence and concept, without the dims of its discrete sites.

    The model's are summed out of the joint density, and the guide's give an expectation.
    """
    anchor, scale = enumerated[0], enumerated[0]["scale"]
    costs = [replace(c, value=c.value.sum(-2, keepdim=True), site=anchor) for c in costs]
    dims = [site["infer"]["_enumerate_dim"] for site in enumerated if site["name"] not in q]
    if dims:
        reach = [any(c.value.dim() >= -d and c.value.shape[d] > 1 for d in dims) for c in costs]
        joint = sum(cost.value for cost, reached in zip(costs, reach, strict=True) if reached)
        costs = [cost for cost, reached in zip(costs, reach, strict=True) if not reached]
        if isinstance(joint, Tensor):
            marginal = -scale * (-joint / scale).logsumexp(dims, keepdim=True)
            costs.append(_Cost("target", marginal, anchor))
    weight = torch.ones_like(anchor["log_prob"].flatten()[0])
    for site in enumerated:
        if site["name"] in q:
            weight = weight * site["fn"].log_prob(site["value"]).exp()
    weighted = (torch.where(weight > 0, cost.value, 0) * weight for cost in costs)
    return [
        replace(cost, value=value.reshape(-1, *value.shape[-3:]).sum(0))
        for cost, value in zip(costs, weighted, strict=True)
    ]


def _score_function_terms(
    site: Site, costs: list[_Cost], closed_form: bool
) -> Iterator[tuple[str, Tensor]]:
    """Terms of value zero, whose gradients are the score-function estimator's."""
    law, score = site["infer"].get("law"), site["score_parts"].score_function
    # The guide draws the concepts before the laws, so a law's site cannot change the pixels' cost.
    for role in ROLES[1:] if law and closed_form else ROLES:
        total = MultiFrameTensor()
        for cost in costs:
            if cost.role == role and (not cost.guide_only or cost.law == law):
                total.add((cost.site["cond_indep_stack"], cost.value.detach()))
        yield role, (total.sum_to(site["cond_indep_stack"]) * (score - score.detach())).sum()
