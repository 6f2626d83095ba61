"""Whether a model has learnt anything that can be used, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from clap_pyro.analysis.concepts import concept_kinds, concept_list
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.kinds import ConceptKind
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scoring.diagnostics import MOST_SEQUENCES, Subset
from clap_pyro.scoring.evaluation import default_data

_LEARNT_BELOW = 0.9
_DRAWS_BELOW = 0.3
_SWAPS_BELOW = 0.2
_LEAST_SIGNAL = 0.03
_LONGER = "Train for longer: pass --resume with more --minutes."
_FAULTS = {
    "swap_redraw": "the frames are not redrawn closely enough, beside how much the looks differ",
    "swap_cycle": "a swapped frame does not encode back to the concepts that drew it",
    "swap_leak": "part of the look is held in the moving concepts",
    "swap_pose": "the motion changes with the look",
}


@dataclass(frozen=True)
class Finding:
    """A question, with ``good`` None where it has no yes or no."""

    question: str
    good: bool | None
    answer: str
    advice: str = ""


@dataclass(frozen=True)
class Verdict:
    """What :func:`judge` found. A flag is None where the model or the data cannot tell.

    :param scores: the errors a frame behind the words, and ``swap``, the estimated error of a swap
        of looks over that of no edit.
    """

    headline: str
    learnt: bool | None
    beats_blending: bool | None
    draws: bool | None
    swaps_work: bool | None
    findings: list[Finding]
    advice: list[str]
    kinds: list[ConceptKind]
    scores: dict[str, float]

    def __str__(self) -> str:
        answers = [f"{finding.question} {finding.answer}" for finding in self.findings]
        return "\n".join([self.headline, *answers, *self.advice])


def judge(model: TrainedModel, data: Data | None = None, *, seed: int = 0) -> Verdict:
    """Judge a model on up to 40 sequences, with no true factors. New data make the best test."""
    return verdict_of(Subset(model, default_data(model, data, MOST_SEQUENCES), seed))


@torch.no_grad()
def verdict_of(subset: Subset) -> Verdict:
    scores, kinds = {"noise": subset.noise, **subset.gap_errors()}, []
    learnt = _share(scores, "gap", "gap_mean_image") < _LEARNT_BELOW if "gap" in scores else None
    found = {"blend": _filling(scores, learnt, subset.can_blend)}
    if learnt and scores["gap_pixels"] < scores["gap"] < scores["gap_blend"]:
        found["pixels"] = _outdone(scores)
    if isinstance(subset.model.network, HasLaws):
        kinds = concept_kinds(subset.model, subset.data)
        scores |= subset.reconstruction_errors()
        still = np.array([concept.kind != "moving" for concept in kinds])
        if len(subset.data) > 1:
            scores |= subset.swap_errors(still)
            scores["swap"] = _swap_estimate(scores)
        found["draws"] = _drawing(scores)
        found["kinds"] = Finding("What are its concepts?", None, _kinds(subset.model, kinds))
        found["swaps"] = _swapping(scores, kinds)
    good = {name: finding.good for name, finding in found.items()}
    advice = list(dict.fromkeys(f.advice for f in found.values() if f.good is False))
    if learnt is False and not good.get("draws"):
        headline = "Nothing was learnt."
        advice = [
            "Check with `clap-pyro inspect` that the frames show something, and are in order.",
            *([_LONGER] if np.isfinite(_share(scores, "gap", "gap_mean_image")) else []),
        ]
    else:
        *claims, last = list(_claims(good)) or ["cannot be judged on these data"]
        headline = f"The model {', '.join(claims) + ' and ' if claims else ''}{last}."
    return Verdict(
        headline,
        learnt,
        good["blend"],
        good.get("draws"),
        good.get("swaps"),
        list(found.values()),
        advice or ["Give the concepts names with `clap-pyro name`."] * bool(kinds),
        kinds,
        scores,
    )


def _share(scores: dict[str, float], error: str, unit: str) -> float:
    """One error over another, each less the camera's noise; infinite if there is only noise."""
    signal = scores[unit] - scores["noise"]
    if signal <= _LEAST_SIGNAL * scores[unit]:
        return np.inf
    return max(scores[error] - scores["noise"], 0) / signal


