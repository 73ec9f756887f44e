"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

TARGET_NOT_MET = 3


def stacked(*decorators: Decorator) -> Decorator:
    """Join options into one decorator that keeps their order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def names_option(flag: str, **settings: Any) -> Decorator:
    """Make an option for a list of names, separated by commas or given by repeating the flag."""

    def split(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name.strip() for value in values for name in value.split(",") if name.strip())

    return click.option(flag, multiple=True, callback=split, **{"metavar": "COL,COL", **settings})


def server_option(flag: str, *declarations: str, **settings: Any) -> Decorator:
    """Make an option that ``EVENSCORE_<FLAG>`` also sets."""
    variable = "EVENSCORE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *declarations, envvar=variable, show_envvar=True, **settings)


bundle_argument = click.argument("bundle", type=click.Path(path_type=Path), envvar="EVENSCORE_BUNDLE")

allow_pickle_option = server_option(
    "--allow-pickle",
    is_flag=True,
    help="Load a pickle or joblib model. It runs code as it loads, so use only files that you trust.",
)

favorable_option = click.option(
    "--favorable",
    type=click.Choice(["high", "low"], case_sensitive=False),
    required=True,
    help="Whether a high or a low score is good for the person.",
)

canary_option = server_option(
    "--canary-seconds",
    type=click.FloatRange(0, 86_400, min_open=True),
    metavar="N",
    default=60.0,
    help="How often to check that the upstream model is unchanged.",
)
