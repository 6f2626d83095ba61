"""What the built-in families share as plug-ins."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Init = TypeVar("Init", bound=Callable[..., None])

NEURAL_NEEDS: dict[str, tuple[Any, Any]] = {
    # A neural law learns slowly: it wants a phase of its own, and much context in each episode.
    "training.laws_share": (0.5, None),
    "episodes.targets": (None, (2, 5)),
}


def remembers_options(init: Init) -> Init:
    """Keep the keyword arguments, so that a run made from an instance loads without it."""

    @wraps(init)
    def remembering(self: Any, *arguments: Any, **options: Any) -> None:
        init(self, *arguments, **options)
        self.given_options = options

    return cast(Init, remembering)
