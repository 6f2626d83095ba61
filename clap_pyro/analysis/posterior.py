"""One sequence's posterior over a law's sites, by NUTS or SVI, as ArviZ data."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_mean
from torch import Tensor

from clap_pyro.analysis.sequence_density import SequenceDensity
from clap_pyro.analysis.table_laws import Family, Source, TableLaws
from clap_pyro.analysis.tables import input_coordinates, optional
from clap_pyro.concepts import Concepts
from clap_pyro.errors import InputError
from clap_pyro.laws.base import mistake
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.trained import Data

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataTree

_PARTICLES = 64


def law_posterior(
    model: Source,
    data: Data | Concepts | None = None,
    concept: int | str | None = None,
    *,
    sequence: int = 0,
    hide: Iterable[int] = (),
    method: Literal["nuts", "svi"] = "nuts",
    draws: int = 400,
    warmup: int = 150,
    chains: int = 2,
    seed: int = 0,
    law: Family | None = None,
) -> "InferenceData | DataTree":
    """The posterior of one concept's law in one sequence, given what its frames show of it.

    Both methods start from the law's guide, and do not cross to a distant mode. Discrete sites are
    summed out, then drawn exactly; a law with its own evidence and guide keeps their likeliest.
    The result is an ``InferenceData`` under ArviZ 0, and a ``DataTree`` under ArviZ 1.

    :param model: with ``data`` and ``law``, as for :func:`read_laws`.
    :param concept: its number or its name.
    :param warmup: NUTS's tuning steps, or SVI's steps towards a full-rank Gaussian.
    """
    arviz = optional("arviz")
    if method not in ("nuts", "svi") or min(warmup, chains) < 1 or draws < 4:
        raise InputError(
            "Give method 'nuts' or 'svi', with at least 4 draws, 1 warmup and 1 chain."
        )
    if isinstance(model, Concepts) or data is None or isinstance(data, Concepts):
        laws, row = TableLaws.of(model, data, law), sequence
        count, hidden = len(laws.table), list(hide)
    else:  # Only that sequence is encoded.
        sequences, row, hidden = model.prepare(data, hide), 0, []
        count = len(sequences)
        laws = TableLaws.of(model, sequences[sequence % count], law)
    if not -count <= sequence < count:
        raise InputError(f"There is no sequence {sequence}. Use 0 to {count - 1}.")
    table = laws.table[row]
    if concept is None:
        raise InputError(f"Name the concept: one of {', '.join(table.names)}, or its number.")
    number, length = table.index(concept), table.values.shape[1]
    if not all(0 <= frame < length for frame in hidden):
        raise InputError(f"`hide` names a frame that there is not. Use 0 to {length - 1}.")
    frames = np.setdiff1d(np.flatnonzero(table.present[0, :, number]), hidden)
    if not len(frames):
        raise InputError(f"Sequence {sequence} has no observed frame that shows that concept.")
    group = next(group for group in laws.groups if number in group.concepts)
    if not isinstance(group, ProgramGroup):
        raise mistake(group.function, "it has no priors. Use a law that has a method model(x)")
    with private_randomness(laws.x.device, seed), pyro.get_param_store().scope():
        target = SequenceDensity(group, laws.points(group, (np.array([[row]]), frames)), number)
        sampler = _nuts if method == "nuts" and target.size else _svi
        white, statistics = sampler(target, draws, warmup, chains)
        groups = target.describe(white)
    by_number = ["dim"] if table.values.shape[-1] > 1 and not group.function.whole_concepts else []
    dims = dict.fromkeys(groups["posterior"], by_number)
    dims["z"] = ["frame", "dim"][: groups["observed_data"]["z"].ndim]
    if arviz.__version__.startswith("0."):
        result = arviz.from_dict(**groups, **statistics, dims=dims, coords={"frame": frames})
    else:
        result = arviz.from_dict(groups | statistics, dims=dims, coords={"frame": frames})
    for name in groups.keys() - {"posterior"}:
        result[name].coords.update(input_coordinates(table.inputs[:, frames], "frame"))
    return result


def _nuts(target: SequenceDensity, draws: int, warmup: int, chains: int) -> tuple[Tensor, Any]:
    samples, diverging = [], np.zeros((chains, draws), bool)
    for chain in range(chains):
        kernel = NUTS(potential_fn=lambda at: -target.log_prob(at["white"]), max_tree_depth=7)
        start = {"white": torch.randn(target.size).to(target.mode)}
        mcmc = MCMC(kernel, draws, warmup, initial_params=start, disable_progbar=True)
        mcmc.run()
        samples.append(mcmc.get_samples()["white"])
        diverging[chain, mcmc.diagnostics()["divergences"]["chain 0"]] = True
    return torch.stack(samples), {"sample_stats": {"diverging": diverging}}


def _svi(target: SequenceDensity, draws: int, steps: int, chains: int) -> tuple[Tensor, Any]:
    if not target.size:
        return target.mode.new_zeros(chains, draws, 0), {}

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
    return guide.get_posterior().sample((chains, draws)), {}
