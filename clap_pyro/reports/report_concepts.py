"""The report's tables and pictures of concepts, which stay short however many there are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import (
    clap_of,
    concept_list,
    concept_names,
    concept_titles,
    guessed_concepts,
)
from clap_pyro.analysis.editing import parse_laws, redraw, swap_laws, traversal
from clap_pyro.data import Sequences
from clap_pyro.reports import pictures
from clap_pyro.reports.law_plots import law_chart
from clap_pyro.reports.pictures import Strip
from clap_pyro.runtime.kinds import ConceptKind
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.scoring.diagnostics import Subset
from clap_pyro.scoring.factors import factor_matches, match_score, with_edit_errors
from clap_pyro.vision.frames import to_uint8

_TRACKS_FROM = 0.9
_MOST_SHOWN, _MOST_STILL, _MOST_SWAPS = 12, 3, 4
_RECONSTRUCTIONS, _EDITED_SEQUENCES, _SWAPPED_FRAMES = 12, 8, 32


@torch.no_grad()
def contents(
    subset: Subset, kinds: Sequence[ConceptKind], example: Sequences, hidden: list[int]
) -> dict[str, Any]:
    model, titles = subset.model, concept_titles(subset.model)
    codes, shown = subset.codes[np.nonzero(subset.data.observed)], _shown(model, kinds)
    traversals = [
        [
            Strip(titles[a] if len(rows) == 1 else f"{titles[a]}.{dim}", row)
            for dim, row in enumerate(rows[:4])
        ]
        for a in shown
        for rows in [traversal(clap_of(model), codes, a)]
    ]
    factors = _factors(subset, titles)
    return {
        "reconstructions": _reconstructions(subset),
        "concepts": _rows(model, kinds, shown),
        "factors": factors,
        "has_edits": any("hidden_edit" in row for row in factors),
        "tracks_from": _TRACKS_FROM,
        "traversals": pictures.sheet(traversals, ["least", *[""] * 7, "most"]),
        "laws": law_chart(model, example, hidden, shown, codes.cpu().numpy()),
        "swap": _swaps(subset, kinds, shown, example) if len(subset.data) > 1 else None,
    }


def _shown(model: TrainedModel, kinds: Sequence[ConceptKind]) -> list[int]:
    """The named and the moving concepts, and the strongest few still ones."""
    strongest = sorted(range(len(kinds)), key=lambda a: -kinds[a].overall)
    moving, still = ([a for a in strongest if kinds[a].kind == k] for k in ("moving", "still"))
    wanted = dict.fromkeys([*concept_names(model), *moving, *still[:_MOST_STILL]])
    shown = list(wanted)[:_MOST_SHOWN] or strongest[:1]
    return sorted(shown, key=lambda a: (kinds[a].kind != "moving", a))


def _rows(model: TrainedModel, kinds: Sequence[ConceptKind], shown: list[int]) -> list[dict]:
    laws = list(model.config.model.concept_laws)
    for unserved in clap_of(model).law_groups()[len(set(laws)) :]:
        laws = ["auto" if a in unserved.concepts else law for a, law in enumerate(laws)]
    rest, titles = [a for a in range(len(kinds)) if a not in shown], concept_titles(model)
    groups = [[a for a in rest if kinds[a].kind == k] for k in ("moving", "still", "unused")]
    return [
        {
            "title": concept_list(model, group) if group[1:] else titles[group[0]],
            "kind": kinds[group[0]].kind,
            "law": ", ".join(dict.fromkeys(laws[a] for a in group)),
            "within": sum(kinds[a].within for a in group),
            "overall": sum(kinds[a].overall for a in group),
        }
        for group in [*([a] for a in shown), *filter(None, groups)]
    ]


def _factors(subset: Subset, titles: list[str]) -> list[dict[str, Any]]:
    matches = factor_matches(subset.model, subset.data, subset.codes.cpu().numpy())
    return [
        {
            **match,
            "name": name,
            "title": titles[match["concept"]],
            "measure": measure,
            "score": score,
        }
        for name, match in with_edit_errors(
            subset.model, subset.data[:_EDITED_SEQUENCES], matches
        ).items()
        for measure, score in [match_score(match)]
    ]


def _reconstructions(subset: Subset) -> bytes:
    count = len(subset.at[0])
    picks = np.linspace(0, count - 1, min(count, _RECONSTRUCTIONS)).round().astype(int)
    at = subset.at[0][picks], subset.at[1][picks]
    drawn = to_uint8(subset.redrawn(at))
    strips = [Strip("frame", subset.data.frames(*at)), Strip("redrawn", drawn, True)]
    return pictures.sheet([strips], pictures.input_titles(subset.feed.inputs[at], 4))


def most_unlike(gaps: np.ndarray, spreads: np.ndarray) -> int:
    """The row of (sequence, concept) gaps that is wide in every concept that varies at all."""
    return int(np.log(gaps / (spreads + 1e-3) + 0.01).sum(1).argmax())


def _swaps(
    subset: Subset, kinds: Sequence[ConceptKind], shown: list[int], example: Sequences
) -> bytes:
    """The example takes the look, then each main motion, of a sequence that is unlike it."""
    model, means = subset.model, subset.codes.nanmean(1).cpu().numpy()
    gaps = np.linalg.norm(means - np.nanmean(guessed_concepts(model, example)[0], 0), axis=-1)
    donor = subset.data[most_unlike(gaps[:, shown], means.std(0).mean(-1)[shown])]
    still = [a for a, concept in enumerate(kinds) if concept.kind != "moving"]
    swaps = {"still": still} if any(concept.kind == "still" for concept in kinds) else {}
    titles = concept_titles(model)
    swaps |= {titles[a]: [a] for a in shown[:_MOST_SWAPS] if a not in still}
    # The donor's frames at the example's own inputs, or the nearest to them.
    theirs, ours = (model.domain.inputs_for(sequence)[0] for sequence in (donor, example))
    played = np.s_[:: -(-len(ours) // _SWAPPED_FRAMES)]
    ours, seen = ours[played], np.flatnonzero(donor.observed[0])
    nearest = seen[np.linalg.norm(ours[:, None] - theirs[seen], axis=-1).argmin(1)]
    strips = [
        Strip("sequence", example.to_array()[0, played], shown=example.observed[0, played]),
        Strip("donor", donor.frames(0, nearest)),
    ]
    laws, given = parse_laws(model, example), parse_laws(model, donor)
    for title, concepts in swaps.items():
        strips.append(Strip(title, redraw(model, swap_laws(laws, given, concepts), ours)[0], True))
    return pictures.side_by_side(strips)
