"""The options that put a correction's cost in the business's terms."""

import click

from evenscore.cli.options import names_option, stacked

business_options = stacked(
    click.option(
        "--amount", metavar="COL", help="Each row's sum of money, to report what is approved and lost."
    ),
    names_option(
        "--tiers",
        metavar="SCORE,SCORE",
        help="The scores that divide price tiers, to report who changes tier.",
    ),
)
