"""An extended Kalman filter for things under forces, which recovers from a jolt.

A state is every place and then every velocity, each by axis and then by thing. Tensors are
``(row, node, ...)``, with the nodes in the order in which the filter meets them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from clap_pyro.laws.forces.mechanics import Mechanics

_NUDGE = 1e-7
"""Of a finite difference, as a share of the prior's deviation."""
_TRIES = 32
_JOLT = 9.0
"""The squared miss, in deviations, beyond which the filter doubts what it knew of a coordinate."""
_IGNORED = 1e6
"""Multiplies the variance of a thing that one direction has not seen, so that the other decides."""


@dataclass(frozen=True)
class Track:
    """:param z: the places, which ``variance``, ``seen`` and ``removed`` are shaped as."""

    t: Tensor
    z: Tensor
    variance: Tensor
    seen: Tensor
    removed: Tensor

    def both_ways(self) -> Self:
        """These rows, and then the same from the last node to the first."""
        return type(self)(*(torch.cat([value, value.flip(1)]) for value in vars(self).values()))

    @property
    def beyond(self) -> Tensor:
        """``(row, node)``: true after the last sighting of anything."""
        return self.seen.any(2).flip(1).cumsum(1).flip(1) == 0

    @property
    def known(self) -> Tensor:
        """Whether an earlier node has shown a coordinate. With no sighting, all start at once."""
        shown = self.seen | ~self.seen.any(1, keepdim=True).any(2, keepdim=True)
        return shown.cumsum(1) > shown.long()


class Gaussians(NamedTuple):
    mean: Tensor
    covariance: Tensor


