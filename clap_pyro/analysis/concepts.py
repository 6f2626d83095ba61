"""A model's concepts: their table, their kinds and their names."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from clap_pyro.concepts import Concept, Concepts, Scale, default_name
from clap_pyro.data import Sequences
from clap_pyro.errors import InputError
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.domain import own_inputs, padded
from clap_pyro.runtime.kinds import ConceptKind, measure_kinds
from clap_pyro.runtime.notes import ConceptName, Notes
from clap_pyro.runtime.trained import Data, TrainedModel

Selection = str | Iterable[int | str]
"""Numbers, names, ``"still"`` or ``"moving"``: a list, or one text with commas."""

GROUPS = ("still", "moving")

_ACROSS_THE_FRAME = Scale(weights=[1], coefficients=[0.5, 0.5])
"""From a place's -1 to 1, to shares of the frame. A table's ``zoom`` makes those pixels."""
_SHIFT = Scale(weights=[1], coefficients=[0, 0.5])


def clap_of(model: TrainedModel) -> HasLaws:
    if not isinstance(model.network, HasLaws):
        raise InputError(
            f"{model.path} is a {model.config.model.kind} baseline, which has no concepts or laws. "
            "Use a model trained with --model clap."
        )
    return model.network


def notes_of(model: TrainedModel) -> Notes:
    return Notes.read(model.path, clap_of(model).concepts)


def descriptions(model: TrainedModel) -> list[Concept]:
    """What the networks know of each concept, under the names and units that the user gave."""
    names, found = concept_names(model), list(clap_of(model).descriptions)
    for a, concept in enumerate(found):
        name = names.get(a)
        if concept.kind == "place":
            concept = replace(concept, unit="px", scale=_ACROSS_THE_FRAME)
        elif a in camera_concepts(model):
            concept = replace(concept, unit="px", scale=_SHIFT)
        if name and name.scale and not (name.is_place and concept.scale):
            concept = replace(concept, unit=name.unit, scale=name.scale)
        is_taken = any(concept.name == other.name for other in names.values())
        own = default_name(a, concept.still) if is_taken else concept.name
        found[a] = replace(concept, name=name.name if name else own)
    return found


def concept_table(model: TrainedModel, data: Data) -> Concepts:
    """What the encoder finds in these frames, in its own numbers.

    ``in_units()`` then gives places in each sequence's pixels, and named concepts in their units.
    """
    network, feed, concepts = clap_of(model), model.feed(data), descriptions(model)
    found, data = feed.evidence(network), feed.data
    values = found.where_present()
    deviations = found.deviation if found.deviation is not None else values.new_zeros(())
    zoom = np.ones((len(data), len(concepts)))
    for place in (*place_concepts(model), camera_concepts(model)):
        for a, sides in zip(place, data.native_sizes.T[::-1], strict=False):
            zoom[:, a] = (
                sides if any(concepts[a].scale is s for s in (_ACROSS_THE_FRAME, _SHIFT)) else 1
            )
    return Concepts(
        values.cpu().numpy(),
        padded(feed.inputs if data.inputs is None else own_inputs(data), data),
        concepts,
        deviations.clamp(min=network.sigma_z).cpu().numpy(),
        observed=data.observed,
        input_unit=model.domain.unit_for(data),
        input_periods=model.domain.scaling.period,
        zoom=zoom,
    )


def guessed_concepts(model: TrainedModel, data: Data) -> np.ndarray:
    """As ``model.encode``, but an absent concept keeps its guess, which a score then counts."""
    return model.feed(data).encode(model.network).cpu().numpy()


def concept_kinds(model: TrainedModel, data: Data | None = None) -> list[ConceptKind]:
    """Whether each concept is still, moving or unused, as judged when training ended.

    :param data: what to judge by, for a run that has no such record.
    """
    if kinds := notes_of(model).kinds:
        return kinds
    if data is None:
        raise InputError(f"{model.path} does not record its concepts' kinds. Give some data.")
    feed = model.feed(data)
    return measure_kinds(model.network, feed, feed.data.observed)


def still_concepts(model: TrainedModel, data: Data | None = None) -> np.ndarray:
    """``(A,)``: true for each concept that does not move, however little it does."""
    return np.array([concept.kind != "moving" for concept in concept_kinds(model, data)])


def concept_names(model: TrainedModel) -> dict[int, ConceptName]:
    """The names that :func:`name_concepts` gave, by concept."""
    return {name.concept: name for name in notes_of(model).names}


def in_own_unit(
    model: TrainedModel, name: ConceptName, concept: np.ndarray, data: Sequences | None
) -> np.ndarray:
    """A scaled concept's values, ``(sequence, frame)``. A place is in its sequence's own pixels."""
    assert name.scale
    if data is None or not name.is_place:
        return name.scale(concept)
    camera = camera_concepts(model)
    is_across = name.concept in (*(x for x, _ in place_concepts(model)), *camera[:1])
    return (
        (concept[..., 0] + (name.concept not in camera))
        / 2
        * data.native_sizes[:, [int(is_across)]]
    )


def concept_titles(model: TrainedModel) -> list[str]:
    """Each concept's name, or else "concept 3"."""
    named = enumerate(descriptions(model))
    return [concept.name if has_name(concept, a) else f"concept {a}" for a, concept in named]


