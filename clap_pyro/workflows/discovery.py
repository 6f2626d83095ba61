"""From clips, or tables of tracks, to their laws and a page about them."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from clap_pyro.analysis.law_table import Fits, fit_table
from clap_pyro.analysis.law_text import LawTable, save_laws
from clap_pyro.analysis.lengths import Ruler
from clap_pyro.analysis.motion.path import FEWEST_VALUES
from clap_pyro.analysis.sentences import sentences
from clap_pyro.analysis.table_laws import Family
from clap_pyro.concepts import Concepts
from clap_pyro.data import ReadOptions
from clap_pyro.data.readers.video import is_video
from clap_pyro.errors import InputError, warn
from clap_pyro.files import PathLike, write_atomically
from clap_pyro.reports.clip_report import Finding, write_laws_page
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.tracks.joining import joined
from clap_pyro.tracks.reading import TRACK_FILES, read_tracks
from clap_pyro.tracks.writing import tracks_text
from clap_pyro.training.launch import default_folder
from clap_pyro.workflows.asked import Asked
from clap_pyro.workflows.clip_laws import read_clip
from clap_pyro.workflows.results_folder import (
    PAGE,
    TABLE,
    TRACKS,
    check_files,
    check_room,
    checksum,
    is_only_input,
)
from clap_pyro.workflows.threads import one_thread

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Discovery:
    """What :func:`discover` found. As a text, it is one sentence for each thing.

    :param model: the run on one clip. It is None for several, for a table, and with no thing.
    :param laws: as :func:`read_laws` gives them, with the trusted ones first. Each sequence also
        has its ``sentences``.
    :param tracks: the concepts that the laws were read from.
    """

    model: TrainedModel | None
    laws: LawTable
    report: Path
    tracks: Concepts | None = None

    def __str__(self) -> str:
        sequences = self.laws["sequences"]
        return "\n".join(
            f"{sequence.get('name', s)}: " * (len(sequences) > 1) + line
            for s, sequence in enumerate(sequences)
            for line in sequence["sentences"]
        )


def discover(
    video: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    read_options: ReadOptions | None = None,
    device: str | torch.device = "auto",
    resume: bool = False,
    progress_bar: bool = True,
    scale: str | None = None,
    follow: Sequence[Sequence[float]] = (),
    region: Sequence[float] | None = None,
    things: int | None = None,
    law: Family | None = None,
) -> Discovery:
    """Follow the things in a clip, and infer their laws and their events.

    Time comes from a table beside the clip, or else from its own timestamps. ``out`` gets
    ``tracks.csv``, ``laws.csv``, ``report.html`` and a run. Places are named ``x`` and ``y``, in
    the video's own pixels from the top left corner of its first frame.

    :param video: a clip; or a ``.csv`` of tracks; or several of either, which each get a folder in
        ``out``. One of several that cannot be read gets a warning, and an ``error`` in the table.
    :param minutes: of training, which refines only the frames that the run draws. Or give
        ``steps``. By default it takes no step.
    :param read_options: ``start`` and ``end`` trim the clip, and ``fps`` sets its rate.
    :param scale: such as ``"168px=1m"``. Lengths are then in that unit, with y pointing up.
    :param follow: for each thing to follow, a point on it: ``(x, y)`` or ``(x, y, time)``.
    :param region: the left, top, width and height of the part to read, in pixels.
    :param things: how many there are.
    :param law: a form to impose, or a plug-in with priors.
    """
    sources = [video] if isinstance(video, str | os.PathLike) else list(video)
    if not sources:
        raise InputError("Give at least one clip, or a table of tracks.")
    options, ruler = read_options or ReadOptions(), None if scale is None else Ruler.parse(scale)
    asked = Asked(
        options,
        minutes,
        steps,
        seed,
        device,
        resume,
        progress_bar,
        ruler,
        follow,
        region,
        things,
        law,
    )
    folder = RunFolder(
        out or default_folder("clips" if sources[1:] else sources[0], resume, (PAGE,))
    )
    # Only training gains from more threads.
    with nullcontext() if asked.has_budget else one_thread():
        return _discovered(sources, folder, asked)


def _discovered(sources: Sequence[PathLike], folder: RunFolder, asked: Asked) -> Discovery:
    options, resume = asked.options, asked.resume
    if not sources[1:]:
        return _written([_found(sources[0], folder, asked)], folder.path, [*sources, options.csv])
    check_room(folder, [*sources, options.csv], resume, is_for_a_run=False)
    findings = [
        _one_of_several(source, name, RunFolder(folder.path / own), asked)
        for source, name, own in zip(sources, *_names(sources), strict=True)
    ]
    errors = [finding.fits.laws["sequences"][0].get("error") for finding in findings]
    if all(errors):
        raise InputError(f"None of the {len(sources)} files could be read. {errors[0]}")
    return _written(findings, folder.path, sources)


def _found(source: PathLike, folder: RunFolder, asked: Asked) -> Finding:
    suffix = Path(source).suffix.lower()
    is_clip = is_video(Path(source)) if suffix == ".txt" else suffix not in TRACK_FILES
    check_room(folder, [source, asked.options.csv], asked.resume, is_clip)
    finding = read_clip(source, folder, asked) if is_clip else _read_table(source, asked)
    for sequence in finding.fits.laws["sequences"]:
        sequence["laws"].sort(key=_precedence)
        sequence["sentences"] = sentences(sequence)
    return finding


def _precedence(law: dict[str, Any]) -> tuple[bool, ...]:
    is_scenery = law["kind"] in ("camera", "light") and "thing" not in law
    return not law["trusted"], law["minor"], is_scenery


def _read_table(source: PathLike, asked: Asked) -> Finding:
    if asked.has_focus:
        raise InputError(
            f"{source} is a table, but --follow, --region and --things are for clips. Drop them."
        )
    tracks = given = read_tracks(source, asked.options)
    if (count := tracks.present.sum(1).max()) < FEWEST_VALUES:
        raise InputError(
            f"{source}: the longest track has {count} value(s), and a law needs at least "
            f"{FEWEST_VALUES}. Add rows, widen --start and --end, or check the sequence and thing "
            "columns."
        )
    if asked.has_budget:
        logger.info("A table of tracks needs no training, so the budget is not used.")
    if asked.ruler and (tracks := asked.ruler.applied(tracks)).concepts == given.concepts:
        raise InputError(f"--scale: {source} has no column in pixels. Leave it out.")
    if asked.ruler and any(c.kind == "place" and not c.unit for c in given.concepts):
        warn(f"--scale: {source} names no unit, so it is taken as pixels, with y pointing down.")
    fits = fit_table(tracks, asked.seed, asked.law)
    # Other tools' y may point either way.
    if asked.ruler or any(c.unit == "px" for c in tracks.concepts):
        for sequence in fits.laws["sequences"]:
            sequence["y_points"] = "up" if asked.ruler else "down"
    return Finding(Path(source).name, fits, tracks)


def _names(sources: Sequence[PathLike]) -> tuple[list[str], list[str]]:
    """What the table calls each file, and its folder. Files that share a name keep their paths."""
    if len(set(map(os.path.realpath, sources))) < len(sources):
        raise InputError("One file is given twice. Give each once.")
    paths = list(map(Path, sources))
    counts, stems = Counter(p.name for p in paths), Counter(p.stem.casefold() for p in paths)
    names = [path.name if counts[path.name] == 1 else str(path) for path in paths]
    return names, [
        p.stem + f"-{k}" * (stems[p.stem.casefold()] > 1) for k, p in enumerate(paths, 1)
    ]


def _one_of_several(source: PathLike, name: str, folder: RunFolder, asked: Asked) -> Finding:
    try:
        finding = _found(source, folder, asked)
        _written([finding], folder.path, [source, asked.options.csv])
    except Exception as error:
        cause = str(error).removeprefix(f"{source}: ")
        if not isinstance(error, InputError | OSError):
            cause = (
                f"clap_pyro failed on it, which is a bug: {error!r}. Give it alone to see where."
            )
        warn(f"{name} is left out: {cause}")
        failed = {"laws": [], "events": [], "error": cause, "note": cause, "sentences": [cause]}
        finding = Finding(name, Fits({"sequences": [failed]}, {}))
    sequences = finding.fits.laws["sequences"]
    for s, sequence in enumerate(sequences):
        sequence["name"] = f"{name}: {sequence.get('name', s)}" if sequences[1:] else name
    return finding


def _written(findings: Sequence[Finding], folder: Path, reads: Sequence[Any]) -> Discovery:
    check_files(folder, reads)  # Tracks may have been mended meanwhile.
    laws, tracks, model = findings[0].fits.laws, findings[0].tracks, findings[0].model
    if findings[1:]:
        laws = {"sequences": [own for f in findings for own in f.fits.laws["sequences"]]}
        named = [
            f.tracks.replace(sequences=[own["name"] for own in f.fits.laws["sequences"]])
            for f in findings
            if f.tracks
        ]
        tracks, model = joined(named), None
        if named and tracks is None:
            warn("The files' units differ, so each one's tracks are only in its own folder.")
    text = (
        b""
        if tracks is None or is_only_input(folder / TRACKS, reads)
        else tracks_text(tracks).encode()
    )
    save_laws(laws, folder / TABLE)
    report = write_laws_page(findings, folder / PAGE, checksum(text) if text else "")
    if text:
        write_atomically(folder / TRACKS, text)
    elif tracks is None:
        (folder / TRACKS).unlink(missing_ok=True)  # An earlier reading's, as was just checked.
    return Discovery(model, laws, report, tracks)
