"""The options that say which candidate to select, and where its bundle goes."""

from pathlib import Path

import click

from evenscore.cli.options import stacked

USUAL_TARGETS = ("--bias-cut", "--min-impact-ratio", "--max-loss-increase", "--out")

target_options = stacked(
    click.option(
        "--out",
        type=click.Path(path_type=Path),
        metavar="BUNDLE",
        required=True,
        help="The folder to write. A bundle that is there is replaced only by one that meets its target.",
    ),
    click.option(
        "--bias-cut",
        type=float,
        metavar="SHARE",
        help="Take the best model that removes at least this share of the W1 bias. 0 changes nothing.",
    ),
    click.option(
        "--max-bias", type=float, metavar="W1", help="Take the best model within this W1 for every group."
    ),
    click.option(
        "--min-impact-ratio",
        type=float,
        metavar="RATIO",
        help="Take the best model that approves every group at this share of the reference's rate or more, "
        "with as many people approved as before.",
    ),
    click.option(
        "--max-loss-increase",
        type=float,
        metavar="SHARE",
        help="Let the loss rise by at most this share. With no target at all, fit takes the least biased "
        "model within 0.05.",
    ),
    click.option("--omega", type=float, help="Take the model with the least loss + OMEGA × W1."),
)
