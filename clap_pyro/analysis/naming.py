"""Naming concepts, and scaling them to the user's unit, from a few labelled frames."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from clap_pyro.analysis.concepts import (
    angle_concepts,
    clap_of,
    concept_kinds,
    concept_names,
    in_own_unit,
    notes_of,
)
from clap_pyro.analysis.correlation import own_concepts
from clap_pyro.analysis.labels import Label, read_labels
from clap_pyro.concepts import Scale
from clap_pyro.errors import ClapWarning, InputError
from clap_pyro.files import PathLike, new_files, write_atomically
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import ConceptName
from clap_pyro.runtime.trained import BUNDLED, Data, TrainedModel

_TRACKS_FROM = 0.85
_TURNS = [turn / symmetry for symmetry in range(1, 9) for turn in (360, 2 * np.pi)]


@torch.no_grad()
def name_concepts(
    model: TrainedModel, data: Data, labels: PathLike, out: PathLike | None = None
) -> TrainedModel:
    """Give each label's name to a concept that tracks it, and return the model that has them.

    A concept tracks a label if it explains 85% of its variance, or of its words, on frames that
    the fit left out. A label that none tracks is skipped with a warning.

    :param labels: a CSV with the columns ``sequence`` and ``frame``, counted from 0, and then one
        for each name, such as ``height (cm)``.
    :param out: a new folder, for a named copy of the run. A bundled model needs one.
    """
    network, feed = clap_of(model), model.feed(data)
    _check_destination(model, out)
    at, columns = read_labels(Path(labels), feed.data)
    labelled = np.zeros_like(feed.data.observed)
    labelled[at] = True
    codes = feed.evidence(network, labelled).where_present().double().cpu().numpy()[at]
    unused = np.array([concept.kind == "unused" for concept in concept_kinds(model, feed.data)])
    names = _match(codes, columns, angle_concepts(model), unused)
    notes, taken = notes_of(model), {name.name for name in names} | {name.concept for name in names}
    names += [old for old in notes.names if not {old.name, old.concept} & taken]
    notes = notes.model_copy(update={"names": sorted(names, key=lambda n: n.concept)})
    if out is None:
        notes.write(model.path)
        return model
    with new_files(copy := Path(out)):
        for file in filter(Path.is_file, RunFolder(model.path).files):
            write_atomically(copy / file.name, file.read_bytes())
        notes.write(copy)
    return replace(model, path=copy)


def named_values(
    model: TrainedModel, concepts: np.ndarray, data: Data | None = None
) -> dict[str, np.ndarray]:
    """From ``model.encode``'s result, each scaled concept in its own unit, by name.

    :param data: what was encoded. With it, a discovered place is in each sequence's own pixels,
        and without it in those of the clip that it was discovered in.
    """
    sequences = None if data is None else model.prepare(data)
    return {
        name.name: in_own_unit(model, name, concepts[..., a, :], sequences)
        for a, name in concept_names(model).items()
        if name.scale
    }


def _match(
    codes: np.ndarray, labels: list[Label], angles: tuple[int, ...], unused: np.ndarray
) -> list[ConceptName]:
    fits = [
        [_fit(a, *_paired(z, label), a in angles) for a, z in enumerate(codes.swapaxes(0, 1))]
        for label in labels
    ]
    scores = np.array([[fit.score for fit in row] for row in fits])
    # A cubic also finds a thrown ball's height in its x, so the straight fit decides among them.
    merits = scores + [
        [_straight_score(fit, codes, label) for fit in row]
        for row, label in zip(fits, labels, strict=True)
    ]
    # An unused concept may be a faint copy of a live one, which is the one to name.
    own = own_concepts(np.where(scores >= _TRACKS_FROM, merits / (1 + 2 * unused), 0))
    names = {k: fits[k][a] for k, a in own.items() if scores[k, a] >= _TRACKS_FROM}
    missed = "; ".join(
        f"{label.name} (the best is concept {scores[k].argmax()}, at {scores[k].max():.2f})"
        for k, label in enumerate(labels)
        if k not in names
    )
    message = (
        f"No concept of its own tracks {missed}, where {_TRACKS_FROM} is needed. Check that the "
        "labels count frames from 0. If they do, the model has not separated that quantity."
    )
    if not names:
        raise InputError(message)
    if missed:
        warnings.warn(message, ClapWarning, stacklevel=4)
    return list(names.values())


def _paired(z: np.ndarray, label: Label) -> tuple[np.ndarray, Label]:
    """The labelled frames in which the concept is present."""
    present = np.isfinite(z[label.filled]).all(1)
    return z[label.filled][present], replace(label, values=label.values[present])


def _fit(concept: int, z: np.ndarray, label: Label, is_angle: bool) -> ConceptName:
    named = ConceptName(concept=concept, name=label.name, unit=label.unit, score=0)
    if len(np.unique(label.values)) < 2:
        return named
    if label.values.dtype.kind == "U":
        return named.model_copy(update={"score": _word_score(z, label.values)})
    fits = _angle_fits(z[:, 0], label.values) if is_angle else _curve_fits(z, label.values)
    scale, error, spread = min(fits, key=lambda fit: fit[1] / fit[2])
    score = max(1 - (error / spread) ** 2, 0.0)
    return named.model_copy(update={"score": score, "scale": scale, "error": error})


def _straight_score(name: ConceptName, codes: np.ndarray, label: Label) -> float:
    if name.scale is None or len(name.scale.coefficients) == 2:
        return name.score
    z, label = _paired(codes[:, name.concept], label)
    _, error, spread = _curve_fits(z, label.values)[0]
    return max(1 - (error / spread) ** 2, 0.0)


Fit = tuple[Scale, float, float]  # with its error on labels left out, and the labels' own spread


def _curve_fits(z: np.ndarray, values: np.ndarray) -> list[Fit]:
    """A straight scale, and a cubic one if that halves its error."""
    centred = z - z.mean(0)
    weights, error = _regress(np.c_[centred, np.ones(len(z))], values)
    weights = weights[:-1] / (np.linalg.norm(weights[:-1]) or 1)
    total = z @ weights
    fits = []
    for degree in (1, 3):
        powers = np.polynomial.polynomial.polyvander(total, degree)
        coefficients, own_error = _regress(powers, values)
        if degree == 1 or (own_error < error / 2 and len(values) >= 10 * z.shape[1]):
            scale = Scale(
                weights=weights.tolist(),
                coefficients=coefficients.tolist(),
                span=(total.min(), total.max()),
            )
            fits.append((scale, error if degree == 1 else own_error, float(values.std())))
    return fits


def _regress(columns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Least squares, and the root mean square of its leave-one-out errors."""
    inverse = np.linalg.pinv(columns)
    freedom = np.maximum(1 - np.einsum("ij,ji->i", columns, inverse), 1e-9)
    errors = (values - columns @ inverse @ values) / freedom
    is_determined = freedom.min() > 1e-6
    return inverse @ values, float(np.sqrt(np.mean(errors**2)) if is_determined else values.std())


