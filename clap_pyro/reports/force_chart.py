"""The force between two things, against their distance."""

import numpy as np
import torch

from clap_pyro.analysis.table_laws import Source, TableLaws
from clap_pyro.concepts import Concepts
from clap_pyro.errors import warn
from clap_pyro.files import PathLike, check_output, write_atomically
from clap_pyro.laws import Forces
from clap_pyro.laws.forces.mechanics import PAIR_FORCES
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.reports.law_plots import as_png, new_figure
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.devices import private_randomness

_DRAWS, _POINTS, _COLOUR = 200, 100, "#1c7ed6"


def save_force_chart(model: Source, out: PathLike) -> None:
    """Chart a model's force between pairs, or the one that a table of concepts shows, as a PNG.

    Where no force acts at a distance, it warns and writes nothing.
    """
    path = check_output(out, (".png",))
    if (chart := force_chart(model)) is None:
        warn(f"No force acts between these things at a distance, so {path} is not written.")
    else:
        write_atomically(path, chart)


@torch.no_grad()
def force_chart(model: Source) -> bytes | None:
    """The posterior's mean and 90% band, over the distances that the data had."""
    groups: list[LawGroup]
    if isinstance(model, Concepts):
        groups, unit = TableLaws.of(model, None, "forces").groups, model.input_unit
    else:
        groups = model.network.law_groups() if isinstance(model.network, HasLaws) else []
        unit = model.domain.input_unit
    for group in groups:
        if isinstance(law := group.function, Forces) and set(law.terms) & set(PAIR_FORCES):
            assert isinstance(group, SharedGroup)
            with private_randomness(group.columns.device, 0):
                draws = {
                    k: v.flatten().double().cpu() for k, v in group.shared_draw(_DRAWS).items()
                }
            distances = torch.linspace(*law.setting.distances, _POINTS).double()
            pulls = law.setting.mechanics(draws).pull(distances[:, None].expand(-1, _DRAWS))
            (form,) = set(law.terms) & set(PAIR_FORCES)
            length = "px" if law.setting.frame else law.spec.descriptions[0].unit
            return _drawn(distances.numpy(), pulls.numpy(), form, length, unit)
    return None


def _drawn(distances: np.ndarray, pulls: np.ndarray, form: str, length: str, time: str) -> bytes:
    figure = new_figure(5.5, 3.4)
    axes = figure.add_subplot()
    axes.axhline(0, color="grey", lw=0.6)
    axes.fill_between(
        distances, *np.quantile(pulls, [0.05, 0.95], 1), color=_COLOUR, alpha=0.25, lw=0
    )
    axes.plot(distances, pulls.mean(1), color=_COLOUR, lw=1.4)
    axes.set_title(f"The force between two things: {form}")
    axes.set_xlabel("distance" + f" ({length})" * bool(length), parse_math=False)
    unit = f" ({length}/{time}²)" * bool(length and time)
    axes.set_ylabel(f"acceleration towards the other{unit}", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return as_png(figure)
