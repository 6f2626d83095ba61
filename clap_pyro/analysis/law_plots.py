"""Charts of a run: its loss curves, and each concept's law with its uncertainty."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from clap_pyro.analysis.editing import law_curves, parse_laws
from clap_pyro.data import Sequences
from clap_pyro.runtime.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TERMS = ("validation", "reconstruction", "target", "function", "tc")
_COLOURS = ("#1c7ed6", "#e8590c", "#2f9e44", "#ae3ec9")
_CURVE_POINTS = 100


def loss_chart(history: Sequence[Mapping[str, float]]) -> bytes | None:
    """A PNG with a panel for each logged term, or None if nothing was logged."""
    names = [name for name in _TERMS if any(name in row for row in history)]
    if not names:
        return None
    figure = _figure(2.4 * len(names), 2.3)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        steps, values = np.array([(row["step"], row[name]) for row in history if name in row]).T
        axes.plot(steps, values, "o-" if len(steps) < 30 else "-", color=_COLOURS[0], ms=3, lw=1)
        axes.set(title=name, xlabel="step")
        axes.locator_params("x", nbins=3)
        if name == "validation":
            baseline = next(row["nearest_frame"] for row in history if "nearest_frame" in row)
            axes.axhline(baseline, color="grey", ls="--", lw=1, label="nearest frame")
            axes.legend(frameon=False, loc="center right")
        if values.min() > 0 and values.max() > 20 * values.min():
            axes.set_yscale("log")
    return _png(figure)


def law_chart(
    model: TrainedModel,
    data: Sequences,
    hidden: Sequence[int],
    titles: Sequence[str],
    spans: np.ndarray,
) -> bytes:
    """For the one sequence in ``data``: each law's mean and 90% band, given all but ``hidden``.

    :param spans: each concept's least and greatest value in the data, which its axis must cover.
    """
    length = int(data.lengths[0])
    inputs, codes = model.domain.inputs_for(data)[0, :length], model.encode(data)[0, :length]
    context = data.hide(hidden).observed[0, :length]
    if inputs.shape[1] == 1:
        places = inputs[:, 0]
        line = np.union1d(np.linspace(places.min(), places.max(), _CURVE_POINTS), places[hidden])
        at, label = line[:, None], "input"
    else:  # Several inputs have no single axis, so the frames are laid out in order.
        places = line = np.arange(length)
        at, label = inputs, "frame"
    curves = law_curves(model, parse_laws(model, data, hidden), at, samples=200)
    low, high = curves.interval(0.9)

    columns = min(len(titles), 4)
    rows = -(-len(titles) // columns)
    figure = _figure(3.6 * columns, 2.7 * rows + 0.3)
    for concept, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, concept + 1, title=title, xlabel=label)
        axes.update_datalim([(line[0], value) for value in spans[concept]])
        for dim, colour in zip(range(codes.shape[-1]), _COLOURS, strict=False):
            pick = np.s_[0, :, concept, dim]
            values = codes[:, concept, dim]
            axes.fill_between(line, low[pick], high[pick], color=colour, alpha=0.2, lw=0)
            axes.plot(line, curves.mean[pick], color=colour, lw=1.2, label="mean")
            axes.plot(places[context], values[context], "o", color=colour, ms=4, label="context")
            axes.plot(places[~context], values[~context], "x", color="black", label="hidden")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles[:3], labels[:3], loc="outside lower center", ncols=3, frameon=False)
    return _png(figure)


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _png(figure: "Figure") -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
