"""From one clip, or a table of tracks, to its laws and a page about them."""

import logging
import os
import zlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from clap_pyro.analysis.concepts import (
    camera_concepts,
    concept_table,
    descriptions,
    notes_of,
    place_concepts,
)
from clap_pyro.analysis.law_table import LawTable, read_laws, save_laws
from clap_pyro.concepts import Concepts, Scale
from clap_pyro.data import ReadOptions, Sequences, load_data
from clap_pyro.data.readers.options import SizeRule
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, check_output, write_atomically
from clap_pyro.reports.clip_report import forecast_section, write_laws_page
from clap_pyro.reports.pages import write_page
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import ConceptName
from clap_pyro.runtime.trained import TrainedModel, read_description
from clap_pyro.tracks.reading import TRACK_FILES, read_tracks
from clap_pyro.tracks.writing import tracks_text
from clap_pyro.training.corpus import fitting_size
from clap_pyro.training.launch import default_folder, launch
from clap_pyro.training.request import Request
from clap_pyro.training.search import layout_settings, surveyed
from clap_pyro.vision.inventory import Survey

logger = logging.getLogger(__name__)

_TABLE, _PAGE, _TRACKS = "laws.csv", "report.html", "tracks.csv"
_MARKS = {_TABLE: b"sequence,concept,name,form,probability,", _PAGE: b"clap_pyro report</title>"}
"""What every release has written in each."""
_NO_LAW = "so no law is fitted."
_LARGEST_SIDE = 128
_LEAST_FRAMES = 8


@dataclass(frozen=True)
class Discovery:
    """What :func:`discover` found.

    :param model: the run on a clip. It is None for a table of tracks, and where nothing moves.
    :param laws: what :func:`read_laws` gives.
    :param tracks: the concepts that the laws were read from.
    """

    model: TrainedModel | None
    laws: LawTable
    report: Path
    tracks: Concepts | None = None


def discover(
    video: PathLike,
    out: PathLike | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    read_options: ReadOptions | None = None,
    device: str | torch.device = "auto",
    resume: bool = False,
    progress_bar: bool = True,
) -> Discovery:
    """Measure the poses in one clip, and infer their laws.

    Time comes from a table beside the clip, or else from its own timestamps. Training refines only
    the pictures, so the laws can be read after one step.

    The run in ``out`` also gets ``tracks.csv``, ``laws.csv`` and ``report.html``. Its places are
    named ``x`` and ``y``, in the video's own pixels from the top left corner of its first frame.

    :param video: a clip; or a ``.csv`` of tracks, for which nothing is trained.
    :param read_options: ``start`` and ``end`` trim the clip, and ``fps`` sets its rate.
    """
    folder = RunFolder(out or default_folder(video, resume, (_PAGE,)))
    options, page = read_options or ReadOptions(), dict[str, Any](name=Path(video).name)
    if Path(video).suffix.lower() in TRACK_FILES:
        tracks = read_tracks(video, options)
        _check_tracks(tracks, video)
        _check_room_for_tracks(folder, video, resume)
        if minutes or steps:
            logger.info("A table of tracks needs no training, so the budget is not used.")
        return _written(None, tracks, read_laws(tracks, seed=seed), folder.path, page, video)

    was_still = (folder.path / _PAGE).is_file() and _NO_LAW.encode() in (
        folder.path / _PAGE
    ).read_bytes()
    _check_room(folder, [video, options.csv], was_still or folder.description_file.exists())
    size: SizeRule = partial(fitting_size, largest=_LARGEST_SIDE)
    if resume and folder.has_checkpoint():
        domain = read_description(folder)[1]
        options, size = domain.options_for(video, options, resuming=True), domain.shape[:2]
    elif options.seconds is None and not options.csv:
        options = replace(options, seconds="auto")
    clip = load_data(video, options=options, size=size)
    _check_clip(clip, video)
    settings = {"training.minutes": minutes, "training.steps": steps, "training.seed": seed}
    config: dict[str, Any] = {"image_size": clip.shape[2:4]}
    if not any(file.exists() for file in folder.files):
        found = surveyed(clip)
        if not found.layout.moves:
            return _without_laws(found, clip, folder.path, page)
        config |= layout_settings(found.layout, clip.shape[4])
    request = Request.of({"model": config}, settings, preset="clip")
    model = launch(request, video, folder.path, None, options, device, resume, progress_bar, clip)
    _name_places(model, *clip.native_sizes[0])
    tracks = concept_table(model, clip)
    laws = read_laws(model, tracks, seed=seed)
    page |= forecast_section(model, clip)
    _check_room(folder, [video], may_replace=True)  # Tracks may have been mended during training.
    return _written(model, tracks, laws, model.path, page, video)


