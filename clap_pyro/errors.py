"""The error and the warning that users are meant to read."""

import warnings

__all__ = ["ClapWarning", "InputError"]


class InputError(ValueError):
    """A mistake in a file, flag or argument. The message names the cause and the remedy."""


class ClapWarning(UserWarning):
    """The work went ahead, but its result may not be what the user wanted."""


def warn(message: str) -> None:
    warnings.warn(message, ClapWarning, stacklevel=3)
