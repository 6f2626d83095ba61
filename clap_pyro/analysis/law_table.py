"""Each concept's law in each sequence, as a form with named constants."""

import csv
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.analysis.concepts import angle_concepts, clap_of, concept_names, in_own_unit
from clap_pyro.analysis.own_laws import read_own_law
from clap_pyro.data.scaling import InputScaling
from clap_pyro.files import PathLike, atomic_path, check_output
from clap_pyro.laws import LawSpec, Points
from clap_pyro.laws.readable.summary import Summary, read_with_auto
from clap_pyro.registry import LAWS
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.notes import ConceptName
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.runtime.windows import chunks
from clap_pyro.scores import sse

LawTable = dict[str, list[dict[str, Any]]]

_ANGLE = "It is an angle, in half turns (1 is 180°), times the shape's symmetry if it has one."
_UNSEEN = 0.002  # Shares of the picture's change in a sequence.
_JITTER = 0.1
_STEADY = 0.03  # The share of a number's deviation that may lie within a sequence.
_COLUMNS = ("concept", "name", "form", "probability", "poor_fit", "unexplained", "equation")
_USERS_TEXT = ("name", "unit", "input_unit")
_HEADER = ("sequence", *_COLUMNS, "constant", "mean", "low", "high", "unit", "input_unit")


@dataclass(frozen=True)
class _Number:
    """One number of a concept: ``values`` is ``(sequence, frame)``, the others ``(sequence,)``."""

    values: np.ma.MaskedArray
    change: np.ndarray
    steady: np.ndarray


@torch.no_grad()
def read_laws(model: TrainedModel, data: Data, *, seed: int = 0) -> LawTable:
    """The likeliest form and its constants, for each sequence and concept: ``laws --json``.

    A concept whose own law has named constants is read under that law, and any other under
    ``auto``. A named concept's constants are in its ``unit``, and each sequence has the
    ``input_unit`` of its periods and rates.
    """
    network, feed = clap_of(model), model.feed(data)
    codes, seen = feed.encode(model.network), feed.data.observed
    angles, names = angle_concepts(model), concept_names(model)
    pooled = [a for g in network.law_groups() for a in g.concepts if _is_pooled(g.function)]
    changes = _changes(network, codes, pooled, feed.domain.shape)
    changes /= changes.sum((1, 2), keepdims=True).clip(1e-6)
    scaling = _round_origin(InputScaling.fit(feed.inputs[seen], feed.domain.scaling.period))
    x = torch.from_numpy(scaling.features(feed.inputs)).unsqueeze(-2)

    def afresh(number: _Number, rows: list[int], is_angle: bool, family: str) -> list[Summary]:
        z = torch.from_numpy(number.values.filled(0)[rows])[..., None, None]
        points = Points(x[rows], z, torch.from_numpy(seen[rows]).unsqueeze(-1))
        spec = LawSpec(1, 1, x.shape[-1], 0, scaling, (is_angle,))
        return read_with_auto(points, spec, LAWS.find(family))

    def with_auto(number: _Number, is_angle: bool) -> list[Summary]:
        readings = [_constant(row) for row in number.values]
        if rows := np.flatnonzero(~number.steady).tolist():
            for row, found in zip(rows, afresh(number, rows, is_angle, "auto"), strict=True):
                if found.form != "constant":
                    readings[row] = found
                elif number.change[row] > _JITTER:  # Noise that fills the picture is no constant.
                    readings[row] = Summary("none", found.probability, unexplained=1.0)
                else:
                    readings[row] = replace(readings[row], probability=found.probability)
        return readings

    table: list[list[dict[str, Any]]] = [[] for _ in seen]
    with private_randomness(model.device, seed):
        own = read_own_law(network, feed, codes)
        for a in range(network.concepts):
            values, change, label = codes[:, :, a].double().cpu().numpy(), changes[:, a], {}
            family, caveat = model.config.model.concept_laws[a], _ANGLE * (a in angles)
            if name := names.get(a):
                label = {"name": name.name}
                # A plug-in's priors are written for the concept as it is, and an angle wraps.
                if name.scale and (name.scale.wrap or a in angles or (a in own and ":" in family)):
                    caveat = _own_scale(name)
                elif name.scale:
                    values = in_own_unit(model, name, values, feed.data)[..., None]
                    change, label["unit"] = change.sum(1, keepdims=True), name.unit
            numbers = _numbers(values, change, a in angles, a in pooled)
            if a in own and "unit" in label:
                own[a] = [afresh(numbers[0], list(range(len(seen))), False, family)]
            readings = own.get(a) or [with_auto(number, a in angles) for number in numbers]
            for row, laws in enumerate(table):
                entries = [_entry(each[row], caveat) for each in readings]
                main = entries[change[row].argmax()]
                more = {"numbers": entries} if len(entries) > 1 else {}
                laws.append(
                    {"concept": a, **label, **main, "change": change[row].sum().item(), **more}
                )
    ranked = (sorted(row, key=lambda law: -law["change"]) for row in table)
    unit = feed.domain.unit_for(feed.data)
    return {"sequences": [{"laws": laws, "input_unit": unit} for laws in ranked]}