def _without_laws(found: Survey, clip: Sequences, folder: Path, page: dict[str, Any]) -> Discovery:
    laws: LawTable = {"sequences": [{"laws": [], "note": f"The survey finds {found}, {_NO_LAW}"}]}
    save_laws(laws, folder / _TABLE)
    page |= {"note": laws["sequences"][0]["note"], "frames": clip.observed.sum()}
    return Discovery(None, laws, write_page("still.html", page, folder / _PAGE))


def _written(
    model: TrainedModel | None,
    tracks: Concepts,
    laws: LawTable,
    folder: Path,
    page: dict[str, Any],
    source: PathLike,
) -> Discovery:
    text = tracks_text(tracks).encode()
    save_laws(laws, folder / _TABLE)
    is_input = _is_same(folder / _TRACKS, source)
    page = page | {"checksum": "" if is_input else _checksum(text)}
    report = write_laws_page(tracks, laws, folder / _PAGE, page)
    if not is_input:
        write_atomically(folder / _TRACKS, text)
    return Discovery(model, laws, report, tracks)


def _check_room_for_tracks(folder: RunFolder, source: PathLike, resume: bool) -> None:
    if any(file.exists() for file in folder.files):
        raise InputError(
            f"{folder.path} holds a run, whose results would be lost. Choose another --out."
        )
    _check_room(folder, [source], may_replace=True)
    if not resume and any((folder.path / name).exists() for name in _MARKS):
        raise InputError(
            f"{folder.path} already holds laws. Pass --resume to replace them, or choose another "
            "--out."
        )


def _check_room(folder: RunFolder, reads: list[Any], may_replace: bool) -> None:
    """Only files that ``discover`` wrote, and that nobody has mended since, may be replaced."""
    page = folder.path / _PAGE
    for name in (_TABLE, _PAGE, _TRACKS):
        file = folder.path / name
        if not os.path.lexists(file) or (name == _TRACKS and _is_same(file, reads[0])):
            continue
        check_output(file, reads=reads)
        content = file.read_bytes() if may_replace and file.exists() else b""
        if name in _MARKS and _MARKS[name] not in content:
            cause = "is not this run's"
        elif name == _TRACKS and not (
            page.exists() and _checksum(content).encode() in page.read_bytes()
        ):
            cause = "was edited, or is not this run's"
        else:
            continue
        raise InputError(
            f"--out would overwrite {file}, which {cause}. Move it, or choose another folder."
        )


def _checksum(content: bytes) -> str:
    """The page holds that of the tracks that were written with it."""
    return f"crc32 {zlib.crc32(content):08x}"


def _is_same(file: Path, other: PathLike) -> bool:
    return file.exists() and os.path.exists(other) and file.samefile(other)


def _check_clip(clip: Sequences, video: PathLike) -> None:
    if len(clip) > 1:
        raise InputError(f"{video} holds {len(clip)} sequences. For several, use train, then laws.")
    if (count := clip.observed.sum()) < _LEAST_FRAMES:
        raise InputError(
            f"{video} gives {count} frame(s), and a law needs at least {_LEAST_FRAMES}. Use a "
            "longer clip, or widen --start and --end."
        )


def _check_tracks(tracks: Concepts, source: PathLike) -> None:
    if (count := tracks.present.sum(1).max()) < _LEAST_FRAMES:
        raise InputError(
            f"{source}: the longest track has {count} value(s), and a law needs at least "
            f"{_LEAST_FRAMES}. Add rows, widen --start and --end, or check the sequence and thing "
            "columns."
        )


def _name_places(model: TrainedModel, height: int, width: int) -> None:
    """Those that the user has not named."""
    notes, places = notes_of(model), place_concepts(model)
    names = list(notes.names)
    for number, place in enumerate(places, 1):
        for concept, axis, side in zip(place, "xy", (width, height), strict=True):
            name = axis if len(places) == 1 else f"{axis}{number}"
            if not any(name == old.name or concept == old.concept for old in notes.names):
                scale = Scale(weights=[1], coefficients=[side / 2, side / 2])
                names.append(
                    ConceptName(concept=concept, name=name, unit="px", score=1, scale=scale)
                )
    for concept, side in zip(camera_concepts(model), (width, height), strict=False):
        if not any(concept == old.concept for old in notes.names):
            name, scale = (
                descriptions(model)[concept].name,
                Scale(weights=[1], coefficients=[0, side / 2]),
            )
            names.append(ConceptName(concept=concept, name=name, unit="px", score=1, scale=scale))
    notes.model_copy(update={"names": sorted(names, key=lambda n: n.concept)}).write(model.path)
