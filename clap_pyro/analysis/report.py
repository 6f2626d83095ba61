"""One self-contained HTML page about a trained model."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.analysis import pictures
from clap_pyro.analysis.editing import edit, traverse
from clap_pyro.analysis.evaluation import default_data, evaluate
from clap_pyro.analysis.factors import concept_usage
from clap_pyro.analysis.law_plots import law_chart, loss_chart
from clap_pyro.analysis.pictures import Strip
from clap_pyro.data import Sequences
from clap_pyro.files import PathLike, check_output, write_atomically
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.kinds import UNUSED_BELOW
from clap_pyro.runtime.trained import Data, TrainedModel

_SCORED_FRAMES = 2400
_DRAWS = 3
_MOST_SWAPS = 4


def write_report(
    model: TrainedModel, out: PathLike, data: Data | None = None, *, seed: int = 0
) -> Path:
    """Write the page for ``data``; by default, the test split of the model's built-in set."""
    from jinja2 import Environment, PackageLoader

    out = check_output(out, (".html", ".htm"))
    sequences = default_data(model, data, count=_SCORED_FRAMES // 9)
    sequences = sequences[: max(_SCORED_FRAMES // sequences.shape[1], 2)]
    # Sequences with the most frames make the best examples.
    examples = sequences[np.argsort(-sequences.observed.sum(1), kind="stable")[:2]]
    hidden = _frames_to_hide(examples)
    can_score = sequences.observed.sum(1).max() > 1
    scores = evaluate(model, sequences, repeats=3, laws=False, seed=seed) if can_score else {}
    page = {
        "name": model.path.resolve().name,
        "model": model.config.model,
        "steps": max((row["step"] for row in model.history()), default=None),
        "scores": scores,
        "losses": _embedded(loss_chart(model.history())),
        "predictions": _embedded(_predictions(model, examples, hidden, seed)),
        "configuration": model.config.model_dump_json(indent=2),
    }
    if isinstance(model.network, HasLaws):
        page |= _concepts(model, sequences, examples, hidden, scores)
    templates = Environment(
        loader=PackageLoader("clap_pyro.analysis", "templates"), autoescape=True
    )
    write_atomically(out, templates.get_template("report.html").render(page))
    return out


def _frames_to_hide(examples: Sequences) -> list[int]:
    """A run of frames in the middle, where uncertainty shows."""
    seen = np.flatnonzero(examples.observed.all(0))
    count = min(len(seen) // 3, 6)
    start = (len(seen) - count) // 2
    return seen[start : start + count].tolist()


def _predictions(model: TrainedModel, examples: Sequences, hidden: list[int], seed: int) -> bytes:
    draws = model.predict(examples, hidden, samples=_DRAWS, seed=seed)
    rows = {"mean": model.predict(examples, hidden)}
    rows |= {f"draw {number}": draw for number, draw in enumerate(draws, 1)}
    context = examples.hide(hidden).observed
    return pictures.sheet(
        pictures.prediction_blocks(examples.to_array(), examples.observed, context, rows)
    )


def _concepts(
    model: TrainedModel,
    sequences: Sequences,
    examples: Sequences,
    hidden: list[int],
    scores: dict[str, Any],
) -> dict[str, Any]:
    usage = scores.get("concept_usage") or concept_usage(model, sequences)
    factors = scores.get("factors", {})
    concepts = [
        {
            "law": law,
            "usage": share,
            "unused": share < UNUSED_BELOW,
            "factors": {name: f for name, f in factors.items() if f["concept"] == number},
        }
        for number, (law, share) in enumerate(
            zip(model.config.model.concept_laws, usage, strict=True)
        )
    ]
    titles = [f"concept {number}" for number in range(len(concepts))]
    traversals = [
        [
            Strip(title if len(rows) == 1 else f"{title}.{dim}", row)
            for dim, row in enumerate(rows[:4])
        ]
        for number, title in enumerate(titles)
        for rows in [traverse(model, sequences, number)]
    ]
    spans = np.nanquantile(model.encode(sequences), [0, 1], axis=(0, 1, 3)).T
    return {
        "concepts": concepts,
        "traversals": _embedded(pictures.sheet(traversals)),
        "laws": _embedded(law_chart(model, examples[0], hidden, titles, spans)),
        "swap": _embedded(_swaps(model, sequences, usage), "gif"),
    }


def _swaps(model: TrainedModel, sequences: Sequences, usage: list[float]) -> bytes:
    """The first sequence takes each well-used law in turn from a sequence that is unlike it."""
    first = sequences[0]
    means = np.nanmean(model.encode(sequences[:50]), 1)
    gaps = np.linalg.norm(means - means[0], axis=-1) / (means.std(0).mean(-1) + 1e-9)
    donor = sequences[int(gaps.min(1).argmax())]
    concepts = sorted(np.argsort(usage)[::-1][:_MOST_SWAPS].tolist())
    strips = [
        Strip("sequence", first.to_array()[0], shown=first.observed[0]),
        Strip("donor", donor.to_array()[0], shown=donor.observed[0]),
        *(Strip(f"concept {a}", edit(model, first, [(donor, [a])])[0], True) for a in concepts),
    ]
    return pictures.side_by_side(strips)


def _embedded(picture: bytes | None, kind: str = "png") -> str | None:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}" if picture else None
