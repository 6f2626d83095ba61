"""From one clip to its run, its tracks and their laws."""

import colorsys
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.analysis.concepts import (
    camera_concepts,
    clap_of,
    concept_table,
    descriptions,
    notes_of,
    place_concepts,
)
from clap_pyro.analysis.law_table import Fits, fit_table
from clap_pyro.analysis.motion.path import FEWEST_VALUES
from clap_pyro.analysis.trust import least_change
from clap_pyro.concepts import Concepts, Scale
from clap_pyro.data import ReadOptions, Sequences, load_data
from clap_pyro.data.readers.options import AlsoFiner, SizeRule
from clap_pyro.data.readers.video import frames_expected
from clap_pyro.errors import ClapWarning, InputError, warn
from clap_pyro.files import PathLike
from clap_pyro.reports.clip_report import Finding
from clap_pyro.reports.frame_forecast import forecast_section
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.kinds import picture_changes
from clap_pyro.runtime.measures import clip_of
from clap_pyro.runtime.notes import ConceptName
from clap_pyro.runtime.trained import TrainedModel, read_description
from clap_pyro.training.corpus import fitting_size
from clap_pyro.training.launch import launch
from clap_pyro.training.request import Request
from clap_pyro.training.surveying import layout_settings, surveyed
from clap_pyro.vision.focus import Focus
from clap_pyro.vision.inventory import Survey
from clap_pyro.workflows.asked import Asked
from clap_pyro.workflows.results_folder import NO_LAW, was_scaled
from clap_pyro.workflows.signal_laws import with_signals

_HELD_FRAMES = 4000
"""A longer clip stays on disk, since fitting its laws needs the memory."""
_LARGEST_SIDE = 128
_HUES = {
    15: "red",
    42: "orange",
    70: "yellow",
    170: "green",
    260: "blue",
    300: "purple",
    340: "pink",
}
"""Each name is for the hues below this, in degrees."""


def read_clip(video: PathLike, folder: RunFolder, asked: Asked) -> Finding:
    with _without_details():
        return _read_clip(video, folder, asked)


@contextmanager
def _without_details() -> Iterator[None]:
    """The size at which a run draws, and what its survey found, have no bearing on the laws."""
    loggers = [
        logging.getLogger(f"clap_pyro.{name}") for name in ("data.sequences", "training.surveying")
    ]
    levels = [own.level for own in loggers]
    try:
        for own in loggers:
            own.setLevel(logging.WARNING)
        yield
    finally:
        for own, level in zip(loggers, levels, strict=True):
            own.setLevel(level)


def _read_clip(video: PathLike, folder: RunFolder, asked: Asked) -> Finding:
    clip, options = _decoded(video, folder, asked)
    height, width = clip.native_sizes[0].tolist()
    frames = clip_of(clip, 0, None)
    times = np.arange(len(frames)) if frames.times is None else frames.times
    focus, is_new = asked.focus(height, width, times), not any(map(Path.exists, folder.files))
    if not is_new:
        focus = _saved_focus(folder, focus, asked)
        if not asked.ruler and was_scaled(folder.path):
            raise InputError(f"--resume: {folder.path} was read with a --scale. Give it again.")
    survey = surveyed(clip, focus)
    _check_followed(survey, asked)
    empty: dict[str, Any] = {"laws": [], "events": []}
    finding = Finding(Path(video).name, Fits({"sequences": [empty]}, {}), clip=clip)
    if survey.layout.moves or not is_new:
        model = _trained(video, clip, folder, options, survey if is_new else None, asked)
        finding = _with_a_run(finding, model, asked)
    finding = with_signals(finding, survey, asked)
    (sequence,) = finding.fits.laws["sequences"]
    sequence |= {
        "name": finding.name,
        "input_unit": clip.input_unit,
        "y_points": "up" if asked.ruler else "down",
    }
    sequence["things"] = _colours(finding.in_pixels, survey) if finding.in_pixels else []
    if survey.layout.moves:
        sequence["explained"] = 1 - survey.unexplained
    if not sequence["laws"]:
        sequence["note"] = f"The survey finds {survey}, {NO_LAW}"
    return finding


