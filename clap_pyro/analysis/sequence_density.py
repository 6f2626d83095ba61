"""A program's posterior, as a density that NUTS and SVI can work on."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

from clap_pyro.laws.base import defines, mistake
from clap_pyro.laws.modes import THOROUGH, find_modes
from clap_pyro.laws.points import Points
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.laws.sites import can_sum_out, is_latent

_GUIDE_DRAWS = 200


class SequenceDensity:
    """The log density of one concept's continuous sites, whitened by the law's guide.

    :param points: of one sequence or, for a law with shared sites, of any number.
    """

    def __init__(self, group: ProgramGroup, points: Points, concept: int) -> None:
        self.group = group = copy.deepcopy(group).requires_grad_(False)
        points, law = group.own_points(points), group.function
        width = 1 if law.whole_concepts else law.spec.concept_size
        start = group.concepts.index(concept) * width
        self.columns = slice(start, start + width)
        self.sites = slice(0, 1) if group.is_joint else self.columns
        """Where the concept's sites lie in the group's plate."""
        self.shared = 0
        if isinstance(group, SharedGroup):
            self.joint, self.mode, root = group.fit(points)
            self.shared = group.shared.centre.shape[-1]
        else:
            root = self._fit_alone(points)
        self.root = root[:, self.sites]
        own = len(self.root) * (self.joint.size - self.shared)
        self.size = self.root.shape[1] * (self.shared + own)

    def log_prob(self, white: Tensor) -> Tensor:
        with self._plates():
            each = self.joint.each_choice(self._unconstrained(white))
        return each[..., self.sites, :].logsumexp(-1).sum((-2, -1)).to(white.dtype)

    @torch.no_grad()
    def describe(self, white: Tensor) -> dict[str, dict[str, np.ndarray]]:
        """ArviZ's groups, from ``(chain, draw, size)``. Shared sites add a sequence axis."""
        joint, u = self.joint, self._unconstrained(white)
        with self._plates():
            choice = dist.Categorical(logits=joint.each_choice(u), validate_args=False).sample()
            fn, seen = joint.run(u, choice)
        fn = fn.expand((*white.shape[:2], *joint.points.mask.shape))
        z, shared = joint.observed(fn), getattr(self.group, "shared_sites", ())

        def own(value: Tensor, absent: float) -> np.ndarray:
            """From ``(chain, draw, sequence, point, concept, ...)``, without the axes of one."""
            mask = joint.points.mask.reshape(*z.shape[:3], *[1] * (value.dim() - 5))
            value = value.where(mask, absent)[:, :, :, :, self.columns].squeeze(4)
            return (value if shared else value[:, :, 0]).cpu().numpy()

        sites = {}
        for name, value in seen.values.items():
            if value.dim() > 4 and (*value.shape[:3], value.shape[4]) == u.shape[:4]:
                value = value[:, :, :, :, self.sites].transpose(3, 4).squeeze((3, 4))
                value = value if shared and name not in shared else value[:, :, 0]
                sites[name.replace("/", ".")] = value.cpu().numpy()
        return {
            "posterior": sites,
            "posterior_predictive": {"z": own(fn.sample(), torch.nan)},
            "log_likelihood": {"z": own(fn.log_prob(z), 0)},
            "observed_data": {"z": own(z[None, None], torch.nan)[0, 0]},
        }

    def _fit_alone(self, points: Points) -> Tensor:
        """Set the joint and its mode, and return the root of the covariance there."""
        law = self.group.function
        drawn, held = self._guide_draws(points) if defines(law, "guide") else ({}, {})
        with self._plates():
            try:
                self.joint = self.group.joint(points, held, 1 if drawn else THOROUGH.draws)
            except NotImplementedError:
                raise mistake(law, "a discrete site cannot be summed out for inference") from None
            if not self.joint.size:
                self.mode = self.joint.draws[0]
                return self.mode.diag_embed()
            if drawn:
                self.mode, root = _moments(self.joint.locate(drawn))
                return root
            modes = find_modes(self.joint, THOROUGH)
        best = modes.log_mass.argmax(0, keepdim=True)[..., None]
        self.mode = modes.u.take_along_dim(best, 0)[0]
        return modes.scale_tril.take_along_dim(best[..., None], 0)[0]

    def _guide_draws(self, points: Points) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Draws of the law's own guide, and the sites that are not to be inferred.

        A law that integrates its sites out may have more choices than could be enumerated. They
        stay at their likeliest, and so do the sites that they mask.
        """
        hold = _Likeliest(self.sites)
        handler = hold if self.group.is_conditional else nullcontext()
        with self._plates(handler, pyro.plate("draw", _GUIDE_DRAWS, dim=-4)):
            drawn = self.group.posterior(points)
        names = (name.removeprefix(f"{self.group.name}/guide/") for name in hold.names)
        return drawn, {name: drawn[name][0] for name in names}

    def _unconstrained(self, white: Tensor) -> Tensor:
        count, width, size, _ = self.root.shape
        white = white.reshape(*white.shape[:-1], width, self.size // width)
        own = white[..., self.shared :].unflatten(-1, (count, size - self.shared)).movedim(-2, -3)
        shared = white[..., None, :, : self.shared].expand(*own.shape[:-1], -1)
        white = torch.cat([shared, own], -1).unsqueeze(-1)
        u = self.mode.expand(*own.shape[:-3], -1, -1, -1).clone()
        u[..., self.sites, :] += (self.root @ white).squeeze(-1)
        return u

    @contextmanager
    def _plates(self, *outer: AbstractContextManager[Any]) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(pyro.validation_enabled(False))
            stack.enter_context(poutine.block())
            for context in outer:
                stack.enter_context(context)
            with pyro.plate("batch", 1, dim=-3), self.group.plate():
                yield


class _Likeliest(Messenger):
    """Gives discrete sites their modes, and notes them and the sites masked in ``columns``."""

    def __init__(self, columns: slice) -> None:
        super().__init__()
        self.columns = columns
        self.names: list[str] = []

    def _pyro_sample(self, msg: Any) -> None:
        if not is_latent(msg):
            return
        if can_sum_out(msg):
            msg["value"] = msg["fn"].mode
            self.names.append(msg["name"])
        elif msg["mask"] is not None:
            mask = torch.as_tensor(msg["mask"]).expand(msg["fn"].batch_shape)
            if not mask[..., self.columns].any():
                self.names.append(msg["name"])


def _moments(u: Tensor) -> tuple[Tensor, Tensor]:
    """The draws' mean, and the root of their covariance, shrunk a little to keep its rank."""
    gaps = (u - u.mean(0)).double().movedim(0, -1)
    covariance = gaps @ gaps.mT / len(u)
    shrinkage = (u.shape[-1] / len(u)) ** 2 * covariance.diagonal(0, -2, -1) + 1e-12
    return u.mean(0), torch.linalg.cholesky_ex(covariance + shrinkage.diag_embed()).L.to(u)
