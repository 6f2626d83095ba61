"""Measurements of a model's draws and edits, taken from the pixels where possible."""

from typing import Any

import numpy as np
from scipy import ndimage

import clap_pyro
from clap_pyro import Sequences, TrainedModel


def colour_swap(model: TrainedModel, data: Sequences, concept: int) -> dict[str, float]:
    """How far a colour swap moves the ball, and how often it gives the donor's colour."""
    donor = data[np.roll(np.arange(len(data)), 1)]
    edited = clap_pyro.edit(model, data, [(donor, [concept])])
    shift = np.linalg.norm(_ball_centres(edited) - _ball_centres(data.to_array()), axis=-1)
    matches = (_lit_channels(edited) == _lit_channels(donor.to_array())).all(-1)
    return {
        "mean_shift_px": float(shift.mean()),
        "largest_shift_px": float(shift.max()),
        "donor_colour": float(matches.mean()),
    }


def _ball_centres(frames: np.ndarray) -> np.ndarray:
    brightness = frames.max(-1).astype("f4")
    mass = np.where(brightness > 0.1 * brightness.max((-2, -1), keepdims=True), brightness, 0)
    places = np.arange(frames.shape[-2])
    moments = np.stack([mass.sum(-2) @ places, mass.sum(-1) @ places], -1)
    return moments / np.maximum(mass.sum((-2, -1))[..., None], 1)


def _lit_channels(frames: np.ndarray) -> np.ndarray:
    totals = frames.sum((-3, -2), dtype="f4")
    return totals > totals.max(-1, keepdims=True) / 2


def hidden_row(model: TrainedModel, data: Sequences, draws: int = 20) -> dict[str, float]:
    """Hide each row of triangle matrices in turn, and read size and grey off the draws."""
    spreads, lawful = [], []
    for row in range(3):
        part, cells = data[row::3], [3 * row, 3 * row + 1, 3 * row + 2]
        drawn = _grey_and_size(model.predict(part, cells, samples=draws)[:, :, cells])
        other_row = part.factors.reshape(-1, 3, 3, 3)[:, row - 1, :, :2]
        step = other_row[:, 1:2] - other_row[:, :1]
        spreads.append(drawn[:, :, 1].std(0))
        lawful.append((np.abs(np.diff(drawn, axis=2) - step) <= 0.1).all((2, 3)).ravel())
    grey, size = np.concatenate(spreads).mean(0).tolist()
    return {"grey_sd": grey, "size_sd": size, "lawful": float(np.concatenate(lawful).mean())}


def _grey_and_size(frames: np.ndarray) -> np.ndarray:
    """Grey from the middle pixels; size from the filled outline's area."""
    panels = frames.reshape(-1, 64, 64) / 255
    areas = np.array([ndimage.binary_fill_holes(panel < 0.75).sum() for panel in panels])
    # The outline adds about 2 px to the circumradius.
    size = (np.sqrt(areas / (0.75 * np.sqrt(3))) - 2) / 32
    grey = panels[:, 30:34, 30:34].mean((1, 2))
    return np.stack([grey, size], -1).reshape(*frames.shape[:-3], 2)


def intervals(model: TrainedModel, data: Sequences) -> list[dict[str, Any]]:
    """For each concept: how often its 90% interval holds a hidden frame's encoder mean, and the
    interval's width at the middle frame, with that frame alone hidden and with its neighbours."""
    codes, rng = model.encode(data), np.random.default_rng(0)
    length = data.shape[1]

    def interval(observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        laws = clap_pyro.parse_laws(model, Sequences(data.images, data.inputs, observed))
        return clap_pyro.law_curves(model, laws, data.inputs).interval(0.9)

    def middle_width(reach: int) -> np.ndarray:
        far = np.abs(np.arange(length) - length // 2) > reach
        low, high = interval(np.tile(far, (len(data), 1)))
        return (high - low)[:, length // 2].mean((0, 2))

    hidden = rng.random(data.shape[:2]).argsort(1) < 2
    low, high = interval(~hidden)
    covered = ((low <= codes) & (codes <= high))[hidden].mean((0, 2))
    changes = codes.var(1).mean((0, 2)) > 0.01 * codes.var((0, 1)).mean(1)
    table = np.stack([covered, middle_width(0), middle_width(1)], 1).tolist()
    return [
        {"changes": bool(flag), **dict(zip(("coverage", "width", "width_alone"), row, strict=True))}
        for flag, row in zip(changes, table, strict=True)
    ]
