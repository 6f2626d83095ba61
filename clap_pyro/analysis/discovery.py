"""From one clip to its laws: train on it, read the posterior, and write a page."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import torch

from clap_pyro.analysis.clip_report import write_clip_report
from clap_pyro.analysis.law_table import LawTable, read_laws, save_laws
from clap_pyro.data import ReadOptions, load_data
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike
from clap_pyro.model import Clap
from clap_pyro.runtime.notes import ConceptName, Notes, Scale
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.training import train
from clap_pyro.training.presets import fitting_size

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
    """Train on one clip, in seconds of its own timestamps, and read its laws.

    The run in ``out`` also gets ``laws.csv`` and ``report.html``. Its places are named ``x`` and
    ``y``, in the video's own pixels from the top left corner.

    :param read_options: ``start`` and ``end`` trim the clip.
    """
    options, sizes = read_options or ReadOptions(), []
    if options.seconds is None and not options.csv:
        options = replace(options, seconds=True)

    def reduced(native: tuple[int, int]) -> tuple[int, int]:
        sizes.append(native)
        return fitting_size(native, _LARGEST_SIDE)

    clip = load_data(video, options=options, size=reduced)
    if len(clip) > 1:
        raise InputError(f"{video} holds {len(clip)} sequences. For several, use train, then laws.")
    if (count := clip.observed.sum()) < _LEAST_FRAMES:
        raise InputError(
            f"{video} gives {count} frame(s), and a law needs at least {_LEAST_FRAMES}. Use a "
            "longer clip, or widen --start and --end."
        )
    model = train(
        video,
        out,
        preset="clip",
        config={"model": {"image_size": clip.shape[2:4]}},
        minutes=minutes,
        steps=steps,
        seed=seed,
        read_options=options,
        device=device,
        resume=resume,
        progress_bar=progress_bar,
    )
    _name_places(model, *sizes[0])
    laws = read_laws(model, clip, seed=seed)
    save_laws(laws, model.path / "laws.csv")
    report = write_clip_report(model, clip, laws, model.path / "report.html", Path(video).name)
    return Discovery(model, laws, report)


def _name_places(model: TrainedModel, height: int, width: int) -> None:
    network = cast(Clap, model.network)
    places, names = network.autoencoder.places, []
    for number, place in enumerate(places, 1):
        for concept, axis, side in zip(place, "xy", (width, height), strict=True):
            name = axis if len(places) == 1 else f"{axis}{number}"
            scale = Scale(weights=[1], coefficients=[side / 2, side / 2])
            names.append(ConceptName(concept=concept, name=name, unit="px", score=1, scale=scale))
    Notes.read(model.path, network.concepts).model_copy(update={"names": names}).write(model.path)
