"""A sum of readable laws is a readable law."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from pyro.contrib.autoname import scope
from torch import Tensor

from clap_pyro.errors import InputError
from clap_pyro.laws.points import LawSpec
from clap_pyro.laws.readable.auto import Auto, Mixture
from clap_pyro.laws.readable.base import Constants, Readable
from clap_pyro.laws.readable.series import Series, grid

_MOST_STARTS = 30_000


class Sum(Readable):
    """The sum of the curves of its ``terms``. A constant's name is ``term/constant``."""

    terms: ClassVar[Sequence[type[Readable]]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = "+".join(term.name for term in cls.terms)
        cls.needs_time = any(term.needs_time for term in cls.terms)

    def __init__(self, spec: LawSpec, *, centre: float = 0.0, unit: float = 1.0) -> None:
        self.parts: dict[str, Readable] = {}
        for i, term in enumerate(self.terms):
            label = f"{term.name}_{i + 1}" if term.name in self.parts else term.name
            self.parts[label] = term(spec, centre=0.0 if i else centre, unit=unit)
        super().__init__(spec, centre=centre, unit=unit)
        texts = (part.equation.replace("{", f"{{{label}/") for label, part in self.parts.items())
        self.equation = " + ".join(texts)

    def prior(self) -> None:
        for label, part in self.parts.items():
            with scope(prefix=label):
                part.prior()

    def curve(self, *t: Tensor, **constants: Tensor) -> Any:
        return sum(part.curve(*t, **own) for _, part, own in self._shared_out(constants))

    def starts(self, series: Series, typical: Constants) -> Mapping[str, Tensor | float]:
        """Every combination of the terms' starts, or an even share of them."""
        each = {
            label: {name: torch.atleast_1d(torch.as_tensor(v)) for name, v in starts.items()}
            for label, part, own in self._shared_out(typical)
            if (starts := part.starts(series, own))
        }
        counts = {label: max(v.shape[-1] for v in own.values()) for label, own in each.items()}
        most = round(_MOST_STARTS ** (1 / max(len(counts), 1)))
        axes = {k: torch.linspace(0, n - 1, min(n, most)).round().long() for k, n in counts.items()}
        picks = grid(**axes) if axes else {}
        return {
            f"{label}/{name}": values[..., picks[label]] if values.shape[-1] > 1 else values
            for label, own in each.items()
            for name, values in own.items()
        }

    def report(self, constants: Constants) -> Constants:
        return {
            f"{label}/{name}": value
            for label, part, own in self._shared_out(constants)
            for name, value in part.report(own).items()
        }

    def suits(self, angles: Tensor) -> Tensor:
        rotations = [part.suits(angles) for part in self.parts.values() if part.name == "rotation"]
        return rotations[0] if rotations else torch.ones_like(angles)

    def _shared_out(self, constants: Constants) -> Iterator[tuple[str, Readable, Constants]]:
        for label, part in self.parts.items():
            own = {k: v for k, v in constants.items() if k.startswith(f"{label}/")}
            yield label, part, {k.removeprefix(f"{label}/"): v for k, v in own.items()}


def sum_of(*laws: type) -> type[Mixture]:
    """The law that ``--law line+oscillator`` names: a mixture over the sums of the laws' forms."""
    for law in laws:
        if not issubclass(law, Readable | Mixture) or issubclass(law, Auto):
            raise InputError(
                f"{law.__name__} cannot be a term of a sum. Join readable laws other than auto, "
                "as in line+oscillator, or write the sum as a Pyro program."
            )
    choices = [
        type("Plus".join(term.__name__ for term in terms), (Sum,), {"terms": terms})
        for terms in itertools.product(*(getattr(law, "choices", [law]) for law in laws))
    ]
    return type("Plus".join(law.__name__ for law in laws), (Mixture,), {"choices": choices})
