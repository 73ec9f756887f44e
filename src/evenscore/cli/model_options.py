"""The options that say which model to use: a file, or someone's endpoint."""

import functools
from collections.abc import Callable
from typing import Any

import click

from evenscore.cli.options import allow_pickle_option


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command ``model``, which is None or a source for ``adapt_model``, and ``allow_pickle``."""

    @click.option("--model", metavar="FILE", help="Your trained model.")
    @allow_pickle_option
    @functools.wraps(command)
    def with_model(model: str | None, **options: Any) -> Any:
        return command(model=model, **options)

    return with_model