def _decoded(video: PathLike, folder: RunFolder, asked: Asked) -> tuple[Sequences, ReadOptions]:
    options = asked.options
    size: SizeRule = partial(fitting_size, largest=_LARGEST_SIDE)
    if asked.resume and folder.has_checkpoint():
        domain = read_description(folder)[1]
        options, size = domain.options_for(video, options, resuming=True), domain.shape[:2]
    elif options.seconds is None and not options.csv:
        options = replace(options, seconds="auto")
    count = frames_expected(Path(video), options)
    is_long = count and count > _HELD_FRAMES and options.stream is None
    reading = replace(options, stream=True) if is_long else options
    clip = load_data(video, options=reading, size=AlsoFiner(size, count) if count else size)
    if len(clip) > 1:
        raise InputError(f"{video} holds {len(clip)} sequences. For several, use train, then laws.")
    if (count := clip.observed.sum()) < FEWEST_VALUES:
        raise InputError(
            f"{video} gives {count} frame(s), and a law needs at least {FEWEST_VALUES}. Use a "
            "longer clip, or widen --start and --end."
        )
    return clip, options


def _check_followed(survey: Survey, asked: Asked) -> None:
    for k, point in enumerate(asked.follow):
        if k not in survey.followed:
            raise InputError(
                f"--follow {','.join(f'{v:g}' for v in point)}: no thing that moves was found "
                "there. Point at its middle, at a time when it moves, or narrow the --region."
            )
    if (count := len(survey.layout.things)) < (asked.things or len(asked.follow)):
        warn(f"Only {count} separate thing(s) were found, which is fewer than were asked for.")


def _saved_focus(folder: RunFolder, focus: Focus, asked: Asked) -> Focus:
    options = read_description(folder)[0].model.network_options
    saved = Focus.model_validate((options.get("scene", {}).get("layout") or {}).get("focus", {}))
    if asked.has_focus and focus != saved:
        raise InputError(
            f"--resume: {folder.path} was read with another --follow, --region or --things. Leave "
            "them out, or choose another --out."
        )
    return saved


def _trained(
    video: PathLike,
    clip: Sequences,
    folder: RunFolder,
    options: ReadOptions,
    survey: Survey | None,
    asked: Asked,
) -> TrainedModel:
    settings = {f"training.{key}": getattr(asked, key) for key in ("minutes", "steps", "seed")}
    config = {"image_size": clip.shape[2:4]} | (
        layout_settings(survey.layout, clip.shape[4]) if survey else {}
    )
    request = Request.of({"model": config}, settings, preset="clip")
    with warnings.catch_warnings():
        # No law rests on the frames that it draws.
        warnings.filterwarnings("ignore", "The model does not beat", ClapWarning)
        model = launch(
            request,
            video,
            folder.path,
            None,
            options,
            asked.device,
            asked.resume,
            asked.progress_bar,
            clip,
            asked.has_budget,
        )
    _name_places(model, *clip.native_sizes[0])
    return model


def _with_a_run(finding: Finding, model: TrainedModel, asked: Asked) -> Finding:
    clip = finding.clip
    assert clip is not None
    in_pixels = concept_table(model, clip)
    changes = picture_changes(clap_of(model), in_pixels, model.domain.shape, model.device)
    tracks = asked.ruler.applied(in_pixels, clip.native_sizes[0, 0]) if asked.ruler else in_pixels
    brief = [
        a
        for a, concept in enumerate(tracks.concepts)
        if concept.kind != "place" and changes[0, a].sum() < least_change(concept.kind)
    ]
    fits = fit_table(tracks, asked.seed, asked.law, changes, brief)
    forecast = forecast_section(model, clip) if asked.has_budget else {}
    return replace(
        finding, fits=fits, tracks=tracks, in_pixels=in_pixels, model=model, forecast=forecast
    )


def _colours(tracks: Concepts, survey: Survey) -> list[dict[str, Any]]:
    """A word for each thing's usual colour. One that is known only by its contrast has none."""
    things = []
    for number, thing in enumerate(survey.layout.things, 1):
        own = [
            np.nanmedian(tracks.values[0, :, a])
            for a, c in enumerate(tracks.concepts)
            if c.thing == number
            and c.stem.removeprefix("look_") in ("red", "green", "blue", "grey")
        ]
        is_known = len(own) in (1, 3) and thing.lighting != "contrast"
        things.append({"thing": number, "colour": _colour_name(own) if is_known else ""})
    return things


def _colour_name(channels: list[Any]) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*np.broadcast_to(channels, 3).clip(0, 1))
    if saturation < 0.35 or value < 0.2:
        return "dark" if value < 0.35 else "grey" if value < 0.7 else "pale"
    name = next((name for end, name in _HUES.items() if 360 * hue < end), "red")
    return "brown" if name == "orange" and value < 0.6 else name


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
