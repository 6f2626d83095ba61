"""The survey of a run's own data, and the settings that follow from it."""

import logging
from typing import Any

import numpy as np
import torch

from clap_pyro.data import Sequences
from clap_pyro.runtime import devices
from clap_pyro.runtime.measures import sample_clips
from clap_pyro.vision.focus import Focus
from clap_pyro.vision.inventory import Survey
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.survey import survey

logger = logging.getLogger(__name__)

_MANY_CLIPS, _WIDE = 16, 12
"""So many sequences are measured at the model's size, if their things' windows are this wide."""


def surveyed(data: Sequences, focus: Focus | None = None) -> Survey:
    """At the finest size that the data have, unless they are many and their things are large."""
    size, found = (data.shape[2], data.shape[3]), None
    finest = size if data.finer is None else (data.finer.shape[2], data.finer.shape[3])
    with devices.private_randomness(torch.device("cpu"), 0):
        if finest != size and len(data) >= _MANY_CLIPS:
            found = survey(sample_clips(data, size), size)
            widths = [thing.window[2] - thing.window[0] for thing in found.layout.things]
            found = found if np.median(widths or 0) > _WIDE else None
        found = found or survey(sample_clips(data, finest), size, focus)
    logger.info("The survey finds %s.", found)
    return found


def layout_settings(layout: Layout, channels: int) -> dict[str, Any]:
    """The section ``model`` of the settings, as far as a layout fixes it."""
    concepts = layout.concepts(channels)
    return {
        "concepts": len(concepts),
        "concept_size": 1,
        "still": [number for number, concept in enumerate(concepts) if concept.still],
        "network_options": {"scene": {"layout": layout.model_dump(mode="json")}},
    }