def _swap_estimate(scores: dict[str, float]) -> float:
    left = scores["swap_redraw"] + scores["swap_leak"]
    faults = (
        max(scores["swap_redraw"], scores["swap_cycle"]) + scores["swap_leak"] + scores["swap_pose"]
    )
    return faults / (scores["swap_change"] + left) if scores["swap_change"] else 1.0


def _claims(good: dict[str, bool | None]) -> Iterator[str]:
    for name, yes, no in (
        ("blend", "fills gaps better than blending", "does not fill gaps better than blending"),
        ("pixels", "", "loses to a process through each pixel"),
        ("draws", "draws the frames", "cannot draw the frames well"),
        ("swaps", "can swap looks", "cannot swap looks"),
    ):
        if good.get(name) is not None:
            yield yes if good[name] else no


def _filling(scores: dict[str, float], learnt: bool | None, can_blend: bool) -> Finding:
    rival = "blending neighbouring frames" if can_blend else "copying the nearest frame"
    question = f"Does it beat {rival}?"
    if learnt is None:
        return Finding(question, None, "That takes a sequence of at least two frames.")
    good = learnt and scores["gap"] < scores["gap_blend"]
    verdict = (
        "Yes." if good else "No." if learnt else "No: it hardly beats the mean image, if at all."
    )
    answer = (
        f"{verdict} In a gap of {scores['gap_length']} frame(s) its error is {scores['gap']:.3g} a "
        f"frame, against {scores['gap_blend']:.3g}. The mean image has "
        f"{scores['gap_mean_image']:.3g}, and a process through each pixel "
        f"{scores['gap_pixels']:.3g}."
    )
    advice = "Train for longer, try another --law, and check that the inputs are the true times."
    return Finding(question, good, answer, advice)


def _outdone(scores: dict[str, float]) -> Finding:
    answer = (
        f"No. That needs no training, and has {scores['gap_pixels']:.3g} a frame in the same gap. "
        "It gives no concepts, though, and no laws."
    )
    return Finding("Does it beat a Gaussian process through each pixel?", False, answer, _LONGER)


def _drawing(scores: dict[str, float]) -> Finding:
    question, share = "Can it draw the frames?", _share(scores, "reconstruction", "mean_image")
    if np.isinf(share):
        return Finding(question, False, "No. They differ by nothing but noise.", _LONGER)
    verdict = "Yes." if share < 0.1 else "Roughly." if share < _DRAWS_BELOW else "No."
    noise = ", camera noise aside" if scores["noise"] > 0.01 * scores["mean_image"] else ""
    answer = (
        f"{verdict} Redrawn from its concepts, a frame has {share:.1%} of the mean image's error"
    )
    advice = f"{_LONGER} Cropping to what moves, or more sequences, helps too."
    return Finding(question, share < _DRAWS_BELOW, f"{answer}{noise}.", advice)


def _kinds(model: TrainedModel, kinds: list[ConceptKind]) -> str:
    groups = {
        name: [a for a, concept in enumerate(kinds) if concept.kind == name]
        for name in ("moving", "still", "unused")
    }
    return " ".join(
        f"{n.title()}: {concept_list(model, group) or 'none'}." for n, group in groups.items()
    )


def _swapping(scores: dict[str, float], kinds: list[ConceptKind]) -> Finding:
    question = "Do swaps of looks work?"
    if "swap" not in scores:
        return Finding(question, None, "That takes at least two sequences.")
    if scores["swap"] <= _SWAPS_BELOW:
        error = f"about {scores['swap']:.0%}" if scores["swap"] >= 0.01 else "under 1%"
        answer = f"Yes. `edit --concepts still` should leave {error} of the error of no edit."
        return Finding(question, True, answer)
    if not any(concept.kind == "still" for concept in kinds):
        answer = (
            "No. No concept holds a look that stays through a sequence: either the sequences share "
            "one look, or it is mixed into the moving concepts."
        )
        advice = "If the sequences differ in look, train with --preset auto, and for longer."
        return Finding(question, False, answer, advice)
    fault = max(_FAULTS, key=scores.__getitem__)
    answer = (
        f"No. A swap would leave about {min(scores['swap'], 1):.0%} of the error of no edit, where "
        f"{_SWAPS_BELOW:.0%} would do, mainly because {_FAULTS[fault]}."
    )
    advice = _LONGER if fault == "swap_redraw" else "Train again with another --seed."
    return Finding(question, False, answer, advice)
