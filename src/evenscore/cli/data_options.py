"""The DATA argument, with the options that settle how to read it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from evenscore.cli.options import names_option, stacked

_READING = ("separator", "decimal", "encoding", "skip_rows", "sheet", "missing", "categorical", "columns")

_reading_options = stacked(
    click.option(
        "--separator",
        metavar="CHAR",
        callback=lambda _context, _option, value: "\t" if value in ("tab", "\\t") else value,
        help="What separates DATA's fields, if it is not clear from the file: a character, or 'tab'.",
    ),
    click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="DATA's decimal mark, if it is not clear from the file. The other mark separates thousands.",
    ),
    click.option("--encoding", metavar="NAME", default="utf-8", help="DATA's text encoding, such as cp1252."),
    click.option(
        "--skip-rows",
        type=click.IntRange(min=0),
        metavar="N",
        help="Lines above DATA's header, if that is not clear from the file.",
    ),
    click.option("--sheet", metavar="NAME", help="The worksheet to read, if there are several."),
    click.option(
        "--missing",
        metavar="[COL=]WORD",
        multiple=True,
        help="A word or number that means a missing value, in every column or in one. Repeatable.",
    ),
    names_option("--categorical", help="Columns that hold categories, though they look like numbers."),
    names_option("--columns", help="The names of the columns in order, if DATA has no header."),
)

spark_option = click.option(
    "--spark",
    metavar="MASTER",
    help="Run on this Spark master, such as local[*] or yarn. DATA is then Parquet, at any Spark path.",
)


def data_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command ``data``: a ``TableFile``, or a Spark DataFrame if the command was given ``--spark``."""

    @click.argument("data")
    @_reading_options
    @functools.wraps(command)
    def with_data(data: str, **options: Any) -> Any:
        reading = {name: options.pop(name) for name in _READING}
        if master := options.pop("spark", None):
            from evenscore.offline.spark.session import read_parquet

            if reading["missing"] or reading["categorical"]:
                raise click.UsageError(
                    "--missing and --categorical do not apply with --spark, which goes by the columns' types."
                )
            with read_parquet(data, master) as frame:
                return command(data=frame, **options)

        from evenscore.core.data.tables import TableFile

        return command(data=TableFile(Path(data), **reading), **options)

    return with_data