def save_laws(table: LawTable, out: PathLike) -> None:
    """Write what :func:`read_laws` gave as a CSV, with a row for each constant."""
    with (
        atomic_path(check_output(out, (".csv",))) as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, _HEADER, extrasaction="ignore")
        writer.writeheader()
        for s, sequence in enumerate(table["sequences"]):
            for law in sequence["laws"]:
                texts = {key: _as_text((sequence | law).get(key, "")) for key in _USERS_TEXT}
                for constant, ends in (law["constants"] or {"": {}}).items():
                    writer.writerow(law | texts | {"sequence": s, "constant": constant} | ends)


def describe_laws(table: LawTable) -> Iterator[str]:
    """What :func:`read_laws` gave, as lines of text. The constant concepts share a line."""
    for s, sequence in enumerate(table["sequences"]):
        unit = sequence.get("input_unit")
        yield f"sequence {s}" + f", with t in {unit}" * bool(unit)
        still = [law for law in sequence["laws"] if law["form"] == "constant"]
        for law in (law for law in sequence["laws"] if law["form"] != "constant"):
            title = law.get("name", f"concept {law['concept']}")
            title += f", in {law['unit']}" if law.get("unit") else ""
            yield f"  {title}: {law['form']}, probability {law['probability']:.2f}"
            yield from (f"    {law[key]}" for key in ("equation", "note") if law[key])
            for name, c in law["constants"].items():
                yield f"    {name:<12} {c['mean']:>11.5g}   90%: {c['low']:.5g} to {c['high']:.5g}"
        if still:
            still.sort(key=lambda law: law["concept"])
            yield f"  constant: {', '.join(str(law.get('name', law['concept'])) for law in still)}"


def _as_text(cell: str) -> str:
    """A spreadsheet would run one that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _own_scale(name: ConceptName) -> str:
    note = "Its constants are on the concept's own scale"
    if name.scale and len(name.scale.coefficients) == 2 and name.unit and not name.is_place:
        return f"{note}, on which 1 is {abs(name.scale.coefficients[1]):.4g} {name.unit}."
    return f"{note}, which runs from -1 to 1 across the frame." if name.is_place else f"{note}."


def _round_origin(scaling: InputScaling) -> InputScaling:
    """Equations count from the start of the range, so it is made a round number."""
    spans = np.subtract(scaling.high, scaling.low)
    steps = 10 ** np.floor(np.log10(np.where(spans > 0, spans, 1)) - 1)
    low = (np.floor(scaling.low / steps + 1e-6) * steps).clip(max=scaling.low)
    return scaling.model_copy(update={"low": low.tolist()})


def _is_pooled(law: object) -> bool:
    return getattr(law, "pooled", False)


def _entry(reading: Summary, caveat: str) -> dict[str, Any]:
    note = ""
    if reading.form == "none":
        note = "No readable form fits: every fit is poor."
    elif reading.poor_fit:
        note = f"The fit is poor: it leaves {reading.unexplained:.0%} of the variance unexplained."
    return asdict(reading) | {"poor_fit": reading.poor_fit, "note": f"{note} {caveat}".strip()}


def _numbers(values: np.ndarray, change: np.ndarray, is_angle: bool, pooled: bool) -> list[_Number]:
    numbers = []
    for own, share in zip(np.ma.masked_invalid(values).transpose(2, 0, 1), change.T, strict=True):
        small = (
            (own.std(1) <= _STEADY * own.std()).filled(True) & (share < _JITTER) & (not is_angle)
        )
        steady = small | (share < _UNSEEN) | (own.count(1) < 2) | pooled
        numbers.append(_Number(own, share, steady))
    return numbers


def _constant(values: np.ma.MaskedArray) -> Summary:
    if not values.count():
        return Summary("none", 1.0, unexplained=1.0)
    level, reach = float(values.mean()), 1.645 * float(values.std()) / values.count() ** 0.5
    ends = {"mean": level, "low": level - float(reach), "high": level + float(reach)}
    return Summary("constant", 1.0, {"level": ends}, f"z = {level:.4g}")


def _changes(network: HasLaws, codes: Tensor, pooled: list[int], shape: Any) -> np.ndarray:
    """``(sequence, concept, number)``: the picture's change as a number leaves its median.

    It is zero for a ``pooled`` concept, whose law gives a sequence one value.
    """
    usual = codes.nanmedian(1).values.nan_to_num(0)
    levels = codes.new_tensor([0.05, 0.25, 0.75, 0.95])
    changes = np.zeros(usual.shape)
    for rows in chunks(len(codes), shape=shape):
        frames = network.decode(usual[rows])
        others = codes[rows].nanquantile(levels, 1, interpolation="nearest").nan_to_num(0)
        for a, d in np.ndindex(usual.shape[1:]):
            for other in () if a in pooled else others:
                moved = usual[rows].clone()
                moved[:, a, d] = other[:, a, d]
                changes[rows, a, d] += sse(network.decode(moved), frames).cpu().numpy()
    return changes
