"""The DATA argument, with the options that settle how to read it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def data_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command ``data``, a ``TableFile``."""

    @click.argument("data", type=click.Path(exists=True, path_type=Path))
    @functools.wraps(command)
    def with_table_file(data: Path, **options: Any) -> Any:
        from evenscore.core.tables import TableFile

        return command(data=TableFile(data), **options)

    return with_table_file
