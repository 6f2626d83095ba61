"""The page of ``discover``: a sentence for each thing, the clip with its trails, and each fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clap_pyro.analysis.law_table import Fits
from clap_pyro.analysis.quantities import rounded, rounded_like, three_digits, unit_of
from clap_pyro.analysis.sentences import instant, title_of
from clap_pyro.concepts import Concepts
from clap_pyro.data import Sequences
from clap_pyro.reports.fit_chart import comparison, fit_chart
from clap_pyro.reports.pages import write_page
from clap_pyro.reports.player import player
from clap_pyro.runtime.trained import TrainedModel

_MOST_SEQUENCES, _MOST_OPEN, _MOST_CHARTS, _MOST_FRAMES = 12, 6, 12, 120
"""Sequences with a section of their own; a section's charts that are open, and in all; and the
frames of a lone clip, of which several clips get a third each."""
_HEADLINES = (
    "period",
    "terminal_speed",
    "doubling_time",
    "half_life",
    "acceleration",
    "speed",
    "slope",
)
_IN_THE_EQUATION = (
    "start",
    "velocity",
    "phase",
    "overtones",
    "distance",
    "head_start",
    "terminal_velocity",
)
"""Constants that depend on the clock's zero, or only shape a curve. ``laws.csv`` has them."""


@dataclass(frozen=True)
class Finding:
    """What one file gave.

    :param in_pixels: a run's own table, from which the trails are drawn.
    :param forecast: what :func:`forecast_section` gave.
    """

    name: str
    fits: Fits
    tracks: Concepts | None = None
    clip: Sequences | None = None
    in_pixels: Concepts | None = None
    model: TrainedModel | None = None
    forecast: Mapping[str, Any] = field(default_factory=dict)


def write_laws_page(findings: Sequence[Finding], out: Path, checksum: str) -> Path:
    """:param checksum: that of the tracks which are written with it."""
    rows = [(f, s, own) for f in findings for s, own in enumerate(f.fits.laws["sequences"])]
    frames = _MOST_FRAMES // (3 if rows[1:] else 1)
    contents = {
        "name": f"{len(findings)} files" if findings[1:] else findings[0].name,
        "checksum": checksum,
        "overview": [(own.get("name", s), own["sentences"]) for _, s, own in rows],
        "comparisons": _comparisons([(own.get("name", s), own) for _, s, own in rows]),
        "sections": [_section(*row, frames) for row in rows[:_MOST_SEQUENCES]],
        "shared": [law for finding in findings for law in finding.fits.laws.get("shared", [])],
        **{helper.__name__: helper for helper in (rounded, instant, three_digits, unit_of)},
    }
    return write_page("clip.html", contents, out)


def _section(finding: Finding, row: int, sequence: dict[str, Any], frames: int) -> dict[str, Any]:
    unit, laws = sequence.get("input_unit", ""), sequence["laws"]
    major = [law for law in laws if not law["minor"]]
    leading = [law for law in major if law["trusted"] and "part_of" not in law] or major[:2]
    charted = (leading + [law for law in major if law not in leading])[:_MOST_CHARTS]
    times = [law[end] for law in charted if "end" in law for end in ("start", "end")]
    cards = [_card(finding.fits, row, law, unit, times) for law in charted]
    opened = min(len(leading), _MOST_OPEN)
    section = sequence | {
        "name": sequence.get("name", row),
        "unit": unit,
        "open": cards[:opened],
        "folded": cards[opened:],
        "minor": [{"title": title_of(law), **law} for law in laws if law not in charted],
        "forecast": finding.forecast,
    }
    if finding.clip is not None:
        section["player"] = player(finding.clip, finding.in_pixels, frames)
    if known := finding.clip or finding.tracks:
        section["frames"] = known.observed[row].sum()
    return section


def _card(
    fits: Fits, row: int, law: dict[str, Any], time: str, times: list[float]
) -> dict[str, Any]:
    card = law | {"title": title_of(law), "rows": _rows(law, time)}
    card["stretches"] = [
        own | {"rows": _rows(law | own | {"halves": {}}, time)} for own in law.get("segments", [])
    ]
    if (behind := fits.of(row, law)) and len(behind[0]) > 1:
        card["chart"] = fit_chart(*behind, law["trusted"], (min(times), max(times)))
    card["axis_unit"] = "its angle, in °" if law["form"] == "circle" else law.get("unit", "")
    return card


def _rows(law: Mapping[str, Any], time: str) -> list[dict[str, str]]:
    rows = []
    for name, ends in law["constants"].items():
        if name not in _IN_THE_EQUATION or not law["equation"]:
            halves = (rounded_like(v, ends) for v in law.get("halves", {}).get(name, ()))
            title = "mean velocity" if name == "slope" and law["kind"] == "place" else name
            value = f"{rounded(ends)} {unit_of(name, law, time)}"
            rows.append(
                {"name": title.replace("_", " "), "value": value, "halves": " and ".join(halves)}
            )
    return rows


def _moving(law: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [own for own in law["segments"] if own["form"] != "constant"]


def _comparisons(sequences: Sequence[tuple[Any, Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """For each constant that several sequences lead with, their values side by side.

    A law with several moving stretches has no one value to compare.
    """
    groups: dict[tuple[str, str], list[tuple[str, dict[str, float]]]] = {}
    for name, sequence in sequences:
        trusted = [law for law in sequence["laws"] if law["trusted"] and not law["minor"]]
        trusted = [law for law in trusted if law["form"] != "piecewise" or len(_moving(law)) == 1]
        own = [law for law in trusted if law.get("thing") == trusted[0].get("thing")]
        for key in _HEADLINES:
            given = [law for law in own if key in law["constants"]]
            given = [
                law
                for law in given
                if law["constants"][key]["low"] * law["constants"][key]["high"] > 0
            ]
            if given:
                law = (
                    given[0]
                    if key == "period"
                    else max(given, key=lambda x: abs(x["constants"][key]["mean"]))
                )
                group = groups.setdefault((key, unit_of(key, law, sequence["input_unit"])), [])
                group.append((f"{name} ({title_of(law)})", law["constants"][key]))
                break
    return [
        {
            "name": key.replace("_", " "),
            "unit": unit,
            "rows": rows,
            **comparison([ends for _, ends in rows]),
        }
        for (key, unit), rows in groups.items()
        if len(sequences) > 1
    ]
