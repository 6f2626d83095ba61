"""A study's results: its tables, and the correlations drawn from them."""

import csv
import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clap_pyro.files import write_atomically
from clap_pyro.reasoning.cells import BASELINES, CLAP_RULES, Cell
from clap_pyro.reasoning.config import FORMAT_VERSION, StudyConfig

RESAMPLES = 2000
FEWEST_ENCODERS = 6  # fewer often agree in rank by chance, and the interval then has no width
METRIC_LABELS = {
    "beta_vae_score": "BetaVAE score",
    "factor_vae_score": "FactorVAE score",
    "mig": "MIG",
    "dci_disentanglement": "DCI disentanglement",
    "sap": "SAP",
    "dci_informativeness": "Tree accuracy",  # GBT10000, with the original classifier and sizes
    "lr_accuracy": "Linear accuracy",
    "reconstruction_error": "Reconstruction error",
}


@dataclass(frozen=True)
class Outcome:
    """A finished cell. ``curves`` holds a list of rows for each WReN."""

    cell: Cell
    scores: dict[str, float]
    curves: list[list[dict[str, float]]]
    rules: float = float("nan")
    """The accuracy of the rules reasoner, which the CNN has no codes for."""

    def mean(self, key: str = "accuracy") -> np.ndarray:
        """At each evaluation, the mean over WReNs."""
        return np.mean([[row[key] for row in curve] for curve in self.curves], axis=0)


@dataclass(frozen=True)
class StudyResults:
    """What :func:`run_study` returns. ``rows`` and the correlations are its CSV files."""

    folder: Path
    config: StudyConfig
    outcomes: list[Outcome]

    @classmethod
    def read(cls, folder: Path, config: StudyConfig, cells: list[Cell]) -> "StudyResults":
        results = ((cell, cell.result(folder)) for cell in cells)
        done = [
            Outcome(c, r["scores"], r["curves"], r.get("rules", np.nan)) for c, r in results if r
        ]
        return cls(folder, config, done)

    @property
    def page(self) -> Path:
        return self.folder / "study.html"

    @property
    def steps(self) -> list[int]:
        """Where the WReNs were evaluated."""
        every = self.config.reasoning.evaluate_every
        return list(range(every, self.config.reasoning.steps + 1, every))

    @property
    def reported_steps(self) -> list[int]:
        """The first, the last, and those that read 1, 2 or 5 and then zeros."""
        ends = (self.steps[0], self.steps[-1])
        return [s for s in self.steps if s in ends or str(s).rstrip("0") in ("1", "2", "5")]

    def on_grid(self, grid: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.cell.grid == grid]

    def encoders(self, grid: str) -> list[Outcome]:
        """Those that are correlated. CLAP with rules is left out: it trained for one reasoner."""
        return [o for o in self.on_grid(grid) if o.cell.method not in (*BASELINES, CLAP_RULES)]

    def above_shortcut(self, grid: str) -> dict[int, int]:
        """At each step, how many encoders' WReNs beat the last-row shortcut."""
        wins = np.sum([o.mean() > o.mean("last_row") for o in self.encoders(grid)], 0)
        return dict(zip(self.steps, wins.tolist(), strict=True))

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One for each representation, WReN and evaluation."""
        wrens = [wren.model_dump() for wren in self.config.wren_configs()]
        return [
            {
                **{key: getattr(o.cell, key) for key in ("grid", "method", "strength", "seed")},
                "wren": index,
                **row,
                "rules_accuracy": o.rules,
                **o.scores,
                **wrens[index],
            }
            for o in self.outcomes
            for index, curve in enumerate(o.curves)
            for row in curve
        ]

    @cached_property
    def correlations(self) -> list[dict[str, Any]]:
        """Each metric against accuracy, over all encoders and each half by final accuracy."""
        rows = []
        for grid in dict.fromkeys(outcome.cell.grid for outcome in self.outcomes):
            if not (encoders := self.encoders(grid)):
                continue
            accuracy = np.array([encoder.mean() for encoder in encoders])
            worst, best = extremes(accuracy[:, -1], 2)
            groups = {"all": np.arange(len(encoders)), "best": best, "worst": worst}
            for group, chosen in groups.items():
                for metric in METRIC_LABELS:
                    scores = np.array([encoder.scores[metric] for encoder in encoders])[chosen]
                    for step in self.reported_steps:
                        found = rank_correlation(scores, accuracy[chosen, self.steps.index(step)])
                        key = {"grid": grid, "group": group, "metric": metric, "step": step}
                        rows.append({**key, "encoders": len(chosen), **found._asdict()})
        return rows

    @cached_property
    def rule_correlations(self) -> list[dict[str, Any]]:
        """Each metric against the accuracy of the rules reasoner."""
        rows = []
        for grid in dict.fromkeys(outcome.cell.grid for outcome in self.outcomes):
            encoders = [encoder for encoder in self.encoders(grid) if not np.isnan(encoder.rules)]
            for metric in METRIC_LABELS if encoders else ():
                scores, accuracy = np.array([(e.scores[metric], e.rules) for e in encoders]).T
                found = rank_correlation(scores, accuracy)._asdict()
                rows.append({"grid": grid, "metric": metric, "encoders": len(encoders), **found})
        return rows

    def write_tables(self) -> None:
        _write_csv(self.folder / "results.csv", self.rows)
        _write_csv(self.folder / "correlations.csv", self.correlations)
        _write_csv(self.folder / "rule_correlations.csv", self.rule_correlations)


class Correlation(NamedTuple):
    """Spearman's ρ with its 95% interval; all NaN where it is not defined."""

    rho: float
    low: float
    high: float


def rank_correlation(scores: np.ndarray, accuracies: np.ndarray) -> Correlation:
    """The interval is the percentile bootstrap's, over encoders."""
    from scipy.stats import bootstrap

    if len(scores) < FEWEST_ENCODERS or np.ptp(scores) == 0 or np.ptp(accuracies) == 0:
        return Correlation(np.nan, np.nan, np.nan)
    low, high = bootstrap(
        (scores, accuracies),
        _spearman,
        n_resamples=RESAMPLES,
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Correlation(float(_spearman(scores, accuracies)), float(low), float(high))


def extremes(values: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the lowest and of the highest 1 / ``parts`` of ``values``."""
    order, count = np.argsort(values, kind="stable"), max(len(values) // parts, 1)
    return order[:count], order[-count:]


def _spearman(first: np.ndarray, second: np.ndarray, axis: int = -1) -> np.ndarray:
    from scipy.stats import rankdata

    a, b = (rankdata(each, axis=axis) - (each.shape[axis] + 1) / 2 for each in (first, second))
    # A resample may repeat a single encoder, which counts as no correlation.
    return (a * b).sum(axis) / np.sqrt((a * a).sum(axis) * (b * b).sum(axis)).clip(1e-12)


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    columns = max((list(row) for row in rows), key=len) if rows else []
    text = io.StringIO()
    writer = csv.DictWriter(text, [*columns, "format_version"], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        cells = {key: _field(value) for key, value in row.items()}
        writer.writerow({**cells, "format_version": FORMAT_VERSION})
    write_atomically(path, text.getvalue())


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.6g}"
    return value
