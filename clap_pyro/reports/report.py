"""One self-contained HTML page about a trained model."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import Sequences
from clap_pyro.files import PathLike, check_output
from clap_pyro.reports import pictures, report_concepts
from clap_pyro.reports.force_chart import force_chart
from clap_pyro.reports.law_plots import loss_chart
from clap_pyro.reports.pages import write_page
from clap_pyro.runtime.domain import beyond_the_range, fingerprint
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scoring.diagnostics import MOST_SEQUENCES, Subset
from clap_pyro.scoring.evaluation import default_data, evaluate
from clap_pyro.scoring.verdict import verdict_of

logger = logging.getLogger(__name__)

_DRAWS = 2
_SCORED_SEQUENCES = 16
_EXAMPLE_FRAMES = 96


def write_report(
    model: TrainedModel, out: PathLike, data: Data | None = None, *, seed: int = 0
) -> Path:
    """Write the page for ``data``; by default, the test split of the model's built-in set."""
    out = check_output(out, (".html", ".htm"), [data])
    sequences = default_data(model, data, MOST_SEQUENCES)
    with beyond_the_range():
        # The page shows how well the model does at the data's own inputs, wherever they lie.
        page = _contents(model, sequences, seed)
    write_page("report.html", page, out)
    logger.info("%s", page["verdict"].headline)
    return out


def _contents(model: TrainedModel, sequences: Sequences, seed: int) -> dict[str, Any]:
    subset, history = Subset(model, sequences, seed), model.history()
    verdict, counts = verdict_of(subset), subset.data.observed.sum(1)
    # Sequences with the most frames make the best examples.
    fullest = subset.data[np.argsort(-counts, kind="stable")]
    examples = [_excerpt(model, fullest[row]) for row in range(min(len(fullest), 2))]
    page = {
        "name": model.path.resolve().name,
        "model": model.config.model,
        "steps": max((row["step"] for row in history), default=None),
        "verdict": verdict,
        "judged": len(subset.data),
        "trained_on": fingerprint(sequences) == model.domain.fingerprint,
        "predictions": [_predictions(model, example, seed) for example in examples],
        "force": force_chart(model),
        "losses": loss_chart(history),
        "configuration": model.config.model_dump_json(indent=2),
    }
    if counts.max() > 1:
        page["scores"] = evaluate(
            model, fullest[:_SCORED_SEQUENCES], repeats=2, concepts=False, laws=False, seed=seed
        )
    if verdict.kinds:
        example = examples[0]
        page |= report_concepts.contents(subset, verdict.kinds, example, _frames_to_hide(example))
    return page


def _excerpt(model: TrainedModel, sequence: Sequences) -> Sequences:
    """As much of one sequence as a picture can show, with its inputs."""
    seen = np.flatnonzero(sequence.observed[0])
    start = (
        seen[max(len(seen) - _EXAMPLE_FRAMES, 0) // 2]
        if sequence.lengths[0] > _EXAMPLE_FRAMES
        else 0
    )
    frames = np.arange(start, min(start + _EXAMPLE_FRAMES, sequence.lengths[0]))
    inputs = model.domain.inputs_for(sequence)[:, frames]
    images, unit = sequence.frames(0, frames)[None], model.domain.unit_for(sequence)
    excerpt = Sequences(images, inputs, sequence.observed[:, frames], input_unit=unit)
    excerpt.native_sizes = sequence.native_sizes
    return excerpt


def _frames_to_hide(example: Sequences) -> list[int]:
    """A run of frames in the middle, where uncertainty shows. On a grid, a run would be a row."""
    seen = np.flatnonzero(example.observed[0])
    if example.inputs is not None and example.inputs.shape[-1] > 1:
        return seen[1::4].tolist()
    count = min(len(seen) // 3, max(len(seen) // 6, 4))
    start = (len(seen) - count) // 2
    return seen[start : start + count].tolist()


def _predictions(model: TrainedModel, example: Sequences, seed: int) -> bytes:
    hidden = _frames_to_hide(example)
    draws = model.predict(example, hidden, samples=_DRAWS, seed=seed)
    rows = {"mean": model.predict(example, hidden)}
    rows |= {f"draw {number}": draw for number, draw in enumerate(draws, 1)}
    context = example.hide(hidden).observed
    blocks = pictures.prediction_blocks(example.to_array(), example.observed, context, rows)
    return pictures.sheet(blocks, pictures.input_titles(model.domain.inputs_for(example)[0], 4))
