"""Points laid out for fitting: float64, in order of input, and with angles unwrapped."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

LONG = 32
"""Past this many points, residuals may have short length scales too."""

_FEW = 20
_MOST_CYCLES = 8
_TURN_RATES = 49
_CLEAR = 0.2


@dataclass(frozen=True)
class Series:
    """Each concept's points in each sequence, real ones first.

    ``t``, ``mask`` and ``weight`` have one entry on the concept axis where the concepts share them,
    so that whatever depends on the inputs alone is computed once.

    :param t: inputs, ``(batch, concept, point, input)``.
    :param z: values, zero where masked, ``(batch, concept, point)``.
    :param mask: ``(batch, concept, point)``.
    :param weight: the root of each point's precision, relative to the noise's; zero where masked.
    :param order: where each point stood as it was given.
    """

    t: Tensor
    z: Tensor
    mask: Tensor
    weight: Tensor
    order: Tensor

    @classmethod
    def of(cls, t: Tensor, z: Tensor, weight: Tensor, sort: bool = True) -> Self:
        """Sort the points, and drop the columns that are all padding. ``weight`` may be a mask."""
        t, weight = t.where((weight > 0).unsqueeze(-1), 0), weight.double()
        if (t == t[:, :1]).all() and (weight == weight[:, :1]).all():
            t, weight = t[:, :1], weight[:, :1]
        mask = weight > 0
        if not sort:
            order = torch.arange(z.shape[-1], device=z.device).expand_as(mask)
            return cls(t, z.double().where(mask, 0), mask, weight, order)
        order = t[..., 0].where(mask, math.inf).argsort(stable=True)
        order = order[..., : max(int(mask.sum(-1).max()), 1)]
        mask, weight = mask.take_along_dim(order, -1), weight.take_along_dim(order, -1)
        z = z.take_along_dim(order, -1).double().where(mask, 0)
        return cls(t.take_along_dim(order.unsqueeze(-1), -2), z, mask, weight, order)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return type(self)(*(v[rows] for v in (self.t, self.z, self.mask, self.weight, self.order)))

    def only(self, concepts: Tensor | slice) -> Self:
        parts = (self.t, self.z, self.mask, self.weight, self.order)
        return type(self)(*(v[:, concepts] if v.shape[1] > 1 else v for v in parts))

    def in_given_order(self, values: Tensor, points: int) -> Tensor:
        given = values.new_zeros(*values.shape[:2], points)
        return given.scatter(-1, self.order.expand_as(values), values)

    @cached_property
    def count(self) -> Tensor:
        """How many points are real. This and the other summaries keep a point axis of 1."""
        return self.mask.sum(-1, keepdim=True).double()

    @property
    def first(self) -> Tensor:
        return self.t[..., :1, 0]

    @cached_property
    def last(self) -> Tensor:
        return self.t[..., 0].gather(-1, (self.count.long() - 1).clamp(min=0))

    def average(self, values: Tensor) -> Tensor:
        return (values * self.mask).sum(-1, keepdim=True) / self.count.clamp(min=1)

    def weighted(self, columns: Tensor) -> Tensor:
        """Scale ``(batch, concept, ..., point)`` so that every point has the same noise."""
        return columns * self.weight.view(*self.weight.shape[:2], *[1] * (columns.dim() - 3), -1)

    def variance(self, values: Tensor) -> Tensor:
        return self.average((values - self.average(values)).square())

    def thinned(self, most: int) -> Self:
        """At most this many points, unevenly spaced, so that no frequency has an alias."""
        if self.z.shape[-1] <= most:
            return self
        steps = torch.arange(most, device=self.z.device)
        wobble = (steps.square() * (math.sqrt(5) - 1) / 2) % 1
        picks = ((steps + wobble) * (self.count / most).clamp(min=1)).long()
        t = self.t.take_along_dim(picks.unsqueeze(-1), -2)
        z, mask, weight = (v.take_along_dim(picks, -1) for v in (self.z, self.mask, self.weight))
        return replace(self, t=t, z=z, mask=mask, weight=weight)

    def levelled(self) -> Self:
        """With the surer half of the points at full weight, for a search on a coarse grid."""
        usual = self.weight.where(self.mask, math.nan).nanmedian(-1, keepdim=True).values
        return replace(self, weight=(self.weight / usual.nan_to_num(1)).clamp(max=1))

    def clear(self) -> Self:
        """Without the points that are far less sure than most, which show nothing."""
        is_clear = self.levelled().weight > _CLEAR
        return (
            self
            if (is_clear == self.mask).all()
            else self.of(self.t, self.z, self.weight * is_clear)
        )

    def periods(
        self, count: int, span: float, least: float = 0.25, most: float = _MOST_CYCLES
    ) -> Tensor:
        """Periods worth trying: from ``least`` to ``most`` cycles over the points, evenly.

        A long series adds the peak of its spectrum. A lone point is taken to cover ``span``.
        """
        seen = (self.last - self.first).where(self.last > self.first, span)
        fastest = (self.count / 2 - 0.5).clamp(1, most)
        cycles = least + (fastest - least) * torch.linspace(0, 1, count).to(seen)
        if self.z.shape[-1] > _FEW:
            peak = self._peak(seen)
            cycles = torch.cat([cycles.expand(*peak.shape[:2], -1), peak], -1)
        return seen / cycles

    def _peak(self, seen: Tensor) -> Tensor:
        """The strongest number of cycles above three, from an FFT over fine bins of time."""
        bins, padding = 4 << self.z.shape[-1].bit_length(), 8
        z = self.z.detach()
        places = ((self.t[..., 0] - self.first) / seen * bins * self.mask).round().long()
        even = z.new_zeros(*z.shape[:2], bins * padding)
        even.scatter_add_(-1, places.expand_as(z), (z - self.average(z)) * self.mask)
        power = torch.fft.rfft(even).abs()
        cycles = torch.arange(power.shape[-1]).to(z) / padding
        power = power.where((cycles >= 3) & (cycles < self.count / 2), 0)
        return cycles[power.argmax(-1, keepdim=True)].clamp(min=3)

    def unwrapped(self, angles: Tensor, along_time: bool, half_turn: float = 1.0) -> Self:
        """Add whole turns, so that the ``angles`` among the concepts never jump."""
        with torch.no_grad():
            z = self.z / half_turn
            if along_time and self.z.shape[-1] > 1:
                turns = self._turns_along_time(z)
            else:
                turns = self._turns_by_row(z)
        return replace(self, z=self.z + 2 * half_turn * turns * (angles.unsqueeze(-1) & self.mask))

    def _turns_by_row(self, half_turns: Tensor) -> Tensor:
        """Gather the points that share their first input about their mean, and those means too."""
        first, phases = self.t[..., 0], torch.exp(1j * math.pi * half_turns) * self.mask
        same = first.unsqueeze(-1) == first.unsqueeze(-2)
        row = (same * phases.unsqueeze(-2)).sum(-1).angle() / math.pi
        whole = phases.sum(-1, keepdim=True).angle() / math.pi
        return ((row + 2 * ((whole - row) / 2).round() - half_turns) / 2).round()

    def _turns_along_time(self, half_turns: Tensor) -> Tensor:
        """Find the steady rate that best explains the steps, which carries a turn over a gap."""
        real = self.mask[..., 1:]
        steps, waits = half_turns.diff() * real, self.t[..., 0].diff() * real
        usual = waits.where(waits > 0, math.nan).nanmedian(-1, keepdim=True).values.nan_to_num(1)
        rates = torch.linspace(-1, 1, _TURN_RATES).to(steps).unsqueeze(-1)
        expected = rates * (waits / usual).unsqueeze(-2)
        agreement = (math.pi * (steps.unsqueeze(-2) - expected)).cos().sum(-1)
        best = (agreement - 0.1 * rates.squeeze(-1).abs()).argmax(-1, keepdim=True)
        rate = rates[best, 0]
        if steps.shape[-1] > LONG:  # A gap of many frames needs a finer rate than the grid has.
            brief = real & (waits < 2 * usual)
            left = ((steps - rate * waits / usual + 1) % 2 - 1) * brief
            rate = rate + left.sum(-1, True) / (brief * waits / usual).sum(-1, True).clamp(min=1)
        jumps = ((rate * waits / usual - steps) / 2).round()
        return F.pad(jumps.cumsum(-1), (1, 0)) - (half_turns[..., :1] / 2).round()


def grid(**axes: Tensor) -> dict[str, Tensor]:
    """Every combination of the values on these tensors' last axes, flattened onto that axis."""
    sizes = [values.shape[-1] for values in axes.values()]
    picks = torch.cartesian_prod(*map(torch.arange, sizes)).view(-1, len(sizes))
    return {name: values[..., picks[:, i]] for i, (name, values) in enumerate(axes.items())}
