"""What a model can do beyond predicting frames. Callers ask this, and never for its class."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor

from clap_pyro.concepts import Concept
from clap_pyro.data.album import Album
from clap_pyro.data.episodes import Backgrounds, Episode, Evidence, FrameSet
from clap_pyro.laws import Law
from clap_pyro.laws.base import CONTEXT_POINTS
from clap_pyro.laws.group import LawGroup


@runtime_checkable
class HasLaws(Protocol):
    """A model that draws frames from concepts, each of which follows a law."""

    concepts: int
    concept_size: int
    sigma_z: float
    descriptions: tuple[Concept, ...]

    @property
    def is_conditional(self) -> bool: ...

    def evidence(self, images: Tensor) -> Evidence: ...

    def encode(self, images: Tensor) -> Tensor: ...

    def decode(self, z: Tensor, backgrounds: Backgrounds | None = None) -> Tensor: ...

    def in_view(self, z: Tensor, present: Tensor | None) -> Tensor: ...

    def shown(self, present: Tensor) -> Tensor: ...

    def sample_concepts(
        self, episode: Episode, laws: Sequence[Law] | None = None, removed: Tensor | None = None
    ) -> Tensor: ...

    def album(self, frames: FrameSet, fetch: Callable[..., Tensor]) -> Album | None: ...

    def law_groups(self) -> list[LawGroup]: ...


def context_points(network: object) -> int:
    """The most context points that every law of the model takes at once."""
    groups = network.law_groups() if isinstance(network, HasLaws) else []
    return min((group.function.context_points for group in groups), default=CONTEXT_POINTS)


def too_sure(network: object) -> list[str]:
    """The laws of moving concepts, or the baseline, whose intervals need not widen far away."""
    if not isinstance(network, HasLaws):
        return [type(network).__name__]
    laws = [group.function for group in network.law_groups()]
    moving = [law for law in laws if not getattr(law, "pooled", False)]
    return sorted({type(law).__name__ for law in moving if not law.widens})
