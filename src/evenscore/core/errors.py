"""The errors and warnings that are addressed to users."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class UpstreamError(RuntimeError):
    """A remote model did not answer with usable scores."""


class UpstreamTimeoutError(UpstreamError):
    """A remote model did not answer in time."""


class EvenscoreWarning(UserWarning):
    """Input that can be used, but looks like a mistake."""


def listing(values: Iterable[object], *, most: int = 20) -> str:
    """Quote values for a message, cutting a long list short."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
