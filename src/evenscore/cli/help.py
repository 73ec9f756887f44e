"""Help that shows first the few options that most people need."""

from collections.abc import Collection
from typing import Any

import click


class Command(click.Command):
    """A command whose ``usual`` flags are listed apart from the rest."""

    def __init__(self, *arguments: Any, usual: Collection[str] = (), **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.usual = usual

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {option.opts[0]: option.get_help_record(ctx) for option in self.get_params(ctx)}
        usual = [records.pop(flag) for flag in self.usual]
        for title, rows in {"Usual options": usual, "More options": list(records.values())}.items():
            with formatter.section(title):
                formatter.write_dl([row for row in rows if row])
