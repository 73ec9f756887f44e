"""The errors and warnings that are addressed to users.

A message names an option by its flag, such as ``--min-group-size``. The command line shows it as written, and
in Python it names the parameter instead.
"""

import inspect
import re
import warnings
from collections.abc import Iterable
from itertools import takewhile
from traceback import walk_stack

_QUOTED_OR_FLAG = re.compile(r"""(?<!\w)(['"`]).*?\1(?!\w)|(?<![\w-])--([a-z]+(?:-[a-z]+)*)""")
_PARAMETERS = {"from": "source", "to": "target", "no-monotone": "monotone=False", "report": "path"}


class _Addressed(Exception):  # noqa: N818 - a base of warnings too.
    def __str__(self) -> str:
        return in_python_terms(as_written(self))


def in_python_terms(message: str) -> str:
    """Name parameters where a message names flags."""
    return _QUOTED_OR_FLAG.sub(_as_parameter, message)


def _as_parameter(match: re.Match[str]) -> str:
    if (flag := match[2]) is None:  # What stands in quotes is the user's own text, or a command to run.
        return match[0]
    name = _PARAMETERS.get(flag, flag).replace("upstream-", "Endpoint.")
    return f"`{name.replace('-', '_')}`"


def as_written(problem: BaseException | str) -> str:
    """Give the message of an error or a warning as the command line shows it."""
    return Exception.__str__(problem) if isinstance(problem, _Addressed) else str(problem)


class InputError(_Addressed, ValueError):
    """Input that cannot be used. The message names the cause and the remedy.

    It is a ``ValueError``, raised wherever the command would exit with status 2.

    Examples
    --------
    >>> try:
    ...     evenscore.TableFile("loans.csv", decimal=";")
    ... except evenscore.InputError as error:
    ...     print(error)
    `decimal` is ';'. Give a point or a comma.
    """


class UpstreamError(_Addressed, RuntimeError):
    """A model server did not answer with usable scores.

    It is a ``RuntimeError``: the same input may succeed later.

    Examples
    --------
    >>> def score_or_wait(bundle, rows):
    ...     try:
    ...         return evenscore.score(bundle, rows)
    ...     except evenscore.UpstreamError as error:
    ...         print(f"Try again later: {error}")
    """


class UpstreamTimeoutError(UpstreamError):
    """A remote model did not answer in time."""


class EvenscoreWarning(_Addressed, UserWarning):
    """Input that can be used, but looks like a mistake.

    Examples
    --------
    A pipeline that should stop at any doubt can make these into errors:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=evenscore.EvenscoreWarning):
    ...     rows = evenscore.lending(500)
    ...     found = evenscore.audit(rows, score="income", group="sex", reference="male", favorable="high")
    """


def warn(message: str) -> None:
    """Warn at the line of the caller's own code, however deep in ours the doubt arose."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
    own = takewhile(lambda module: module.partition(".")[0] in ("evenscore", "contextlib"), modules)
    warnings.warn(message, EvenscoreWarning, stacklevel=len(list(own)) + 1)


def listing(values: Iterable[object], *, most: int = 20) -> str:
    """Quote values for a message, cutting a long list short."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
