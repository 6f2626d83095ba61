"""Charts of a run: its loss curves, and each concept's law with its uncertainty."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from clap_pyro.analysis.concepts import (
    angle_concepts,
    concept_names,
    concept_table,
    concept_titles,
    in_own_unit,
)
from clap_pyro.analysis.editing import law_curves, parse_laws
from clap_pyro.data import Sequences
from clap_pyro.data.readers.units import SECONDS
from clap_pyro.data.sequences import FRAMES
from clap_pyro.reports.pictures import input_titles
from clap_pyro.runtime.notes import ConceptName
from clap_pyro.runtime.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TERMS = ("validation", "reconstruction", "target", "function", "tc")
_COLOURS = ("#1c7ed6", "#e8590c", "#2f9e44", "#ae3ec9")
_CURVE_POINTS, _DRAWS, _MOST_TICKS = 40, 32, 9


def loss_chart(history: Sequence[Mapping[str, float]]) -> bytes | None:
    """A PNG with a panel for each logged term, or None if nothing was logged."""
    names = [name for name in _TERMS if any(name in row for row in history)]
    if not names:
        return None
    figure, panels = panels_of(len(names), columns=len(names), width=2.4)
    for axes, name in zip(panels, names, strict=True):
        steps, values = np.array([(row["step"], row[name]) for row in history if name in row]).T
        axes.plot(steps, values, "o-" if len(steps) < 30 else "-", color=_COLOURS[0], ms=3, lw=1)
        axes.set_title(name, y=1)
        axes.set_xlabel("step")
        axes.locator_params("x", nbins=2)
        if name == "validation":
            baseline = next(row["nearest_frame"] for row in history if "nearest_frame" in row)
            axes.axhline(baseline, color="grey", ls="--", lw=1, label="nearest frame")
            axes.legend(frameon=False, loc="upper right", fontsize=8)
        if values.min() > 0 and values.max() > 20 * values.min():
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    return as_png(figure)


def law_chart(
    model: TrainedModel,
    data: Sequences,
    hidden: Sequence[int],
    concepts: Sequence[int],
    codes: np.ndarray,
) -> bytes:
    """For the one sequence in ``data``: each law's mean and band, given all but ``hidden``.

    :param codes: ``(frame, concept, dim)`` from all the data, which each axis must cover.
    """
    length = int(data.lengths[0])
    inputs = model.domain.inputs_for(data)[0, :length]
    own = concept_table(model, data).values[0, :length]
    context = data.hide(hidden).observed[0, :length]
    if inputs.shape[1] == 1:
        places = inputs[:, 0]
        line = np.union1d(np.linspace(places.min(), places.max(), _CURVE_POINTS), places[hidden])
        at, label = line[:, None], input_title(model.domain.unit_for(data))
    else:  # Several inputs have no single axis, so the frames are laid out in order.
        places = line = np.arange(length)
        at, label = inputs, "inputs"
    laws = parse_laws(model, data, hidden)
    mean = law_curves(model, laws, at, samples=0).mean[0]
    draws = law_curves(model, [law[[0] * _DRAWS] for law in laws], at, samples=1).draws[0]
    for a in angle_concepts(model):
        mean[:, a] = np.unwrap(mean[:, a], period=2, axis=0)
        for values, near in (
            (draws, mean),
            (own, mean[line.searchsorted(places).clip(max=len(line) - 1)]),
        ):
            values[..., a, :] -= 2 * np.round((values[..., a, :] - near[:, a]) / 2)

    names, rows = concept_names(model), -(-len(concepts) // 4)
    columns = -(-len(concepts) // rows)
    figure, panels = panels_of(len(concepts), columns=columns, width=3.2, legend=0.35)
    for axes, a in zip(panels, concepts, strict=True):
        name = names.get(a)
        axes.set_xlabel(label, parse_math=False)
        title = concept_titles(model)[a] + (f" ({name.unit})" if name and name.unit else "")
        axes.set_title(title, y=1, parse_math=False)
        centre, spread, points, span = (
            in_unit(model, name, v[..., a, :], data) for v in (mean, draws, own, codes)
        )
        axes.update_datalim([(line[0], span.min()), (line[0], span.max())])
        low, high = np.quantile(spread, [0.05, 0.95], axis=0)
        for dim, colour in zip(range(centre.shape[-1]), _COLOURS, strict=False):
            values = points[:, dim]
            axes.fill_between(line, low[:, dim], high[:, dim], color=colour, alpha=0.2, lw=0)
            axes.plot(line, centre[:, dim], color=colour, lw=1.2, label="mean")
            axes.plot(places[context], values[context], "o", color=colour, ms=3.5, label="context")
            axes.plot(places[~context], values[~context], "x", color="black", label="hidden")
        if inputs.shape[1] > 1:
            step = -(-length // _MOST_TICKS)
            axes.set_xticks(
                places[::step],
                [t.replace(", ", "\n") for t in input_titles(inputs, 3)[::step]],
                fontsize=8,
            )
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles[:3], labels[:3], loc="lower center", ncols=3, frameon=False)
    return as_png(figure)


def input_title(unit: str) -> str:
    if unit == FRAMES:
        return "frame"
    return f"{'time' if unit in SECONDS else 'input'} ({unit})" if unit else "input"


def in_unit(
    model: TrainedModel, name: ConceptName | None, values: np.ndarray, sequence: Sequences
) -> np.ndarray:
    """In the user's unit where there is one. An angle runs on, so that its curve is whole."""
    if name is None or name.scale is None:
        return values
    whole = name.model_copy(update={"scale": name.scale.model_copy(update={"wrap": None})})
    flat = in_own_unit(model, whole, values.reshape(1, -1, values.shape[-1]), sequence)
    return flat.reshape(*values.shape[:-1], 1)


def new_figure(
    width: float, height: float, layout: Literal["constrained"] | None = "constrained"
) -> "Figure":
    """In inches. Matplotlib is slow to import, so that waits for the first chart."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout=layout)


def panels_of(
    count: int, columns: int, width: float, legend: float = 0
) -> tuple["Figure", list["Axes"]]:
    """Panels at fixed places, in inches: an automatic layout would draw everything twice."""
    rows, height = -(-count // columns), 2.5
    figure, panels = new_figure(width * columns, height * rows + legend, None), []
    for place in range(count):
        row, column = divmod(place, columns)
        box = (
            column * width + 0.65,
            (rows - 1 - row) * height + legend + 0.6,
            width - 0.85,
            height - 0.95,
        )
        axes = figure.add_axes(tuple(box / np.tile(figure.get_size_inches(), 2)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=4)
        panels.append(axes)
    return figure, panels


def as_png(figure: "Figure", dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks is still shown properly in the page's table.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()
