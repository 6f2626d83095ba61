"""One sequence's posterior over a law's sites, by NUTS or SVI, as ArviZ data."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_mean
from torch import Tensor

from clap_pyro.analysis.editing import check_concepts, clap_of, parse_laws
from clap_pyro.analysis.tables import input_coordinates, optional
from clap_pyro.conditional import UseMeans
from clap_pyro.errors import InputError
from clap_pyro.laws.base import Points, defines, mistake
from clap_pyro.laws.joint import Joint
from clap_pyro.laws.law import stack_points
from clap_pyro.laws.modes import THOROUGH, find_modes
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.domain import own_inputs
from clap_pyro.runtime.trained import Data, TrainedModel

if TYPE_CHECKING:
    from arviz import InferenceData

_PARTICLES = 64


def law_posterior(
    model: TrainedModel,
    data: Data,
    concept: int,
    *,
    sequence: int = 0,
    hide: Iterable[int] = (),
    method: Literal["nuts", "svi"] = "nuts",
    draws: int = 400,
    warmup: int = 150,
    chains: int = 2,
    seed: int = 0,
) -> "InferenceData":
    """The posterior of one concept's law in one sequence, given its frames' mean concepts.

    Both methods start at the highest mode, and stay near it if the others are far. Discrete sites
    are summed out, then drawn exactly.

    :param warmup: NUTS's tuning steps, or SVI's steps towards a full-rank Gaussian.
    """
    arviz = optional("arviz")
    if method not in ("nuts", "svi") or min(warmup, chains) < 1 or draws < 4:
        raise InputError(
            "Give method 'nuts' or 'svi', with at least 4 draws, 1 warmup and 1 chain."
        )
    network, sequences = clap_of(model), model.prepare(data, hide)
    check_concepts([concept], network.concepts)
    if not -len(sequences) <= sequence < len(sequences):
        raise InputError(f"There is no sequence {sequence}. Use 0 to {len(sequences) - 1}.")
    sequences = sequences[sequence]
    if not sequences.observed.any():
        raise InputError(f"Sequence {sequence} has no observed frame. Hide fewer.")
    group = next(group for group in network.law_groups() if concept in group.concepts)
    if not isinstance(group, ProgramGroup):
        raise mistake(group.function, "it has no priors. Use a law that has a method model(x)")
    with private_randomness(model.device, seed), pyro.get_param_store().scope():
        target = _Target(group, stack_points(parse_laws(model, sequences)), concept)
        sampler = _nuts if method == "nuts" and target.size else _svi
        white, statistics = sampler(target, draws, warmup, chains)
        groups = target.describe(white)
    by_number = ["dim"] if network.concept_size > 1 and not group.function.whole_concepts else []
    dims = dict.fromkeys(groups["posterior"], by_number)
    dims["z"] = ["frame", "dim"][: groups["observed_data"]["z"].ndim]
    frames = np.flatnonzero(sequences.observed[0])
    result = arviz.from_dict(**groups, sample_stats=statistics, dims=dims, coords={"frame": frames})
    given = sequences.inputs is not None
    inputs = (own_inputs if given else model.domain.inputs_for)(sequences)[:, frames]
    places = input_coordinates(inputs, "frame")
    return result.assign_coords(places, groups=[name for name in groups if name != "posterior"])


class _Target:
    """The log density of one concept's continuous sites, whitened by its Laplace approximation."""

    def __init__(self, group: ProgramGroup, points: Points, concept: int) -> None:
        self.group = group = copy.deepcopy(group).requires_grad_(False)
        points, law = group.own_points(points), group.function
        self.width = width = 1 if law.whole_concepts else law.spec.concept_size
        start = group.concepts.index(concept) * width
        self.columns = slice(start, start + width)
        with self._plates():
            try:
                self.joint = Joint(group.program, points, draws=THOROUGH.draws)
            except NotImplementedError:
                raise mistake(law, "a discrete site cannot be summed out for inference") from None
            self.mode = self.joint.draws[0]
            self.root = self.mode.new_zeros(width, 0, 0)
            if self.joint.size:
                hint = None
                if defines(law, "guide"):
                    with UseMeans():
                        hint = self.joint.locate(group.posterior("law", points))
                modes = find_modes(self.joint, THOROUGH, hint)
                best = modes.log_mass.argmax(0, keepdim=True)[..., None]
                self.mode = modes.u.take_along_dim(best, 0)[0]
                self.root = modes.scale_tril.take_along_dim(best[..., None], 0)[0, 0, self.columns]
        self.size = width * self.joint.size

    def log_prob(self, white: Tensor) -> Tensor:
        with self._plates():
            each = self.joint.each_choice(self._unconstrained(white))
        return each[..., 0, self.columns, :].logsumexp(-1).sum(-1)

    @torch.no_grad()
    def describe(self, white: Tensor) -> dict[str, dict[str, np.ndarray]]:
        """ArviZ's groups, from ``(chain, draw, size)``."""
        joint, u = self.joint, self._unconstrained(white)
        with self._plates():
            choice = dist.Categorical(logits=joint.each_choice(u), validate_args=False).sample()
            fn, seen = joint.run(u, choice)
        fn = fn.expand((*white.shape[:2], *joint.points.mask.shape))
        z, shape = joint.observed(fn), (*white.shape[:2], 1, -1, u.shape[-2])

        def own(value: Tensor) -> np.ndarray:
            """From ``(chain, draw, 1, point, concept, ...)``, without the axes of one."""
            return value[:, :, 0, :, self.columns].squeeze(3).cpu().numpy()

        sites = {}
        for name, value in seen.values.items():
            if value.shape[:3] == shape[:3] and value.dim() > 4 and value.shape[4] == shape[4]:
                value = value[:, :, 0, :, self.columns].transpose(2, 3)
                sites[name] = value.squeeze((2, 3)).cpu().numpy()
        return {
            "posterior": sites,
            "posterior_predictive": {"z": own(fn.sample())},
            "log_likelihood": {"z": own(fn.log_prob(z))},
            "observed_data": {"z": own(z[None, None])[0, 0]},
        }

    def _unconstrained(self, white: Tensor) -> Tensor:
        white = white.reshape(*white.shape[:-1], 1, self.width, self.joint.size, 1)
        u = self.mode.expand(*white.shape[:-3], -1, -1).clone()
        u[..., self.columns, :] += (self.root @ white).squeeze(-1)
        return u

    @contextmanager
    def _plates(self) -> Iterator[None]:
        quietly = pyro.validation_enabled(False)
        with quietly, poutine.block(), pyro.plate("batch", 1, dim=-3), self.group.plate("law"):
            yield


