"""The study's self-contained page."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clap_pyro.data.grids import FactorGrid
from clap_pyro.files import write_atomically
from clap_pyro.reasoning.config import FORMAT_VERSION
from clap_pyro.reasoning.results import METRIC_LABELS, RESAMPLES, StudyResults
from clap_pyro.reports import pages

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    from clap_pyro.reasoning import figures

    name = grid.name
    drawn = {"puzzle": figures.puzzle_figure(results, grid)}
    if len(results.encoders(name)) > 1:
        drawn |= {
            "correlations": figures.correlation_figure(results, name, ["all"]),
            "curves": figures.curves_figure(results, name),
            "gaps": figures.gaps_figure(results, name),
            "halves": figures.correlation_figure(results, name, ["best", "worst"]),
        }
    folder = results.folder / name
    return {
        "name": name,
        "encoders": len(results.encoders(name)),
        "above": results.above_shortcut(name) if results.encoders(name) else {},
        "rules": [row for row in results.rule_correlations if row["grid"] == name],
        "outcomes": sorted(results.on_grid(name), key=lambda outcome: -outcome.mean()[-1]),
        "figures": {key: _save(figure, folder / f"{key}.png") for key, figure in drawn.items()},
    }


def _save(figure: "Figure", path: Path) -> bytes:
    """Write the figure for use elsewhere, and return it for the page."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    write_atomically(path, png.getvalue())
    return png.getvalue()
