"""The laws of a whole picture's signals, for a clip whose things do not tell its story."""

from dataclasses import replace
from typing import Any

import numpy as np

from clap_pyro.analysis.law_table import fit_table
from clap_pyro.concepts import Concepts
from clap_pyro.reports.clip_report import Finding
from clap_pyro.runtime.domain import own_inputs, padded
from clap_pyro.runtime.measures import clip_of
from clap_pyro.vision.inventory import Survey
from clap_pyro.vision.signals import Signals, signals_of
from clap_pyro.workflows.asked import Asked


def with_signals(finding: Finding, survey: Survey, asked: Asked) -> Finding:
    """Every signal, unless things have a law or explain the picture: then an area that grows."""
    clip, focus = finding.clip, survey.layout.focus
    assert clip is not None
    (sequence,), frames, tracks = (
        finding.fits.laws["sequences"],
        clip_of(clip, 0, None),
        finding.tracks,
    )
    if frames.times is None or focus.points or (tracks and tracks.values.shape[-1] > 1):
        return finding
    pixel_area = clip.native_sizes[0].prod() / np.prod(clip.shape[2:4])
    window = focus.window(clip.shape[2:])
    has_law = any(law["trusted"] and "thing" in law for law in sequence["laws"])
    # Where things explain the picture, a signal would only give a rough copy of their motion.
    has_law |= survey.is_clear and {thing.free for thing in survey.layout.things} == {0}
    if has_law and not signals_of(frames.sampled(16), window, pixel_area).may_grow:
        return finding
    if not (signals := signals_of(frames, window, pixel_area)).changes:
        return finding
    values = np.full((*clip.shape[:2], len(signals.concepts)), np.nan)
    values[0, frames.indices] = signals.values
    table = Concepts(
        values,
        padded(own_inputs(clip), clip),
        signals.concepts,
        observed=clip.observed,
        input_unit=clip.input_unit,
    )
    table = table.select(0) if has_law else table
    table = asked.ruler.applied(table) if asked.ruler else table
    brief = (
        () if asked.law or signals.returns() else range(int(signals.may_grow), len(table.concepts))
    )
    fits = fit_table(table, asked.seed, asked.law, np.ones((1, len(table.concepts), 1)), brief)
    laws = fits.laws["sequences"][0]["laws"]
    for law in laws:
        law["concept"] += len(tracks.concepts) if tracks else 0
        del law["change"]
        if law["trusted"] and (doubt := _doubt(law, signals, bool(asked.law))):
            law |= {"trusted": False, "note": doubt}
    if has_law and not laws[0]["trusted"]:
        return finding
    laws.sort(key=lambda law: (not law["trusted"], law["kind"] == "light"))
    for law in laws[1:]:  # They tell of one picture, so the best speaks for all.
        law["part_of"] = laws[0]["name"]
    sequence["laws"] += laws
    finding.fits.behind.update(fits.behind)
    return replace(finding, tracks=tracks.beside(table) if tracks else table)


def _doubt(law: dict[str, Any], signals: Signals, is_imposed: bool) -> str:
    if period := law["constants"].get("period"):
        is_back = signals.returns(period["mean"])
        return "The fit is unsure: the picture does not come back after that period." * (
            not is_back
        )
    if is_imposed or (law["name"] == "area" and "doubling_time" in law["constants"]):
        return ""
    return "The track is of no thing, so only a period or an area's growth is trusted."