@dataclass(frozen=True)
class Filter:
    """:param mechanics: those that lead up to a node, given which rows are then ``beyond``.

    :param centre: with ``spread``, the prior of a state at its first sighting.
    """

    mechanics: Callable[[Tensor], Mechanics]
    centre: Tensor
    spread: Tensor

    def run(self, track: Track, velocities: Tensor | None = None) -> tuple[Gaussians, Gaussians]:
        """Each node's state, before and after its own sighting.

        :param velocities: at each first sighting, to linearise about; by default, the chords.
        """
        velocities = _chords(track) if velocities is None else velocities
        rows, _, places = track.z.shape
        known, beyond = track.known, track.beyond
        mean = about = self.centre.expand(rows, -1)
        covariance = prior = self.spread.square().diag().expand(rows, -1, -1)
        found = []
        for n in range(track.t.shape[1]):
            if n:
                how = self.mechanics(beyond[:, n]), track.t[:, n] - track.t[:, n - 1]
                in_play = known[:, n] & ~track.removed[:, n]
                after, slopes, noise = self._linearised(about, *how, in_play)
                mean = after + (slopes @ (mean - about).unsqueeze(-1)).squeeze(-1)
                covariance, kept = slopes @ covariance @ slopes.mT + noise, known[:, n].repeat(1, 2)
                mean, about = mean.where(kept, self.centre), after.where(kept, self.centre)
                covariance = covariance.where(kept.unsqueeze(1) & kept.unsqueeze(2), prior)
            before = mean, covariance
            seen = track.seen[:, n]
            mean, covariance = _updated(*before, track.z[:, n], track.variance[:, n], seen)
            found.append((*before, mean, covariance))
            about = mean.where(seen.repeat(1, 2), about)
            guess = velocities[:, n].where(seen & ~known[:, n], about[:, places:])
            about = torch.cat([about[:, :places], guess], 1)
        parts = [torch.stack(part, 1) for part in zip(*found, strict=True)]
        return Gaussians(*parts[:2]), Gaussians(*parts[2:])

    def simulate(self, track: Track, filtered: Gaussians, size: Tensor) -> Tensor:
        """A draw of the places at the nodes that are ``beyond``. ``size`` scales a row's noise."""
        beyond, known, states = track.beyond, track.known, filtered.mean.clone()
        last = ((~beyond).sum(1) - 1).clamp(min=0)
        rows = torch.arange(len(last), device=last.device)
        states[rows, last] += size * gaussian_draw(filtered.covariance[rows, last])
        if (is_free := beyond[:, 0]).any():
            states[is_free, 0] = self._starts(self.mechanics(is_free), len(last))[is_free]
        for n in range(int(last.min()) + 1, beyond.shape[1]):
            duration = (track.t[:, n] - track.t[:, n - 1]) * (n > last)
            mechanics, in_play = self.mechanics(beyond[:, n]), known[:, n] & ~track.removed[:, n]
            after, noise = _flow(states[:, n - 1, None], mechanics, duration, in_play)
            drawn = after[:, 0] + size * gaussian_draw(noise)
            states[:, n] = drawn.where((n > last).unsqueeze(1), states[:, n])
        return states[..., : track.z.shape[-1]]

    def _starts(self, mechanics: Mechanics, rows: int) -> Tensor:
        """Draws of the prior in which things lie as far apart as in the data, if any do."""
        draws = self.centre + self.spread * torch.randn_like(self.centre.expand(_TRIES, rows, -1))
        places = draws.chunk(2, -1)[0].unflatten(-1, (2, -1))
        distances = (places[..., mechanics.first] - places[..., mechanics.second]).norm(dim=-2)
        strays = (distances - distances.clamp(*mechanics.distances)).abs().sum(-1)
        return draws.take_along_dim(strays.argmin(0)[None, :, None], 0)[0]

    def _linearised(
        self, about: Tensor, mechanics: Mechanics, duration: Tensor, in_play: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        nudges = _NUDGE * self.spread
        copies = about.unsqueeze(1) + torch.cat([0 * nudges[None], nudges.diag()])
        after, noise = _flow(copies, mechanics, duration, in_play)
        slopes = (after[:, 1:] - after[:, :1]).mT / nudges
        most = 1e3 * self.spread.unsqueeze(1) / self.spread  # A nudge may cross a contact.
        return after[:, 0], slopes.clamp(-most, most), noise


def between(track: Track, predicted: Gaussians, may_break: bool) -> Gaussians:
    """Each node's places given all the other nodes, from a run on :meth:`Track.both_ways`.

    :param may_break: allow that something else than the forces has moved a thing there.
    """
    weight = torch.where(track.known, 1.0, _IGNORED**0.5).repeat(1, 1, 2)
    covariance = predicted.covariance * weight.unsqueeze(-1) * weight.unsqueeze(-2)
    (mean, other), (own, theirs) = predicted.mean.chunk(2), covariance.chunk(2)
    gap, theirs = other.flip(1) - mean, theirs.flip(1)
    size = track.z.shape[-1]
    # Where the two disagree about a place, each is doubted in proportion to its own variance.
    variances = torch.stack([own.diagonal(0, -2, -1), theirs.diagonal(0, -2, -1)])
    doubts = variances * (gap.square() / variances.sum(0) - _JOLT).relu() * may_break
    # They may also put a contact on different sides of the node. Velocities then tell nothing.
    squares = (gap * _solve(own + theirs, gap.unsqueeze(-1)).squeeze(-1)).sum(-1, keepdim=True)
    fastest = mean[..., size:].square().sum(-1, keepdim=True) + gap[..., size:].square()
    doubts[..., size:] += 1e3 * fastest * (squares > _JOLT * size)
    own, theirs = own + doubts[0].diag_embed(), theirs + doubts[1].diag_embed()
    gain = _solve(own + theirs, own).mT[..., :size, :]
    mean = mean[..., :size] + (gain @ gap.unsqueeze(-1)).squeeze(-1)
    covariance = gain @ theirs[..., :size]
    return Gaussians(mean, (covariance + covariance.mT) / 2)


def innovations(track: Track, predicted: Gaussians) -> tuple[Tensor, Tensor]:
    """Each coordinate's mean and deviation, given the earlier nodes and coordinates."""
    size = track.z.shape[-1]
    total = _measured(predicted.covariance, track.variance, track.seen)
    factor, misses = root_of(total), (track.z - predicted.mean[..., :size]) * track.seen
    white = torch.linalg.solve_triangular(factor, misses.unsqueeze(-1), upper=False).squeeze(-1)
    scale = factor.diagonal(0, -2, -1)
    return track.z - scale * white, scale


def root_of(covariance: Tensor) -> Tensor:
    """The Cholesky factor or, where rounding has left none, that of the diagonal."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    plain = covariance.diagonal(0, -2, -1).abs().sqrt().diag_embed()
    return plain.where(failed[..., None, None] > 0, factor)


def gaussian_draw(covariance: Tensor) -> Tensor:
    return (root_of(covariance) @ torch.randn_like(covariance[..., :1])).squeeze(-1)


def _flow(
    states: Tensor, mechanics: Mechanics, duration: Tensor, in_play: Tensor
) -> tuple[Tensor, Tensor]:
    """For ``(row, copy, state)``, the later states, and the noise that the first copy gains."""
    q, v = states.permute(2, 1, 0).unflatten(0, (2, 2, -1)).contiguous()
    *after, kicks = mechanics.flow(q, v, duration, in_play.T.unflatten(0, (2, -1)).all(0))
    c, kicks, dt = mechanics.constants, kicks[:, :, :, 0].flatten(1, 2), duration
    late = c.get("unexplained/timing", 0.0) ** 2 * kicks.sum(0)
    speed = c["unexplained/diffusion"].square() * dt.abs()
    for name, own in zip(("contact", "walls"), kicks, strict=True):
        speed = speed + c.get(f"{name}/roughness", 0.0) ** 2 * own
    place, both, speed = (
        v.T.diag_embed() for v in (speed * dt**2 / 3 + late, speed * dt / 2, speed)
    )
    noise = torch.cat([torch.cat([place, both], 2), torch.cat([both, speed], 2)], 1)
    return torch.cat(after).flatten(0, 1).permute(2, 1, 0).nan_to_num(0, 0, 0), noise


def _updated(
    mean: Tensor, covariance: Tensor, z: Tensor, variance: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor]:
    size = z.shape[-1]
    miss = (z - mean[:, :size]) * seen
    squares = miss.square() / (covariance.diagonal(0, 1, 2)[:, :size] + variance)
    doubt = (1 + (squares - _JOLT).relu() / 2).sqrt().repeat(1, 2)
    covariance = covariance * doubt.unsqueeze(1) * doubt.unsqueeze(2)
    reach = covariance[:, :size] * seen.unsqueeze(2)
    gain = _solve(_measured(covariance, variance, seen), reach).mT
    # Joseph's form, which stays positive where a sighting is far surer than the prior.
    kept = torch.eye(2 * size).to(gain) - torch.nn.functional.pad(gain, (0, size))
    covariance = kept @ covariance @ kept.mT + gain * variance.unsqueeze(1) @ gain.mT
    return mean + (gain @ miss.unsqueeze(-1)).squeeze(-1), covariance


def _measured(covariance: Tensor, variance: Tensor, seen: Tensor) -> Tensor:
    """The sightings' covariance, in which an unseen coordinate stands alone."""
    size = seen.shape[-1]
    between = covariance[..., :size, :size] * (seen.unsqueeze(-1) & seen.unsqueeze(-2))
    return between + variance.where(seen, 1).diag_embed()


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.solve_ex(matrix, right).result.nan_to_num(0, 0, 0)


def _chords(track: Track) -> Tensor:
    """The velocity that leads straight from each first sighting to the next."""
    t = track.t.unsqueeze(2).expand_as(track.z)
    first = track.seen.long().argmax(1, keepdim=True)
    later = track.seen & (t != t.gather(1, first))
    second = later.long().argmax(1, keepdim=True)
    chords = (track.z.gather(1, second) - track.z.gather(1, first)) / (
        t.gather(1, second) - t.gather(1, first)
    )
    return chords.where(later.any(1, keepdim=True), 0).expand_as(track.z)
