"""What a curve leaves unexplained: white noise, with or without a Gaussian process.

A kind of residual is a covariance in units of the noise's variance, I + ratio · k(t, t′). The
kinds are a fixed list, so one factorisation serves every form, concept and level of noise.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.laws.readable.series import LONG, Series

_BLOCK = 24
_AT_ONCE = 16  # blocks; more would leave the cache, and a long series would slow down
_SHARED = math.inf


@dataclass(frozen=True)
class _Kernel:
    """A Matérn kernel: 1/2 if ``rough``, else 5/2. Or, if ``gaussian``, a squared exponential.

    Lengths are shares of each input's range.
    """

    lengths: tuple[float, ...]
    ratios: tuple[float, ...]
    rough: bool = False
    only_if_long: bool = False
    gaussian: bool = False


_FOR_READING = [
    _Kernel((1.0,), (3, 30, 1e3, 3e4, 1e6), rough=True),
    _Kernel((0.45,), (10, 300, 1e4, 3e5)),
    _Kernel((0.17,), (3, 100, 3e3, 1e5)),
    *(_Kernel((n,), (30, 1e3, 3e4, 1e6), gaussian=True) for n in (0.3, 0.19, 0.12, 0.075)),
    _Kernel((0.05,), (3, 100), rough=True, only_if_long=True),
    _Kernel((0.05,), (3, 100, 3e3), only_if_long=True),
    _Kernel((0.012,), (3, 100, 3e3), only_if_long=True),
    _Kernel((0.003,), (3, 100), only_if_long=True),
]
"""A smooth random path passes for a curve unless some kernel is as smooth as it is. The longest
squared exponential is under a third of the range, since a longer one is all but a parabola."""


def _kernels(inputs: Sequence[int]) -> list[_Kernel]:
    """:param inputs: the input that each feature comes from; a periodic input gives two."""
    if not any(inputs):
        size = len(inputs)
        return [
            _Kernel((1.0,) * size, (30, 1e3, 3e4), rough=True),
            _Kernel((1.2,) * size, (3e3, 1e5)),
            _Kernel((0.45,) * size, (10, 300, 1e4)),
            _Kernel((0.17,) * size, (3, 100, 3e3)),
            _Kernel((0.05,) * size, (3, 100), rough=True, only_if_long=True),
            _Kernel((0.05,) * size, (3, 100, 3e3), only_if_long=True),
            _Kernel((0.012,) * size, (3, 100, 3e3), only_if_long=True),
            _Kernel((0.003,) * size, (3, 100), only_if_long=True),
        ]
    # One input has one length and the others another: from independent values to shared ones.
    pairs = itertools.product(set(inputs), *[(0.08, 0.5, _SHARED)] * 2)
    lengths = {tuple(own if i == one else rest for i in inputs) for one, own, rest in pairs}
    return [_Kernel(each, (30, 1e3, 3e4)) for each in sorted(lengths)[:-1]]


class Residuals(nn.Module):
    """The kinds of residual for inputs with these ``spans``. Kind 0 is white noise alone.

    :param for_reading: along time, take the longer list of kinds by which a law is judged.
    """

    lengths: Tensor
    rough: Tensor
    gaussian: Tensor
    kernel: Tensor
    ratio: Tensor

    def __init__(
        self, spans: Sequence[float], inputs: Sequence[int], for_reading: bool = False
    ) -> None:
        super().__init__()
        kernels = _FOR_READING if for_reading else _kernels(inputs)
        self._for_reading = for_reading
        kinds = [(0, 0.0)] + [(i, ratio) for i, k in enumerate(kernels) for ratio in k.ratios]
        self._short_kernels = sum(not k.only_if_long for k in kernels)
        self.short_kinds = sum(i < self._short_kernels for i, _ in kinds)
        self.spans = tuple(spans)
        buffers = {
            "lengths": torch.tensor([k.lengths for k in kernels]),
            "rough": torch.tensor([k.rough for k in kernels]),
            "gaussian": torch.tensor([k.gaussian for k in kernels]),
            "kernel": torch.tensor([i for i, _ in kinds]),
            "ratio": torch.tensor([float(ratio) for _, ratio in kinds]),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def __len__(self) -> int:
        return len(self.ratio)

    def covariance(self, t: Tensor, weights: Tensor) -> Tensor:
        """Σ weight · ratio · k at ``(..., concept, point, input)``. Weights end in the kind."""
        if (t == t[..., :1, :, :]).all():
            t = t[..., :1, :, :]
        shares = (weights * self.ratio) @ F.one_hot(self.kernel).to(weights)
        total = t.new_zeros(*shares.shape[:-1], t.shape[-2], t.shape[-2])
        for i in shares.flatten(0, -2).any(0).nonzero().flatten().tolist():
            total = total + shares[..., i, None, None] * self._correlations(t, slice(i, i + 1))[0]
        return total

    def short_covariances(self, t: Tensor) -> Tensor:
        """ratio · k of the short kinds: ``(batch, concept, kind, point, point)``."""
        kinds = slice(self.short_kinds)
        each = self._correlations(t, slice(self._short_kernels))[self.kernel[kinds]]
        return each.movedim(0, 2) * self.ratio[kinds, None, None]

    def whitening(self, series: Series) -> "Whitening":
        """Factor every kind's covariance at these points.

        A long series goes in blocks, each given the block before it (Vecchia's approximation),
        so the cost is linear in the points. Up to two blocks are exact.
        """
        if self._for_reading and all((v == v[:1]).all() for v in (series.t, series.weight)):
            series = series[:1]  # The sequences of a table often share their times.
        points = series.z.shape[-1]
        brief = points <= LONG
        kernels = self._short_kernels if brief else len(self.rough)
        kinds = self.short_kinds if brief else len(self)
        own, before = (points, 0) if points <= 2 * _BLOCK else (_BLOCK, _BLOCK)
        t = _blocks(series.t.movedim(-1, 0), own, before).movedim(0, -1)
        real = _blocks(series.weight, own, before)
        eye = torch.eye(own + before, dtype=t.dtype, device=t.device)
        ratio = self.ratio[1:kinds].view(-1, 1, 1, 1, 1, 1)
        rows = eye[before:].repeat(*real.shape[:2], kinds, real.shape[2], 1, 1)
        for start in range(0, real.shape[2], _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            at, seen = t[:, :, part], real[:, :, part]
            masked = self._correlations(at, slice(kernels)) * seen[..., None] * seen[..., None, :]
            factor = torch.linalg.cholesky_ex(masked[self.kernel[1:kinds]].mul_(ratio).add_(eye)).L
            solved = torch.linalg.solve_triangular(factor, eye[before:], upper=False, left=False)
            rows[:, :, 1:, part] = solved.movedim(0, 2)
        return Whitening(rows, -2 * rows.diagonal(before, -2, -1).log().flatten(-2))

    def _correlations(self, t: Tensor, kernels: slice) -> Tensor:
        """``(kernel, ..., point, point)``."""
        t = t / t.new_tensor(self.spans)
        squares = (t.unsqueeze(-2) - t.unsqueeze(-3)).square()
        distance = torch.tensordot(self.lengths[kernels].to(t) ** -2, squares, ([1], [-1])).sqrt()
        smooth = (~self.rough[kernels]).view(-1, *[1] * t.dim()) * 5**0.5
        r = distance * smooth
        matern = (1 + r + r * r / 3) * torch.exp(-r.maximum(distance))
        if not self._for_reading:
            return matern
        return (distance.square() / -2).exp().where(self.gaussian[kernels].view_as(smooth), matern)


@dataclass(frozen=True)
class Whitening:
    """The maps that turn each kind of residual, once its points are weighted, into white noise.

    :param rows: ``(batch, concept, kind, block, own point, own and earlier point)``.
    :param log_variances: of each point given the earlier ones, ``(batch, concept, kind, point)``.
    :param kinds: those of the ``rows`` that are used. A long series' are too large to copy.
    """

    rows: Tensor
    log_variances: Tensor
    kinds: Tensor | None = None

    def only(self, kinds: Tensor, concepts: Tensor | slice) -> "Whitening":
        concepts = concepts if self.rows.shape[1] > 1 else slice(None)
        rows, log_variances = self.rows[:, concepts], self.log_variances[:, concepts]
        if len(kinds) == rows.shape[2]:
            return Whitening(rows, log_variances)
        if rows.shape[3] > _AT_ONCE:
            return Whitening(rows, log_variances[:, :, kinds], kinds)
        return Whitening(rows[:, :, kinds], log_variances[:, :, kinds])

    def transposed(self, white: Tensor, power: int = 1) -> Tensor:
        """The adjoint of the call, with its padding left on, and its entries to this power."""
        own, width = self.rows.shape[-2:]
        parts = self._applied("bcknij,bckpni->bckpnj", white.unflatten(-1, (-1, own)), power)
        shared = F.pad(parts[..., 1:, : width - own], (0, 2 * own - width, 0, 1))
        return (parts[..., -own:] + shared).flatten(-2)

    def __call__(self, columns: Tensor) -> Tensor:
        """``(batch, concept, kind or 1, column, point)`` to the same with every kind, whitened."""
        own, width = self.rows.shape[-2:]
        blocks = _blocks(columns, own, width - own)
        return self._applied("bcknij,bckpnj->bckpni", blocks).flatten(-2)

    def _applied(self, equation: str, blocks: Tensor, power: int = 1) -> Tensor:
        kinds = slice(None) if self.kinds is None else self.kinds
        rows = (part[:, :, kinds] for part in self.rows.split(_AT_ONCE, 3))
        pairs = zip(rows, blocks.split(_AT_ONCE, -2), strict=True)
        parts = [torch.einsum(equation, a if power == 1 else a**power, b) for a, b in pairs]
        return torch.cat(parts, -2) if len(parts) > 1 else parts[0]


def _blocks(values: Tensor, own: int, before: int) -> Tensor:
    """``(..., point)`` to ``(..., block, before + own)``, padded with zeros."""
    if not before:
        return values.unsqueeze(-2)
    return F.pad(values, (before, -values.shape[-1] % own)).unfold(-1, before + own, own)