def has_name(concept: Concept, number: int) -> bool:
    return concept.name != default_name(number, concept.still)


def concept_list(model: TrainedModel, concepts: Iterable[int]) -> str:
    """These concepts in a few words, such as "height, 2, 4-47"."""
    names, chosen = concept_names(model), sorted(concepts)
    plain = np.array([a for a in chosen if a not in names], int)
    runs = np.split(plain, np.flatnonzero(np.diff(plain) > 1) + 1)
    numbers = [n for run in runs for n in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else run)]
    return ", ".join([*(names[a].name for a in chosen if a in names), *map(str, numbers)])


def angle_concepts(model: TrainedModel) -> tuple[int, ...]:
    """The concepts that are angles, in half turns of the picture's own period."""
    return tuple(a for a, concept in enumerate(clap_of(model).descriptions) if concept.period)


def place_concepts(model: TrainedModel) -> tuple[tuple[int, int], ...]:
    """The pairs of concepts that are a place, from -1 to 1 across and down the frame."""
    places = [a for a, concept in enumerate(clap_of(model).descriptions) if concept.kind == "place"]
    return tuple(zip(places[::2], places[1::2], strict=False))


def camera_concepts(model: TrainedModel) -> tuple[int, ...]:
    """The camera's shift across and down, on the scale of a place; none if it stands still."""
    known = enumerate(clap_of(model).descriptions)
    return tuple(a for a, concept in known if concept.name in ("camera_x", "camera_y"))


def find_concepts(model: TrainedModel, concepts: Selection, data: Data | None = None) -> list[int]:
    """The numbers of these concepts, in order. ``data`` is as for :func:`concept_kinds`."""
    known = list(enumerate(descriptions(model)))
    named = {concept.name: a for a, concept in known}
    given = concept_names(model)
    listed = [c.name for a, c in known if a in given or (has_name(c, a) and not c.still)]
    found: list[int] = []
    for item in concepts.split(",") if isinstance(concepts, str) else concepts:
        word = str(item).strip()
        if not isinstance(item, str) or word.lstrip("-").isdecimal():
            found.append(int(item))
        elif word in named:
            found.append(named[word])
        elif word in GROUPS:
            group = np.flatnonzero(still_concepts(model, data) == (word == "still")).tolist()
            if not group:
                raise InputError(
                    f"--concepts {word}: none of this model's concepts is {word}. Give their "
                    "numbers; `clap-pyro report` shows what each one does."
                )
            found += group
        else:
            raise InputError(
                f"--concepts: no concept is called {word!r}. Give numbers or "
                f"{', '.join([*GROUPS, *listed])}; `clap-pyro name` gives concepts names."
            )
    return sorted(check_concepts(found, clap_of(model).concepts))


def check_concepts(concepts: Iterable[int], count: int) -> set[int]:
    chosen = set(concepts)
    for concept in chosen - set(range(count)):
        raise InputError(f"--concepts: there is no concept {concept}. Use 0 to {count - 1}.")
    return chosen
