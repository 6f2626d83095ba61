"""The page about one clip: its laws, its concepts over time, and a forecast."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import angle_concepts, clap_of, concept_names
from clap_pyro.analysis.editing import law_curves, parse_laws
from clap_pyro.analysis.law_table import LawTable
from clap_pyro.data import Sequences
from clap_pyro.reports.law_plots import as_png, in_unit, input_title, panels_of
from clap_pyro.reports.pages import write_page
from clap_pyro.reports.pictures import Strip, side_by_side
from clap_pyro.runtime.domain import beyond_the_range
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.scores import sse
from clap_pyro.vision.frames import to_uint8

_SHOWN_FRAMES, _CURVE_POINTS, _DRAWS, _MOST_CHARTS = 72, 256, 16, 4
_MOST_FRAMES = 256
_AHEAD = 0.25
"""How far the charts run past the clip's end, as a share of its length."""


def write_clip_report(
    model: TrainedModel, clip: Sequences, table: LawTable, out: Path, name: str
) -> Path:
    laws = table["sequences"][0]["laws"]
    moving = [law for law in laws if law["form"] != "constant"]
    frames = np.flatnonzero(clip.observed[0])
    # A random part, where an even one could beat against the period.
    clip = clip.hide(np.random.default_rng(0).permutation(frames)[_MOST_FRAMES:].tolist())
    with beyond_the_range():
        strips, errors = forecast_strips(model, clip)
        chart = concept_chart(model, clip, moving[:_MOST_CHARTS]) if moving else None
    page = {"name": name, "laws": moving, "constants": len(laws) - len(moving), "errors": errors}
    page |= {"animation": side_by_side(strips), "chart": chart, "frames": len(frames)}
    page["unit"] = model.domain.unit_for(clip)
    if moving and (period := moving[0]["constants"].get("period")):
        page["period"] = plus_minus(period["mean"], (period["high"] - period["low"]) / 2)
    return write_page("clip.html", page, out)


def plus_minus(value: float, margin: float) -> str:
    """Both numbers, down to the margin's second digit."""
    decimals = max(0, 1 - int(np.floor(np.log10(max(margin, 1e-7)))))
    return f"{value:.{decimals}f} ± {margin:.{decimals}f}"


@torch.no_grad()
def forecast_strips(model: TrainedModel, clip: Sequences) -> tuple[list[Strip], dict[str, float]]:
    """The clip, its reconstruction, and its last third as the laws forecast it from the rest."""
    network, seen = clap_of(model), np.flatnonzero(clip.observed[0])
    split = seen[2 * len(seen) // 3]
    shown = seen[np.linspace(0, len(seen) - 1, min(len(seen), _SHOWN_FRAMES)).round().astype(int)]
    frames, ahead = torch.from_numpy(clip.frames(0, shown)), shown >= split
    redrawn = to_uint8(network.decode(network.encode(frames.to(model.device))))
    inputs = model.domain.inputs_for(clip)[0, shown[ahead]]
    forecast = frames.numpy().copy()
    forecast[ahead] = model.predict(clip, range(split, clip.shape[1]), at=inputs)[0]
    guesses = {
        "The laws' forecast": forecast[ahead],
        "The mean of the frames before": frames[~ahead].float().mean(0) / 255,
        "The last frame before": clip.frames(0, seen[seen < split][-1]),
    }
    errors = {k: sse(frames[ahead], torch.as_tensor(v)).mean().item() for k, v in guesses.items()}
    strips = [
        Strip("clip", frames.numpy()),
        Strip("reconstruction", redrawn, drawn=True),
        Strip("forecast of the last third", forecast, drawn=ahead),
    ]
    return strips, errors


def concept_chart(model: TrainedModel, clip: Sequences, laws: list[dict[str, Any]]) -> bytes:
    """Each concept's values, with its law's mean and 90% band, which run on past the clip."""
    seen = clip.observed[0]
    times, values = model.domain.inputs_for(clip)[0, seen, 0], model.encode(clip)[0, seen]
    line = np.linspace(times.min(), times.max() + _AHEAD * np.ptp(times), _CURVE_POINTS)
    curves = law_curves(model, parse_laws(model, clip), line, samples=_DRAWS)
    figure, panels = panels_of(len(laws), columns=1, width=9)
    for axes, law in zip(panels, laws, strict=True):
        a, name = law["concept"], concept_names(model).get(law["concept"])
        points, mean, draws = values[:, a], curves.mean[0, :, a], curves.draws[:, 0, :, a]
        misses = draws - mean
        if a in angle_concepts(model):
            misses, mean = (misses + 1) % 2 - 1, np.unwrap(mean, period=2, axis=0)
            points = points - 2 * np.round((points - mean[line.searchsorted(times)]) / 2)
        reach = 1.645 * np.sqrt(np.square(misses).mean(0))
        points, low, mean, high = (
            in_unit(model, name, v, clip)[:, 0] for v in (points, mean - reach, mean, mean + reach)
        )
        axes.axvspan(times.max(), line[-1], color="#f1f3f5", lw=0)
        axes.fill_between(line, low, high, color="#1c7ed6", alpha=0.25, lw=0)
        axes.plot(line, mean, color="#1c7ed6", lw=1.2)
        axes.plot(times, points, ".", color="black", ms=min(4, 1 + 150 / len(times)))
        title = f"{name.name} ({name.unit})" if name else f"concept {a}"
        axes.set_title(
            f"{title}: {law['equation'] or 'no readable form'}", fontsize=9, parse_math=False
        )
        axes.set_xlabel(input_title(model.domain.unit_for(clip)), parse_math=False)
        axes.set_xlim(line[0], line[-1])
    return as_png(figure)
