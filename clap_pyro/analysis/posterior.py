"""The posterior of a law's sites, by NUTS or SVI, as ArviZ data."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_mean
from torch import Tensor

from clap_pyro.analysis.concepts import clap_of
from clap_pyro.analysis.sequence_density import SequenceDensity
from clap_pyro.analysis.table_laws import Family, Source, TableLaws
from clap_pyro.analysis.tables import input_coordinates, optional
from clap_pyro.concepts import Concepts
from clap_pyro.errors import InputError, warn
from clap_pyro.laws import Forces
from clap_pyro.laws.base import JointLaw, mistake
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.trained import Data, TrainedModel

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
    A law with shared sites is inferred from all the sequences at once, whatever ``sequence`` is.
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
    row, hidden, count = sequence, list(hide), None
    if isinstance(model, TrainedModel) and not (data is None or isinstance(data, Concepts)):
        data, hidden = model.prepare(data, hidden), []
        if not any(isinstance(group, SharedGroup) for group in clap_of(model).law_groups()):
            count, data, row = len(data), data[sequence % len(data)], 0  # Only that one is encoded.
    if isinstance(model, Concepts) and data is None:  # Any shared sites are fitted below.
        laws = TableLaws.untrained(model, law or "auto")
    else:
        laws = TableLaws.of(model, data, law)
    count = count or len(laws.table)
    if not -count <= sequence < count:
        raise InputError(f"There is no sequence {sequence}. Use 0 to {count - 1}.")
    if concept is None:
        names = ", ".join(laws.table.names)
        raise InputError(f"Name the concept: one of {names}, or its number.")
    number, length = laws.table.index(concept), laws.table.values.shape[1]
    if not all(0 <= frame < length for frame in hidden):
        raise InputError(f"`hide` names a frame that there is not. Use 0 to {length - 1}.")
    group = next(group for group in laws.groups if number in group.concepts)
    if isinstance(group.function, Forces):
        warn(
            "The forces' constants are not sampled, since their filter has no gradient; read_laws "
            "gives their posterior. This is the concept's own law under `auto`, in its unit."
        )
        laws, number = TableLaws.untrained(laws.table.select(number), "auto"), 0
        (group,) = laws.groups
    shared = group.shared_sites if isinstance(group, SharedGroup) else {}
    rows = np.arange(count) if shared else np.array([row])
    table, is_joint = laws.table[rows], isinstance(group.function, JointLaw)
    shown = table.present[..., list(group.concepts) if is_joint else [number]].any((0, 2))
    if not len(frames := np.setdiff1d(np.flatnonzero(shown), hidden)):
        raise InputError(f"Sequence {sequence} has no observed frame that shows that concept.")
    if not isinstance(group, ProgramGroup):
        raise mistake(group.function, "it has no priors. Use a law that has a method model(x)")
    seen: np.ndarray | bool = True
    with private_randomness(laws.x.device, seed), pyro.get_param_store().scope():
        if getattr(group.function, "controls", ()):  # A hidden frame still tells its inputs.
            seen, frames = np.isin(range(length), frames), np.arange(length)
        target = SequenceDensity(group, laws.points(group, (rows[:, None], frames), seen), number)
        sampler = _nuts if method == "nuts" and target.size else _svi
        white, statistics = sampler(target, draws, warmup, chains)
        groups = target.describe(white)
    is_by_number = table.values.shape[-1] > 1 and not (group.function.whole_concepts or is_joint)
    by_sequence, by_number = ["sequence"] * bool(shared), ["dim"] * is_by_number
    dims = {name: by_sequence * (name not in shared) + by_number for name in groups["posterior"]}
    dims["z"] = [*by_sequence, "frame", "dim"][: groups["observed_data"]["z"].ndim]
    if arviz.__version__.startswith("0."):
        result = arviz.from_dict(**groups, **statistics, dims=dims, coords={"frame": frames})
    else:
        result = arviz.from_dict(groups | statistics, dims=dims, coords={"frame": frames})
    for name in () if shared else groups.keys() - {"posterior"}:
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