def _nuts(target: _Target, draws: int, warmup: int, chains: int) -> tuple[Tensor, Any]:
    samples, diverging = [], np.zeros((chains, draws), bool)
    for chain in range(chains):
        kernel = NUTS(potential_fn=lambda at: -target.log_prob(at["white"]), max_tree_depth=7)
        start = {"white": torch.randn(target.size).to(target.mode)}
        mcmc = MCMC(kernel, draws, warmup, initial_params=start, disable_progbar=True)
        mcmc.run()
        samples.append(mcmc.get_samples()["white"])
        diverging[chain, mcmc.diagnostics()["divergences"]["chain 0"]] = True
    return torch.stack(samples), {"diverging": diverging}


def _svi(target: _Target, draws: int, steps: int, chains: int) -> tuple[Tensor, None]:
    if not target.size:
        return target.mode.new_zeros(chains, draws, 0), None

    def model() -> None:
        flat = dist.Normal(target.mode.new_zeros(target.size), 1.0).to_event(1).mask(False)
        pyro.factor("density", target.log_prob(pyro.sample("white", flat)))

    guide = AutoMultivariateNormal(model, init_to_mean, init_scale=1.0)
    guide()
    optimizer = pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.02 ** (1 / steps)})
    elbo = Trace_ELBO(_PARTICLES, max_plate_nesting=3, vectorize_particles=True)
    svi = SVI(model, guide, optimizer, elbo)
    for _ in range(steps):
        svi.step()
    return guide.get_posterior().sample((chains, draws)), None
