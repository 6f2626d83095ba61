"""The numbers of a layout, each fitted to a few frames from each of some sequences.

``sources`` pairs every frame with another of its sequence.
"""

import torch
from torch import Tensor

from clap_pyro.vision.measurement import Measurement
from clap_pyro.vision.pose import moments

_MOST_STILL = 96
_WOBBLE_LEFT = 0.25


def pivot(middle: Tensor, covariance: Tensor, sources: Tensor) -> tuple[float, float]:
    """The point about which a thing swings, by least squares on two clues.

    Its middle keeps one distance from that point. If it is long, its own turn says more.
    """
    centre = middle.mean(0)
    now = torch.view_as_complex(middle - centre)
    before, step = now[sources], now - now[sources]
    rows, wanted = torch.view_as_real(step), (now.abs().square() - before.abs().square()) / 2
    found = _least_squares(rows, wanted)

    (xx, xy), (_, yy) = covariance.permute(1, 2, 0)
    axis = torch.complex(xx - yy, 2 * xy) / (xx + yy + 1e-3)
    doubled, turn = axis * axis[sources].conj(), (now - found) * (before - found).conj()
    # An axis is known only up to a half turn, which the first clue settles.
    turn = torch.exp(1j * (turn.angle() + (doubled * turn.conj().square()).angle() / 2))
    weight = doubled.abs() * (now - found).abs()
    factor, rest = weight * (1 - turn), weight * (now - turn * before)
    rows = torch.cat(
        [
            rows,
            torch.view_as_real(factor.conj().resolve_conj()),
            torch.view_as_real(1j * factor.conj()),
        ]
    )
    found = _least_squares(rows, torch.cat([wanted, rest.real, rest.imag]))
    across, down = (centre + torch.view_as_real(found)).tolist()
    return round(across, 2), round(down, 2)


def _least_squares(rows: Tensor, wanted: Tensor) -> Tensor:
    ridge = rows.T @ rows + 1e-3 * len(rows) * torch.eye(2, device=rows.device)
    return torch.view_as_complex(torch.linalg.solve(ridge, rows.T @ wanted))


def spin_centre(place: Tensor, turn: Tensor, looks: Tensor, t: Tensor) -> Tensor:
    """The weights ``(look, 2)`` that give a thing's middle, as seen from the point it spins about.

    A middle that is off that point wobbles in step with the turn. The weights are zero unless they
    take away most of the track's wobble. Each argument starts with ``(stretch, frame)``.
    """
    basis = torch.linalg.vander(t - t.mean(1, keepdim=True), N=3).double()
    about_parabola = (torch.eye(t.shape[1], device=t.device) - basis @ basis.pinverse()).cdouble()
    wobble = about_parabola @ torch.view_as_complex(place.double().contiguous()).unsqueeze(2)
    columns = about_parabola @ (torch.exp(1j * turn.double()).unsqueeze(2) * looks)
    left = before = wobble.abs().square().sum((1, 2), keepdim=True)
    for _ in range(4):  # Reweighting sets aside the stretches with a bounce.
        weight = (left + left.median() + 1e-12).rsqrt()
        rows, wanted = (weight * columns).flatten(0, 1), (weight * wobble).flatten(0, 1)
        found = rows.pinverse(1e-3) @ wanted
        left = (wobble - columns @ found).abs().square().sum((1, 2), keepdim=True)
    is_clear = left.median() < _WOBBLE_LEFT * before.median()
    return torch.view_as_real(found[:, 0]).to(place) * is_clear


def symmetries(kinds: Tensor, sources: Tensor) -> tuple[int, ...]:
    """Those that looks really have, if each keeps its own; else the highest that most share."""
    shared = max(n for n in range(1, 7) if (kinds % n == 0).float().mean() > 0.85)
    common = tuple(n for n in range(1, 7) if (kinds == n).float().mean() > 0.07)
    return common if (kinds == kinds[sources]).float().mean() > 0.95 else (shared,)


def window(mask: Tensor, measured: Measurement) -> tuple[int, int, int, int]:
    """The box that holds all but a trace of the upright masks."""
    pose, reach = measured.pose, 3 * max(mask.shape[1:]) // 4
    arm = (moments(mask)[0] - pose.place).unsqueeze(1) @ pose.turn() / pose.scale.unsqueeze(1)
    across, down = arm[:, 0].median(0).values.round().int().tolist()
    box = (across - reach, down - reach, across + reach, down + reach)
    mean = pose.upright(mask.unsqueeze(1), box, (2 * reach, 2 * reach)).mean((0, 1))
    ends = []
    for profile, start in zip((mean.sum(0), mean.sum(1)), box[:2], strict=True):
        shares = profile.cumsum(0) / (profile.sum() + 1e-9)
        ends.append([start + int((shares < share).sum()) for share in (5e-4, 1 - 5e-4)])
    (left, right), (top, bottom) = ends
    return left - 2, top - 2, right + 3, bottom + 3


def components(pictures: Tensor) -> int:
    """How many principal components are more than a trace of a picture."""
    count = min(_MOST_STILL, *pictures.shape)
    strengths = torch.svd_lowrank(pictures - pictures.mean(0), count)[1].square()
    return max(int((strengths > 6e-4 * pictures.square().sum()).sum()), 2)
