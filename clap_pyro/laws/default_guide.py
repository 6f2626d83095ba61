"""The guide of a program that brings none: a Laplace approximation for each sequence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.ops.provenance import detach_provenance
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from clap_pyro.laws.joint import Joint, Program
from clap_pyro.laws.modes import QUICK, THOROUGH, Effort, Modes, find_modes, refit
from clap_pyro.laws.sites import is_latent

_effort_to_predict = ContextVar("effort_to_predict", default=THOROUGH)


@contextmanager
def quick_search() -> Iterator[None]:
    """Predict with training's search, which is several times cheaper, as validation must."""
    token = _effort_to_predict.set(QUICK)
    try:
        yield
    finally:
        _effort_to_predict.reset(token)


class DefaultGuide:
    """Samples a program's continuous sites near the modes of their posterior.

    To predict, it searches harder, and first draws one of the modes by its mass.
    """

    def __init__(self) -> None:
        self._last: tuple[Effort, list[Tensor], Modes] | None = None

    def __call__(
        self, joint_of: Callable[[int], Joint], predicting: bool, drawn: Program | None = None
    ) -> None:
        """:param joint_of: the joint, with so many draws. Its shared sites are at their means.

        :param drawn: its program under a draw of those sites, if it has any.
        """
        effort = _effort_to_predict.get() if predicting else QUICK
        with pyro.validation_enabled(False):
            joint = joint_of(effort.draws)
        if not joint.size:
            return
        infer: Any = {"is_auxiliary": True}
        if predicting:
            modes = self._remembered(joint, effort)
            masses = dist.Categorical(logits=modes.log_mass.movedim(0, -1).unsqueeze(-3))
            mode = detach_provenance(pyro.sample("_mode", masses, infer=infer)).squeeze(-2)
            loc, choice, scale_tril = (_at(field, mode, modes.choice.dim()) for field in modes[:3])
        else:
            loc, choice, scale_tril, _ = (field[0] for field in find_modes(joint, effort))
        if drawn:
            loc, _, scale_tril, _ = (v[0] for v in refit(joint.changed(program=drawn), loc, choice))
        normal = dist.MultivariateNormal(loc.unsqueeze(-3), scale_tril=scale_tril.unsqueeze(-4))
        u = pyro.sample("_unconstrained", normal, infer=infer).squeeze(-3)
        with AsDeltas(joint, u, choice):
            (drawn or joint.program)(joint.few_inputs())

    def _remembered(self, joint: Joint, effort: Effort) -> Modes:
        """Many draws from the same points and the same law need only one search."""

        @torch.no_grad()
        def key(modes: Modes) -> list[Tensor]:
            with pyro.validation_enabled(False):
                return [*map(torch.clone, data), joint.log_prob(modes.u, modes.choice)]

        data = [value for value in vars(joint.points).values() if value is not None]
        data += [joint.draws[0], *joint.given.values()]
        if self._last is not None and self._last[0] == effort:
            _, known, modes = self._last
            is_same = len(known) == len(data) + 1 and all(map(_same, data, known))
            if is_same and _same(key(modes)[-1], known[-1]):
                return modes
        modes = find_modes(joint, effort)
        self._last = effort, key(modes), modes
        return modes


class AsDeltas(Messenger):
    """Turns a program into its guide, which so has the same plates and supports."""

    def __init__(self, joint: Joint, u: Tensor, choice: Tensor) -> None:
        super().__init__()
        self.joint, self.u, self.choice = joint, u, choice

    def _pyro_sample(self, msg: Any) -> None:
        if not is_latent(msg):
            msg["stop"] = not site_is_subsample(msg)
            return
        value, log_jacobian = self.joint.value(msg, self.u, self.choice)
        if msg["name"] in self.joint.strides:
            msg["value"], msg["stop"] = value, True
        else:
            msg["fn"] = dist.Delta(value, -log_jacobian, msg["fn"].event_dim)


def _at(field: Tensor, mode: Tensor, rank: int) -> Tensor:
    """Each sequence's and concept's own mode, where ``mode`` may have more leading dims."""
    index = mode.reshape(1, *mode.shape, *[1] * (field.dim() - rank))
    field = field.reshape(len(field), *[1] * (index.dim() - field.dim()), *field.shape[1:])
    return field.take_along_dim(index, 0)[0]


def _same(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and torch.equal(first, second)
