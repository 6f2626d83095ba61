"""From a law's scaled inputs to the ``t`` of an equation."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from clap_pyro.data.scaling import InputScaling
from clap_pyro.laws.points import LawSpec


@dataclass(frozen=True)
class Clock:
    """Gives each input in the user's unit, counted from the start of its trained range.

    A periodic input stays a cosine and a sine. Each tuple has an entry for each such feature.

    :param inputs: the input that the feature comes from.
    :param symbols: the feature as an equation writes it.
    """

    spans: tuple[float, ...]
    inputs: tuple[int, ...]
    periodic: tuple[bool, ...]
    symbols: tuple[str, ...]

    @classmethod
    def of(cls, spec: LawSpec) -> Self:
        size = spec.input_size
        scaling = spec.scaling or InputScaling(low=[-1] * size, high=[1] * size, period=[0] * size)
        features = []
        for i, (low, high) in enumerate(zip(scaling.low, scaling.high, strict=True)):
            name = "t" if len(scaling.low) == 1 else f"x{i}"
            if period := scaling.period[i]:
                features += [(2.0, i, True, f"{f}(2π {name}/{period:g})") for f in ("cos", "sin")]
            else:
                symbol = f"({name} {'-' if low > 0 else '+'} {abs(low):.12g})" if low else name
                features.append((high - low or 1.0, i, False, symbol))
        return cls(*zip(*features, strict=True))

    @property
    def is_time(self) -> bool:
        return self.periodic == (False,)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.double()
        return (x + ~x.new_tensor(self.periodic).bool()) * x.new_tensor(self.spans) / 2
