"""From one clip to its laws: train on it, read the posterior, and write a page."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from clap_pyro.analysis.concepts import notes_of, place_concepts
from clap_pyro.analysis.law_table import LawTable, read_laws, save_laws
from clap_pyro.concepts import Scale
from clap_pyro.data import ReadOptions, Sequences, load_data
from clap_pyro.data.readers.options import SizeRule
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, check_output
from clap_pyro.reports.clip_report import write_clip_report
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import ConceptName
from clap_pyro.runtime.trained import TrainedModel, read_description
from clap_pyro.training.corpus import fitting_size
from clap_pyro.training.launch import default_folder, launch
from clap_pyro.training.request import Request

_TABLE, _PAGE = "laws.csv", "report.html"
_MARKS = {_TABLE: b"sequence,concept,name,form,probability,", _PAGE: b"clap_pyro report</title>"}
"""What every release has written in each."""
_LARGEST_SIDE = 128
_LEAST_FRAMES = 8


@dataclass(frozen=True)
class Discovery:
    """A run, the table that :func:`read_laws` gives for its clip, and the page about both."""

    model: TrainedModel
    laws: LawTable
    report: Path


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

    Time comes from a table beside the clip, or else from its own timestamps. Training refines the
    pictures and the poses; the laws can be read after one step.

    The run in ``out`` also gets ``laws.csv`` and ``report.html``. Its places are named ``x`` and
    ``y``, in the video's own pixels from the top left corner.

    :param read_options: ``start`` and ``end`` trim the clip, and ``fps`` sets its rate.
    """
    settings = {"training.minutes": minutes, "training.steps": steps, "training.seed": seed}
    folder = RunFolder(out or default_folder(video, resume))
    options = read_options or ReadOptions()
    _check_room(folder, [video, options.csv])
    size: SizeRule = partial(fitting_size, largest=_LARGEST_SIDE)
    if resume and folder.has_checkpoint():
        domain = read_description(folder)[1]
        options, size = domain.options_for(video, options, resuming=True), domain.shape[:2]
    elif options.seconds is None and not options.csv:
        options = replace(options, seconds="auto")
    clip = load_data(video, options=options, size=size)
    _check_clip(clip, video)
    request = Request.of({"model": {"image_size": clip.shape[2:4]}}, settings, preset="clip")
    model = launch(request, video, folder.path, None, options, device, resume, progress_bar, clip)
    _name_places(model, *clip.native_sizes[0])
    laws = read_laws(model, clip, seed=seed)
    save_laws(laws, model.path / _TABLE)
    report = write_clip_report(model, clip, laws, model.path / _PAGE, Path(video).name)
    return Discovery(model, laws, report)


def _check_room(folder: RunFolder, reads: list[object]) -> None:
    """The table and the page may replace only those of the run that is being resumed."""
    for name, mark in _MARKS.items():
        if not os.path.lexists(file := folder.path / name):
            continue
        check_output(file, reads=reads)
        if not (folder.description_file.exists() and file.exists() and mark in file.read_bytes()):
            raise InputError(
                f"--out would overwrite {file}, which is not this run's. Move it, or choose "
                "another folder."
            )


def _check_clip(clip: Sequences, video: PathLike) -> None:
    if len(clip) > 1:
        raise InputError(f"{video} holds {len(clip)} sequences. For several, use train, then laws.")
    if (count := clip.observed.sum()) < _LEAST_FRAMES:
        raise InputError(
            f"{video} gives {count} frame(s), and a law needs at least {_LEAST_FRAMES}. Use a "
            "longer clip, or widen --start and --end."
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
    notes.model_copy(update={"names": sorted(names, key=lambda n: n.concept)}).write(model.path)