def _angle_fits(half_turns: np.ndarray, values: np.ndarray) -> list[Fit]:
    """An angle in degrees or radians, either way round, of a shape with any small symmetry."""
    fits = []
    for period in _TURNS:
        low = min(values.min(), (values.min() + values.max() - period) / 2)
        spread = _about_mean(values, period)[1] or 1e-9
        for slope in (period / 2, -period / 2):
            offset, error = _about_mean(values - slope * half_turns, period)
            scale = Scale(weights=[1], coefficients=[offset, slope], wrap=(low, period))
            fits.append((scale, error * len(values) / (len(values) - 1), spread))
    return fits


def _about_mean(values: np.ndarray, period: float) -> tuple[float, float]:
    """The circular mean, and the root mean square distance from it."""
    points = np.exp(2j * np.pi * values / period)
    mean, unit = np.angle(points.sum()), period / (2 * np.pi)
    distances = np.angle(points * np.exp(-1j * mean))
    return float(mean * unit), float(np.sqrt(np.mean(distances**2)) * unit)


def _word_score(z: np.ndarray, words: np.ndarray) -> float:
    """How often the nearest other frame has the same word, from 0 by chance to 1."""
    distances = np.linalg.norm(z[:, None] - z, axis=-1) + np.diag(np.full(len(z), np.inf))
    same = (words[:, None] == words) & ~np.eye(len(z), dtype=bool)
    repeated, chance = same.any(1), same.sum() / (len(z) * (len(z) - 1))
    if repeated.mean() < 0.5:
        return 0.0
    accuracy = (words[distances.argmin(1)] == words)[repeated].mean()
    return max(float((accuracy - chance) / (1 - chance)), 0.0)


def _check_destination(model: TrainedModel, out: PathLike | None) -> None:
    if out is None and model.path.resolve().is_relative_to(BUNDLED.resolve()):
        raise InputError("A bundled model is never changed. Give --out RUN for a named copy.")
    if out is not None and Path(out).exists() and (Path(out).is_file() or any(Path(out).iterdir())):
        raise InputError(f"--out {out} exists already. Name a new folder.")
