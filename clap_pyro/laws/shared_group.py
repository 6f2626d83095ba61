"""Running a program whose constants all sequences share, and choosing the group for any law."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.poutine.plate_messenger import block_plate
from torch import Tensor
from torch.distributions import Distribution, biject_to
from torch.nn import functional as F

from clap_pyro.laws.base import RandomFunction, defines
from clap_pyro.laws.default_guide import AsDeltas
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.joint import Joint, Unseen
from clap_pyro.laws.modes import THOROUGH
from clap_pyro.laws.points import Points
from clap_pyro.laws.pooling import Pooled, pool, pool_by_scoring
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.shared import Shared
from clap_pyro.laws.structure import shared_sites

Constants = Mapping[str, Tensor]


def law_group(function: RandomFunction, concepts: Sequence[int], name: str = "law") -> LawGroup:
    kind = SharedGroup if defines(function, "shared_model") else ProgramGroup
    return (kind if defines(function, "model") else LawGroup)(function, concepts, name)


class SharedGroup(ProgramGroup):
    """Shared sites stand outside the batch plate, and count by the batch's share of the data."""

    @property
    def site_names(self) -> list[str]:
        return [*self.shared_sites, *super().site_names]

    def program(self, x: Tensor, shared: Constants | None = None) -> Distribution:
        """By default, with the shared sites at the middle of their posterior."""
        return super().program(x, self.constants(x) if shared is None else shared)

    def constants(self, like: Tensor) -> Constants:
        return self.constants_at(self.shared.posterior().mean[..., 0, :, :].detach().to(like))[0]

    def fitted_rows(self, numbers: Any) -> slice:
        """The sequences that :meth:`fit` reads, given how many numbers each has."""
        most = getattr(self.function, "shared_numbers", None)
        return slice(most and max(int((numbers.cumsum(0) <= most).sum()), 1))

    def fit(self, points: Points) -> Pooled:
        """Set the shared sites' posterior to a Gaussian fit, given all of the sequences.

        :param points: as :meth:`own_points` gives them.
        """
        is_filtered, length = getattr(self.function, "is_filtered", False), points.z.shape[1]
        if is_filtered and length > (most := self.function.context_points):
            padding = (0, 0, 0, 0, 0, -length % most)
            points = points.map(lambda v: F.pad(v, padding).reshape(-1, most, *v.shape[2:]))
        kept = self.fitted_rows(points.mask.sum((1, 2)))
        points, start = points.map(lambda value: value[kept]), None
        if defines(self.function, "shared_start"):
            start, given = self.shared.centre.clone(), self.call("shared_start", points)
            for name in given.keys() - self.shared_sites.keys():
                raise self._mistake(f"shared_start gives {name!r}, which is no shared site")
            values = {name: torch.as_tensor(value).to(start) for name, value in given.items()}
            for at, value in self._coordinates(values).items():
                start[:, at] = value

        def joint_of(rows: slice) -> Joint:
            some = points.map(lambda value: value[rows])
            return self.joint(some, draws=THOROUGH.draws, program=self.with_every_site)

        size = self.shared.centre.shape[-1]
        with poutine.block(), pyro.plate("batch", 1, dim=-3), self.plate():
            terms = poutine.trace(self._shared_model).get_trace().nodes
            if is_filtered and start is not None:
                pooled = pool_by_scoring(joint_of(slice(None)).sharing(terms), start)
            else:
                pooled = pool(joint_of, size, list(terms), start)
        loc, factor = pooled.u[0, :, :size].double(), pooled.root[0, :, :size, :size].double()
        if not (loc.isfinite().all() and factor.isfinite().all()):
            raise self._mistake("no values of its shared sites give these data a finite density")
        self.shared.set(loc, factor)
        self.shared.sequences.fill_(len(points.z))
        return pooled

    def shared_draw(self, *shape: int) -> dict[str, Tensor]:
        """Each is ``(*shape, 1, 1, concept, ...)``. Deterministic sites are among them."""
        u = self.shared.posterior().sample(torch.Size(shape))[..., 0, :, :]
        return dict(self.constants_at(u.to(self.shared.shift))[1])

    def constants_at(self, u: Tensor) -> tuple[Constants, Constants]:
        """What ``shared_model`` returns at ``(..., 1, concept, size)``, and its sites' values."""
        with Unseen(lambda site: self._layout.value(site, u, u)) as seen:
            return self._shared_model(), seen.values

    def _shared_model(self) -> Constants:
        device = self.columns.device
        with nullcontext() if device.type == "cpu" else device:
            return self.call("shared_model")

    def with_every_site(self, x: Tensor) -> Distribution:
        return self.program(x, self._shared_model())

    def _sampled(self, x: Tensor) -> Distribution:
        with self._outside_the_batch(x):
            shared = self._shared_model()
        return self.program(x, shared)

    def _guide(self, points: Points, predicting: bool, held: Constants) -> None:
        like = self.joint_points(points).z
        infer: Any = {"is_auxiliary": True}
        posterior = self.shared.posterior(self._coordinates(held))
        with self._outside_the_batch(points.x):
            u = pyro.sample("_shared", posterior, infer=infer)[..., 0, :, :].to(like)
            with AsDeltas(self._layout, u, u):
                drawn = self._shared_model()
        usual = self.constants_at(posterior.mean[..., 0, :, :].detach().to(like))[0]
        own = {name: value for name, value in held.items() if name not in self.shared_sites}
        joint_of = partial(self.joint, points, own, program=partial(self.program, shared=usual))
        self._default_guide(joint_of, predicting, partial(self.program, shared=drawn))

    def _coordinates(self, held: Constants) -> dict[int, Tensor]:
        """The unconstrained coordinates of the shared sites that have these values."""
        found, u, joint = dict[int, Tensor](), self.shared.centre[None], self._layout

        def choose(site: Any) -> tuple[Tensor, Any]:
            if (name := site["name"]) not in held:
                return joint.value(site, u, u)
            slot, free = joint.slots[name], biject_to(site["fn"].support).inv(held[name].to(u))
            free = free.reshape(*free.shape[: free.dim() - len(slot.event)], -1)
            found.update(zip(range(slot.at.start, slot.at.stop), free.unbind(-1), strict=True))
            return held[name], 0.0

        with Unseen(choose):
            self._shared_model()
        return found

    def _shared_joint(self, like: Tensor) -> Joint:
        """The shared sites alone, with no point."""

        def program(x: Tensor) -> Distribution:
            self._shared_model()
            return Normal(x[..., 0], 1.0)

        nothing = like.new_zeros(1, 1, self.plate_size, 1)
        return Joint(program, Points(nothing, nothing, nothing[..., 0] > 0), draws=THOROUGH.draws)

    @contextmanager
    def _outside_the_batch(self, x: Tensor) -> Iterator[None]:
        share = x.shape[-4] / max(int(self.shared.sequences), x.shape[-4])
        with block_plate(dim=-3, strict=False), poutine.scale(scale=share):
            yield

    def _check(self, points: Points) -> None:
        if any(defines(self.function, name) for name in ("guide", "evidence")):
            raise self._mistake("with a shared_model, it can have no guide or evidence of its own")
        self.shared_sites = shared_sites(self.function, self._shared_model, self.plate_size)
        self._layout = self._shared_joint(points.z).changed(program=None)
        self.shared = Shared(self._layout.draws[:, 0])
        super()._check(points)
        for name in self.shared_sites.keys() & self.structure.event_dims.keys():
            raise self._mistake(f"two sites are called {name!r}")

    def _site_ranks(self) -> dict[str, int]:
        return self.shared_sites | super()._site_ranks()
