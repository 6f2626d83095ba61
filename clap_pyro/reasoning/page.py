"""The study's self-contained page, and its figures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clap_pyro.data.grids import FactorGrid
from clap_pyro.files import write_atomically
from clap_pyro.reasoning.config import FORMAT_VERSION
from clap_pyro.reasoning.puzzles import CHOICES, CONTEXT, sample_puzzles
from clap_pyro.reasoning.results import METRIC_LABELS, RESAMPLES, StudyResults, extremes
from clap_pyro.reports import pages
from clap_pyro.reports.law_plots import as_png, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GROUP_TITLES = {"all": "All", "best": "The best half:", "worst": "The worst half:"}
_REFERENCES = {
    "integer": ("True factors, integer", "black", "-"),
    "one-hot": ("True factors, one-hot", "black", "--"),
    "cnn": ("CNN from scratch", "tab:green", "-"),
    "clap": ("CLAP", "tab:purple", "-"),
}
_SHORTCUTS = {
    "last_row": ("Shortcut: last row", ":"),
    "answers_only": ("Shortcut: answers only", "-."),
}


def write_page(results: StudyResults, grids: dict[str, FactorGrid]) -> None:
    contents = dict(
        version=FORMAT_VERSION,
        config=results.config,
        settings=results.config.model_dump_json(indent=2),
        wrens=len(results.config.wren_configs()),
        steps=results.reported_steps,
        labels=METRIC_LABELS,
        resamples=RESAMPLES,
        sections=[_section(results, grid) for name, grid in grids.items() if results.on_grid(name)],
    )
    pages.write_page("study.html", contents, results.page)


def _section(results: StudyResults, grid: FactorGrid) -> dict[str, Any]:
    name = grid.name
    drawn = {"puzzle": _puzzle_figure(results, grid)}
    if len(results.encoders(name)) > 1:
        drawn |= {
            "correlations": _correlation_figure(results, name, ["all"]),
            "curves": _curves_figure(results, name),
            "gaps": _gaps_figure(results, name),
            "halves": _correlation_figure(results, name, ["best", "worst"]),
        }
    figures = {key: as_png(figure, dpi=100) for key, figure in drawn.items()}
    for key, png in figures.items():  # For use outside the page.
        write_atomically(results.folder / name / f"{key}.png", png)
    return {
        "name": name,
        "encoders": len(results.encoders(name)),
        "above": results.above_shortcut(name) if results.encoders(name) else {},
        "rules": [row for row in results.rule_correlations if row["grid"] == name],
        "outcomes": sorted(results.on_grid(name), key=lambda outcome: -outcome.mean()[-1]),
        "figures": figures,
    }


def _correlation_figure(results: StudyResults, grid: str, groups: Sequence[str]) -> "Figure":
    """A heat map of ρ × 100 for each group, with each interval under its value."""
    steps = results.reported_steps
    figure = new_figure(2 + len(groups) * (0.4 + 0.95 * len(steps)), 4.8)
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, group in zip(panels, groups, strict=True):
        rows = [r for r in results.correlations if (r["grid"], r["group"]) == (grid, group)]
        values = 100 * np.array([[row[key] for key in ("rho", "low", "high")] for row in rows])
        values = values.reshape(len(METRIC_LABELS), len(steps), 3)
        axes.imshow(values[..., 0], cmap="RdBu", vmin=-100, vmax=100, aspect="auto")
        for y, x in np.ndindex(values.shape[:2]):
            rho, low, high = values[y, x]
            ink = "white" if abs(rho) > 60 else "black"
            if np.isnan(rho):
                axes.text(x, y, "–", ha="center", va="center")
                continue
            axes.text(x, y, f"{rho:z.0f}", ha="center", va="bottom", color=ink, size=11)
            axes.text(x, y + 0.3, f"[{low:z.0f}, {high:z.0f}]", ha="center", color=ink, size=8)
        axes.set_xticks(range(len(steps)), [f"{step:,}" for step in steps])
        axes.set_yticks(range(len(METRIC_LABELS)), METRIC_LABELS.values())
        axes.set(
            xlabel="WReN steps", title=f"{_GROUP_TITLES[group]} {rows[0]['encoders']} encoders"
        )
    return figure


def _curves_figure(results: StudyResults, grid: str) -> "Figure":
    """Accuracy of the top and bottom quarters by three metrics, beside the baselines."""
    figure = new_figure(11, 4.4)
    encoders = results.encoders(grid)
    metrics = ("factor_vae_score", "dci_disentanglement", "reconstruction_error")
    for axes, metric in zip(figure.subplots(1, 3, sharey=True), metrics, strict=True):
        worst, best = extremes(_merits(results, grid, metric), 4)
        for chosen, label, colour in ((best, "Best", "tab:blue"), (worst, "Worst", "tab:red")):
            curves = np.array([encoders[index].mean() for index in chosen])
            axes.plot(results.steps, curves.mean(0), color=colour, lw=2, label=f"{label} quarter")
            axes.fill_between(results.steps, curves.min(0), curves.max(0), fc=colour, alpha=0.15)
        _draw_references(axes, results, grid)
        axes.set(xlabel="WReN steps", title=f"By {METRIC_LABELS[metric]}", ylim=(0, 1))
    figure.axes[0].set_ylabel("Test accuracy")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _gaps_figure(results: StudyResults, grid: str) -> "Figure":
    """For each metric, the accuracy of the half that it rates better, less the other half's."""
    figure = new_figure(8, 3.8)
    axes = figure.subplots()
    accuracy = np.array([encoder.mean() for encoder in results.encoders(grid)])
    for metric, label in METRIC_LABELS.items():
        worse, better = extremes(_merits(results, grid, metric), 2)
        axes.plot(results.steps, accuracy[better].mean(0) - accuracy[worse].mean(0), label=label)
    axes.axhline(0, color="grey", lw=0.8)
    axes.set(xlabel="WReN steps", ylabel="Better half's lead in accuracy")
    figure.legend(loc="outside right center")
    return figure


