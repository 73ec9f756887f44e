"""``evenscore fit``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.data_options import data_argument
from evenscore.cli.group_options import explanation_options, group_options, segment_options
from evenscore.cli.igd_options import igd_options
from evenscore.cli.model_options import model_options
from evenscore.cli.options import Decorator, favorable_option, names_option, stacked
from evenscore.cli.target_options import target_options


def _choice(flag: str, *choices: str, help: str) -> Decorator:
    return click.option(flag, type=click.Choice(choices, case_sensitive=False), default=choices[0], help=help)


def _pair(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        first, second = map(float, text.split(","))
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not two numbers with a comma between them.") from error
    return first, second


_search_options = stacked(
    names_option("--freeze", help="Features that the search must leave as they are."),
    click.option("--shrink-only", is_flag=True, help="Never amplify a feature's effect."),
    click.option("--drivers", type=click.IntRange(min=1), default=12, help="The most features to adjust."),
    click.option(
        "--driver-thresholds",
        metavar="POSITIVE,NEGATIVE",
        callback=_pair,
        help="Adjust only features with a bias explanation above one of these.",
    ),
    explanation_options,
    _choice("--search", "default", "paper", help="paper is Algorithm 1 of Miroshnikov et al., as published."),
    _choice("--transform", "asymmetric", "global", "local", help="How numeric drivers are transformed."),
    _choice("--focal-point", "median", "mean", "ks", "searched", help="What a transform pulls towards."),
    click.option("--bounds", metavar="LOW,HIGH", callback=_pair, help="Limits on a transform's compression."),
    _choice("--calibration", "linear", "isotonic", "spline", "logistic", "none", help="The calibrator."),
    _choice("--calibrate-to", "model", "labels", help="What the calibrator approximates."),
    click.option(
        "--thresholdout", is_flag=True, help="Guard the search for transforms with a reusable holdout."
    ),
)


@click.command()
@click.option(
    "--label", metavar="COL", help="The outcome. Optional with a model, which is then the yardstick."
)
@click.option(
    "--positive", metavar="VALUE", help="The label that the score is the probability of. None for regression."
)
@favorable_option
@group_options
@names_option("--drop", help="Columns that are not features.")
@target_options
@click.option("--threshold", type=float, help="The score that decides.  [default: 0.5 for a probability]")
@click.option("--approval-rate", type=float, metavar="SHARE", help="Set the threshold to approve this share.")
@model_options
@segment_options
@_search_options
@igd_options
@click.option("--seed", default=0, help="The same seed gives the same bundle.")
@data_argument
def fit(data: Any, out: Path, **options: Any) -> None:
    """Find a fairer version of a model, and write it as a bundle.

    Without --model, LightGBM is trained on DATA, without the protected columns. Three fifths of the rows
    search, a fifth select, and a fifth are held out for the closing table and the report.
    """
    from evenscore.cli.fit_output import run_and_save
    from evenscore.offline.fit import fit

    run_and_save(lambda progress: fit(data, progress=progress, **options), out)
