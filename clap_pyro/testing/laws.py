"""The contract that every random function must keep. Call :func:`check_law` from your tests."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import safetensors.torch
import torch
from pyro import poutine
from torch import Tensor

from clap_pyro.laws import LawSpec, Points, RandomFunction
from clap_pyro.laws.group import LawGroup

__all__ = ["CHECKS", "ContractError", "check_law"]

_BATCH, _POINTS, _TARGETS = 4, 6, 5
_SPECS = (LawSpec(3, 2, 2, 0.1), LawSpec(1, 1, 1, 0.1))


class ContractError(AssertionError):
    """A law broke the contract. The message starts with the check's name."""


def check_law(law: type[RandomFunction], *checks: str, **options: Any) -> None:
    """Raise :class:`ContractError` unless ``law(spec, **options)`` passes.

    :param checks: names from :data:`CHECKS`; by default, all.
    """
    for name in checks or CHECKS:
        check = _CHECKS[name]
        for spec in _SPECS:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                try:
                    check(_Case.of(lambda spec=spec: law(spec, **options)))  # type: ignore[misc]
                except Exception as error:
                    raise ContractError(f"{name}: {law.__name__} with {spec}: {error}") from error


@dataclass(frozen=True)
class _Case:
    make: Callable[[], RandomFunction]
    law: RandomFunction
    points: Points
    x_target: Tensor

    @classmethod
    def of(cls, make: Callable[[], RandomFunction]) -> "_Case":
        law = make().eval()
        spec, shape = law.spec, (_BATCH, _POINTS, law.spec.concepts)
        with torch.no_grad():  # Weights that start at zero could hide a fault.
            for parameter in law.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))
        x = 2 * torch.rand(_BATCH, _POINTS + _TARGETS, spec.concepts, spec.input_size) - 1
        z, mask = torch.randn(*shape, spec.concept_size), torch.ones(shape, dtype=torch.bool)
        return cls(make, law, Points(x[:, :_POINTS], z, mask), x[:, _POINTS:, 0])

    def with_points(self, change: Callable[[Tensor], Tensor]) -> "_Case":
        points = self.points
        return replace(self, points=Points(*map(change, (points.x, points.z, points.mask))))

    def with_mask(self, mask: Tensor) -> "_Case":
        return replace(self, points=replace(self.points, mask=mask))

    def run(self, draw: bool = False) -> Tensor:
        """The targets' means and deviations, and the latent's log density.

        The result is ``(..., batch, target, concept, feature)``.
        """
        group = LawGroup(self.law, range(self.law.spec.concepts))
        with poutine.trace() as tracer:
            parsed = group.parse(self.points, self.x_target)
            latent = None if parsed is None else parsed.rsample() if draw else parsed.mean
            targets = group.predict(latent, self.points, self.x_target)
        _require(not tracer.trace.nodes, "parse and predict must not call Pyro")
        parts = [targets.loc, targets.scale]
        if parsed is not None:
            density = parsed.log_prob(latent).to(targets.loc).unsqueeze(-1)
            parts.append(density.expand(*targets.loc.shape[:-1], 1))
        result = torch.cat(parts, -1)
        _require(bool(result.isfinite().all()), "the result is not finite")
        _require(bool((targets.scale > 0).all()), "a deviation is not positive")
        return result


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _same(first: Tensor, second: Tensor, complaint: str) -> None:
    close = first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4)
    _require(close, complaint)


def _shapes(case: _Case) -> None:
    whole = case.run()
    folded = case.with_points(lambda value: value.unflatten(0, (2, 1, 2)))
    folded = replace(folded, x_target=case.x_target.unflatten(0, (2, 1, 2)))
    _same(folded.run().flatten(0, 2), whole, "leading dims change the result")
    alone = replace(case.with_points(lambda value: value[:1]), x_target=case.x_target[:1])
    _same(alone.run(), whole[:1], "a sequence's result depends on the others in its batch")


def _order(case: _Case) -> None:
    shuffled = case.with_points(lambda value: value[:, [3, 0, 5, 1, 4, 2]])
    _same(shuffled.run(), case.run(), "the order of the points changes the result")
    reverse = replace(case, x_target=case.x_target.flip(1))
    _same(reverse.run().flip(1), case.run(), "the order of the targets changes the result")


def _masking(case: _Case) -> None:
    kept = [0, 2, 5]
    mask = case.points.mask.clone()
    mask[0, :, 0] = torch.isin(torch.arange(_POINTS), torch.tensor(kept))
    masked, deleted = case.with_mask(mask).run(), case.with_points(lambda v: v[:, kept]).run()
    _same(masked[0, :, 0], deleted[0, :, 0], "masking a point differs from deleting it")
    _same(masked[1:], case.run()[1:], "one sequence's mask changes another's result")


def _empty_context(case: _Case) -> None:
    empty = case.with_mask(~case.points.mask)
    other = empty.with_points(lambda value: value[:, :1].flip(0))
    _same(empty.run(), other.run(), "with every point masked, the points still matter")


def _duplicates(case: _Case) -> None:
    repeated = case.with_points(lambda value: value[:, [0, 0, 1, 1, 1]])
    repeated = replace(repeated, x_target=case.points.x[:, [0, 0, 1], 0])
    result = repeated.run()
    _same(result[:, 0], result[:, 1], "two targets at one input get different predictions")
    _finite_gradients(repeated)


def _independence(case: _Case) -> None:
    others = torch.arange(case.law.spec.concepts) > 0
    points = case.points
    moved = Points(points.x + others[:, None], points.z + others[:, None], points.mask.clone())
    moved.mask[:, 0, 1:] = False
    changed = replace(case, points=moved).run()
    _same(changed[:, :, 0], case.run()[:, :, 0], "one concept's points affect another's law")


def _gradients(case: _Case) -> None:
    z = case.points.z.clone().requires_grad_()
    _finite_gradients(replace(case, points=replace(case.points, z=z)))
    _require(z.grad is not None and bool(z.grad.any()), "no gradient reaches the points' values")
    for name, parameter in case.law.named_parameters():
        _require(parameter.grad is not None or not parameter.requires_grad, f"{name} is unused")
    _finite_gradients(case.with_mask(~case.points.mask))


def _finite_gradients(case: _Case) -> None:
    result = case.run(draw=True)
    if result.requires_grad:
        (result * torch.randn_like(result)).sum().backward()
    for name, parameter in case.law.named_parameters():
        finite = parameter.grad is None or bool(parameter.grad.isfinite().all())
        _require(finite, f"the gradient of {name} is not finite")


def _saving(case: _Case) -> None:
    state = {name: copy.deepcopy(t).contiguous() for name, t in case.law.state_dict().items()}
    fresh = case.make().eval()
    fresh.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    complaint = "a reloaded law differs: keep all state in parameters or buffers"
    _same(replace(case, law=fresh).run(), case.run(), complaint)


_CHECKS: Mapping[str, Callable[[_Case], None]] = {
    "shapes": _shapes,
    "order": _order,
    "masking": _masking,
    "empty_context": _empty_context,
    "duplicates": _duplicates,
    "independence": _independence,
    "gradients": _gradients,
    "saving": _saving,
}
CHECKS = tuple(_CHECKS)
"""The checks' names, for ``pytest.mark.parametrize``."""
