"""Predictions, edits and encodings, written as the file that a name asks for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.analysis.concepts import (
    Selection,
    concept_list,
    concept_names,
    concept_table,
    find_concepts,
    still_concepts,
)
from clap_pyro.analysis.editing import edit
from clap_pyro.analysis.sampling import sample
from clap_pyro.analysis.surprises import surprise
from clap_pyro.data import Sequences
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, atomic_path, check_output
from clap_pyro.reports.pictures import (
    MOST_SEQUENCES,
    Strip,
    input_titles,
    prediction_blocks,
    save_picture,
)
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.tracks import write_tracks

FORMAT_VERSION = 1
FRAME_FILES = (".npz", ".png", ".gif")
_MOST_DRAWS_SHOWN = 100


def save_prediction(
    model: TrainedModel,
    data: Data,
    out: PathLike,
    hide: Iterable[int] = (),
    *,
    samples: int | None = None,
    seed: int = 0,
    at: ArrayLike | None = None,
) -> None:
    """Write ``model.predict`` as ``.npz``, or its first sequences as a ``.png`` or ``.gif``."""
    out, hide = check_output(out, FRAME_FILES, [data]), list(hide)
    sequences = model.prepare(data)
    at = None if at is None else model.domain.shaped(at)
    if _is_archive(out):
        images = model.predict(sequences, hide, samples=samples, seed=seed, at=at)
        if at is None:
            _save_frames(out, sequences, images, predicted=~sequences.hide(hide).observed)
        else:
            unit = np.array(model.domain.unit_for(sequences))
            save_arrays(out, images=images, inputs=at[0] if len(at) == 1 else at, input_unit=unit)
        return
    if (samples or 0) > _MOST_DRAWS_SHOWN:
        raise InputError(
            f"A picture shows at most {_MOST_DRAWS_SHOWN} draws. Lower --samples, or write .npz."
        )
    shown, at = sequences[:MOST_SEQUENCES], None if at is None else at[:MOST_SEQUENCES]
    images = model.predict(shown, hide, samples=samples, seed=seed, at=at)
    rows = {f"draw {k}": d for k, d in enumerate(images, 1)} if samples else {"prediction": images}
    if at is None:
        context = shown.hide(hide).observed
        save_picture(out, prediction_blocks(shown.to_array(), shown.observed, context, rows))
        return
    blocks = [[Strip(name, row[s], True) for name, row in rows.items()] for s in range(len(shown))]
    save_picture(out, blocks, input_titles(at[0]) if len(at) == 1 else None)


def save_sample(model: TrainedModel, count: int, out: PathLike, *, seed: int = 0) -> None:
    """Write :func:`sample` as ``.npz``, or its first sequences as a ``.png`` or ``.gif``."""
    out = check_output(out, FRAME_FILES)
    drawn = sample(model, count if _is_archive(out) else min(count, MOST_SEQUENCES), seed=seed)
    if _is_archive(out):
        _save_frames(out, drawn, drawn.to_array())
        return
    strips = [Strip(f"draw {k}", frames, True) for k, frames in enumerate(drawn.to_array(), 1)]
    save_picture(out, [strips], input_titles(model.domain.inputs_for(drawn)[0]))


def save_edit(
    model: TrainedModel, data: Data, donors: Sequence[tuple[Data, Selection]], out: PathLike
) -> None:
    """Write :func:`edit` as ``.npz``, or its first sequences as a ``.png`` or ``.gif``."""
    out = check_output(out, FRAME_FILES, [data, *(donor for donor, _ in donors)])
    sequences = model.prepare(data)
    gifts = [
        (model.prepare(donor), find_concepts(model, concepts, sequences))
        for donor, concepts in donors
    ]
    if _is_archive(out):
        _save_frames(out, sequences, edit(model, sequences, gifts))
        return

    def strip(label: str, source: Sequences, row: int) -> Strip:
        one = source[row if len(source) > 1 else 0]
        return Strip(label, one.to_array()[0], shown=one.observed[0])

    blocks = [
        [
            strip("sequence", sequences, row),
            *(strip(f"donor of {concept_list(model, taken)}", d, row) for d, taken in gifts),
            Strip("edit", frames[: sequences.lengths[row]], drawn=True),
        ]
        for row, frames in enumerate(edit(model, sequences[:MOST_SEQUENCES], gifts))
    ]
    save_picture(out, blocks)


def save_encoding(model: TrainedModel, data: Data, out: PathLike) -> None:
    """Write the frames' concepts: as a table of tracks in a ``.csv``, or as arrays in an ``.npz``.

    The arrays are ``model.encode`` as ``concepts``, their ``deviations``, ``observed``, ``present``
    and ``still``. The name and unit that each concept was given, or "", are in ``names`` and
    ``units``. ``values``, (S, N, A), has it in that unit, or NaN.
    """
    out, sequences = check_output(out, (".npz", ".csv"), [data]), model.prepare(data)
    if not _is_archive(out):
        return write_tracks(concept_table(model, sequences), out)
    arrays = {"concepts": model.encode(sequences), "observed": sequences.observed}
    if isinstance(model.network, HasLaws):
        table, names = concept_table(model, sequences), concept_names(model)
        known, values = (
            list(map(names.get, range(len(table.concepts)))),
            table.values[..., 0].copy(),
        )
        for a, name in enumerate(known):
            values[..., a] = table.in_unit(a).values[..., 0, 0] if name and name.scale else np.nan
        arrays |= {
            "deviations": table.deviations.astype(np.float32),
            "present": table.present,
            "still": still_concepts(model, sequences),
            "names": np.array([name.name if name else "" for name in known]),
            "units": np.array([name.unit if name else "" for name in known]),
            "values": values.astype(np.float32),
        }
    save_arrays(out, **arrays)


def save_surprise(model: TrainedModel, data: Data, out: PathLike, *, seed: int = 0) -> None:
    """Write :func:`surprise` as an ``.npz``."""
    out = check_output(out, (".npz",), [data])
    save_arrays(out, **surprise(model, data, seed=seed))


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _save_frames(path: Path, source: Sequences, images: np.ndarray, **arrays: np.ndarray) -> None:
    """With its inputs and lengths, so that the result is itself a sequence file."""
    if source.inputs is not None:
        arrays |= {"inputs": source.inputs, "input_unit": np.array(source.input_unit)}
    if (source.lengths < source.shape[1]).any():
        arrays["lengths"] = source.lengths
    save_arrays(path, images=images, **arrays)


def save_arrays(path: Path, **arrays: np.ndarray) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
