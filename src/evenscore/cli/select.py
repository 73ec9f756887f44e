"""``evenscore select``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.business_options import business_options
from evenscore.cli.data_options import data_argument
from evenscore.cli.help import Command
from evenscore.cli.igd_options import igd_options
from evenscore.cli.options import allow_pickle_option, bundle_argument
from evenscore.cli.target_options import USUAL_TARGETS, target_options


@click.command(cls=Command, usual=USUAL_TARGETS)
@bundle_argument
@target_options
@business_options
@igd_options
@allow_pickle_option
@data_argument
def select(bundle: Path, data: Any, out: Path, **options: Any) -> None:
    """Choose another point from a bundle's search, without searching again.

    DATA is the file that BUNDLE was fitted on. The result is the bundle that fit gives for the new target.
    """
    from evenscore.cli.fit_output import run_and_save
    from evenscore.offline.api.select import select

    run_and_save(lambda progress: select(bundle, data, progress=progress, **options), out)
