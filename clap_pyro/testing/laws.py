"""The contract that every random function must keep. Call :func:`check_law` from your tests."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from clap_pyro.data.scaling import InputScaling
from clap_pyro.errors import InputError
from clap_pyro.laws import JointLaw, LawSpec, Points, RandomFunction
from clap_pyro.testing.law_case import POINTS, Case, require

__all__ = ["CHECKS", "ContractError", "check_law"]

_SPECS = (
    LawSpec(3, 2, 2, 0.1, InputScaling(low=[0, 0], high=[4, 4], period=[0, 0])),
    LawSpec(1, 1, 1, 0.1, InputScaling(low=[0], high=[4], period=[0])),
)

_HINT = " If the law needs a certain number of concepts, pass spec=LawSpec(...)."


class ContractError(AssertionError):
    """A law broke the contract. The message starts with the check's name."""


def check_law(law: type[RandomFunction], *checks: str, **options: Any) -> None:
    """Raise :class:`ContractError` unless ``law(spec, **options)`` passes.

    :param checks: names from :data:`CHECKS`; by default, all. One more, "widening", runs only if
        named: intervals must widen away from the data.
    :param options: the law's. ``spec=`` is the one :class:`LawSpec` to check it with, for a law
        that needs so many concepts or inputs.
    """
    given = options.pop("spec", None)
    for name in checks or CHECKS:
        if name not in _CHECKS:
            raise InputError(f"There is no check {name!r}. Use {', '.join(_CHECKS)}.")
        check = _CHECKS[name]
        for spec in [given] if given else _specs(law, options):
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                try:
                    check(Case.of(lambda spec=spec: law(spec, **options)))  # type: ignore[misc]
                except Exception as error:
                    hint = _HINT * (issubclass(law, JointLaw) and not given)
                    message = f"{name}: {law.__name__} with {spec}: {error}{hint}"
                    raise ContractError(message) from error


def _specs(law: type[RandomFunction], options: dict[str, Any]) -> tuple[LawSpec, ...]:
    """A law may refuse several inputs, by raising an InputError when it is made."""
    if issubclass(law, JointLaw) and len(law.serves) > 1:
        return (replace(_SPECS[1], concepts=len(law.serves)),)
    with torch.random.fork_rng([]), suppress(Exception):  # The checks report any other failure.
        try:
            law(_SPECS[0], **options)
        except InputError:
            return replace(_SPECS[1], concepts=3, concept_size=2), _SPECS[1]
    return _SPECS


def _same(first: Tensor, second: Tensor, complaint: str) -> None:
    close = first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4)
    require(close, complaint)


def _shapes(case: Case) -> None:
    whole = case.run()
    folded = case.with_points(lambda value: value.unflatten(0, (2, 1, 2)))
    folded = replace(folded, x_target=case.x_target.unflatten(0, (2, 1, 2)))
    _same(folded.run().flatten(0, 2), whole, "leading dims change the result")
    alone = replace(case.with_points(lambda value: value[:1]), x_target=case.x_target[:1])
    _same(alone.run(), whole[:1], "a sequence's result depends on the others in its batch")


def _order(case: Case) -> None:
    shuffled = case.with_points(lambda value: value[:, [3, 0, 5, 1, 4, 2]])
    _same(shuffled.run(), case.run(), "the order of the points changes the result")
    reverse = replace(case, x_target=case.x_target.flip(1))
    _same(reverse.run().flip(1), case.run(), "the order of the targets changes the result")


def _masking(case: Case) -> None:
    kept, concepts = [0, 2, 5], slice(None if isinstance(case.law, JointLaw) else 1)
    mask = case.points.mask.clone()
    mask[0, :, concepts] = torch.isin(torch.arange(POINTS), torch.tensor(kept))[:, None]
    masked, deleted = case.with_mask(mask).run(), case.with_points(lambda v: v[:, kept]).run()
    complaint = "masking a point differs from deleting it"
    _same(masked[0, :, concepts], deleted[0, :, concepts], complaint)
    _same(masked[1:], case.run()[1:], "one sequence's mask changes another's result")


def _empty_context(case: Case) -> None:
    empty = case.with_mask(~case.points.mask)
    other = empty.with_points(lambda value: value[:, :1].flip(0))
    _same(empty.run(), other.run(), "with every point masked, the points still matter")
    require(bool(empty.draws(1).isfinite().all()), "a draw with no points is not finite")


def _duplicates(case: Case) -> None:
    repeated = case.with_points(lambda value: value[:, [0, 0, 1, 1, 1]])
    repeated = replace(repeated, x_target=case.points.x[:, [0, 0, 1], 0])
    result = repeated.run()
    _same(result[:, 0], result[:, 1], "two targets at one input get different predictions")
    _finite_gradients(repeated)


def _independence(case: Case) -> None:
    case.group.check_trainable()
    if isinstance(case.law, JointLaw):
        return
    others = torch.arange(case.law.spec.concepts) > 0
    points = case.points
    moved = Points(points.x + others[:, None], points.z + others[:, None], points.mask.clone())
    moved.mask[:, 0, 1:] = False
    changed = replace(case, points=moved).run()
    _same(changed[:, :, 0], case.run()[:, :, 0], "one concept's points affect another's law")


def _gradients(case: Case) -> None:
    z = case.points.z.clone().requires_grad_()
    _finite_gradients(replace(case, points=replace(case.points, z=z)))
    if case.law.reads_targets:  # Otherwise the inputs alone may set the values.
        require(z.grad is not None and bool(z.grad.any()), "no gradient reaches the points' values")
    for name, parameter in case.law.named_parameters():
        require(parameter.grad is not None or not parameter.requires_grad, f"{name} is unused")
    _finite_gradients(case.with_mask(~case.points.mask))


def _finite_gradients(case: Case) -> None:
    loss = case.loss()
    require(bool(loss.isfinite()), "the objective is not finite")
    if loss.requires_grad:
        loss.backward()
    for name, parameter in case.law.named_parameters():
        finite = parameter.grad is None or bool(parameter.grad.isfinite().all())
        require(finite, f"the gradient of {name} is not finite")


def _saving(case: Case) -> None:
    state = {name: copy.deepcopy(t).contiguous() for name, t in case.law.state_dict().items()}
    fresh = case.make()
    fresh.function.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    complaint = "a reloaded law differs: keep all state in parameters or buffers"
    _same(replace(case, group=fresh).run(), case.run(), complaint)


def _widening(case: Case) -> None:
    x = case.points.x[:, :, :1].expand_as(case.points.x) / 2
    z = x[..., :1].sin() + case.law.spec.sigma_z * case.points.z
    x_target = torch.cat([x[:, :1, 0], torch.full_like(x[:, :1, 0], 3.0)], 1)
    draws = replace(case, points=Points(x, z, case.points.mask), x_target=x_target).draws(400)
    low, high = draws.quantile(torch.tensor([0.05, 0.95]), 0)
    near, far = (high - low).mean((0, 2, 3))
    require(far > 1.1 * near, f"90% intervals are {near:.3g} wide at the data, {far:.3g} far off")


_CHECKS: Mapping[str, Callable[[Case], None]] = {
    "shapes": _shapes,
    "order": _order,
    "masking": _masking,
    "empty_context": _empty_context,
    "duplicates": _duplicates,
    "independence": _independence,
    "gradients": _gradients,
    "saving": _saving,
    "widening": _widening,
}
CHECKS = tuple(name for name in _CHECKS if name != "widening")
"""The checks' names, for ``pytest.mark.parametrize``."""