def _puzzle_figure(results: StudyResults, grid: FactorGrid) -> "Figure":
    options, rng = results.config.reasoning, np.random.default_rng(0)
    puzzle = sample_puzzles(grid.puzzle_sizes, 1, rng, answers=options.answers, rules=options.rules)
    panels = puzzle.render(grid, rng)[0]
    figure = new_figure(6.2, 3.6)
    columns = figure.add_gridspec(1, 3, width_ratios=(3, 0.5, 2))
    left, right = figure.add_subfigure(columns[0]), figure.add_subfigure(columns[2])
    *context, blank = left.subplots(3, 3).flat
    answers = list(right.subplots(CHOICES // 2, 2).flat)
    for axes, panel in zip(context[:CONTEXT] + answers, panels, strict=True):
        axes.imshow(panel, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
    blank.text(0.5, 0.5, "?", ha="center", va="center", size=24)
    blank.axis("off")
    answers[puzzle.solution[0]].spines[:].set(color="tab:green", linewidth=4)
    ruled = ", ".join(np.array(grid.factor_names)[puzzle.ruled[0]])
    left.suptitle(f"Constant in rows: {ruled}", size=10)
    right.suptitle(f"Answers ({options.answers})", size=10)
    return figure


def _merits(results: StudyResults, grid: str, metric: str) -> np.ndarray:
    scores = np.array([encoder.scores[metric] for encoder in results.encoders(grid)])
    return -scores if metric == "reconstruction_error" else scores


def _draw_references(axes: "Axes", results: StudyResults, grid: str) -> None:
    outcomes = results.on_grid(grid)
    for method, (label, colour, style) in _REFERENCES.items():
        if curves := [outcome.mean() for outcome in outcomes if outcome.cell.method == method]:
            axes.plot(results.steps, np.mean(curves, 0), style, color=colour, lw=1, label=label)
    for key, (label, style) in _SHORTCUTS.items():
        axes.plot(results.steps, outcomes[0].mean(key), style, color="grey", lw=1, label=label)
