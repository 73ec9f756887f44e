"""``evenscore fit``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.business_options import business_options
from evenscore.cli.data_options import data_argument
from evenscore.cli.group_options import (
    bands_option,
    driver_thresholds_option,
    explanation_options,
    group_options,
    number_pair,
    segment_options,
)
from evenscore.cli.help import Command
from evenscore.cli.igd_options import igd_options
from evenscore.cli.model_options import model_options
from evenscore.cli.options import Decorator, favorable_option, names_option, stacked
from evenscore.cli.target_options import USUAL_TARGETS, target_options


def _choice(flag: str, *choices: str, help: str) -> Decorator:
    return click.option(flag, type=click.Choice(choices, case_sensitive=False), default=choices[0], help=help)


def _directions(pairs: tuple[str, ...], *, none: bool) -> dict[str, str] | bool:
    if none and pairs:
        raise click.UsageError("--monotone and --no-monotone contradict each other. Give only one.")
    if unpaired := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(
            f"--monotone gives no direction for {unpaired[0]!r}. Write income=up,dti=down."
        )
    ways = {name.strip(): way.strip().lower() for name, _, way in (pair.rpartition("=") for pair in pairs)}
    return ways or not none


_search_options = stacked(
    names_option(
        "--monotone",
        metavar="COL=up,COL=down",
        help="Which way the score must go as a feature rises. The model's own directions are kept anyway.",
    ),
    click.option("--no-monotone", is_flag=True, help="Let the correction break the model's directions."),
    click.option("--amplify-proxies", is_flag=True, help="Let the effect of a close proxy for a group grow."),
    click.option("--keep-calibration", is_flag=True, help="Choose only among models that stay calibrated."),
    names_option("--freeze", help="Features that the search must leave as they are."),
    click.option("--shrink-only", is_flag=True, help="Never amplify a feature's effect."),
    click.option("--drivers", type=click.IntRange(min=1), default=12, help="The most features to adjust."),
    click.option("--top", type=click.IntRange(min=1), metavar="M", help="Keep M drivers in each direction."),
    driver_thresholds_option,
    explanation_options,
    click.option(
        "--search",
        default="default",
        type=str.lower,
        metavar="NAME",
        help="default, or paper for Algorithm 1 of Miroshnikov et al., as published.",
    ),
    _choice("--transform", "asymmetric", "global", "local", help="How numeric drivers are transformed."),
    _choice("--focal-point", "median", "mean", "ks", "searched", help="What a transform pulls towards."),
    click.option(
        "--bounds",
        metavar="LOW,HIGH",
        callback=number_pair,
        help="Limits on compression. A LOW of 0.5 lets an effect at most double.  [default: 0.25,8]",
    ),
    _choice("--calibration", "linear", "isotonic", "spline", "logistic", "none", help="The calibrator."),
    _choice("--calibrate-to", "model", "labels", help="What the calibrator approximates."),
    click.option(
        "--thresholdout", is_flag=True, help="Guard the search for transforms with a reusable holdout."
    ),
)


@click.command(
    cls=Command,
    usual=("--model", "--label", "--positive", "--favorable", "--group", "--reference", *USUAL_TARGETS),
)
@click.option(
    "--label", metavar="COL", help="The outcome. Optional with a model, which is then the yardstick."
)
@click.option(
    "--positive", metavar="VALUE", help="The label that the score is the probability of. None for regression."
)
@favorable_option
@group_options
@bands_option
@names_option("--drop", help="Columns that are not features.")
@target_options
@click.option("--threshold", type=float, help="The score that decides.  [default: 0.5 for a probability]")
@click.option("--approval-rate", type=float, metavar="SHARE", help="Set the threshold to approve this share.")
@model_options
@segment_options
@_search_options
@business_options
@igd_options
@click.option("--seed", default=0, help="The same seed gives the same bundle.")
@data_argument
def fit(data: Any, out: Path, monotone: tuple[str, ...], no_monotone: bool, **options: Any) -> None:
    """Find a fairer version of a model, and write it as a bundle.

    Without --model, LightGBM is trained on DATA, without the protected columns. Three fifths of the rows
    search, a fifth select, and a fifth are held out for the closing table and the report.
    """
    from evenscore.cli.fit_output import run_and_save
    from evenscore.offline.api.fit import fit

    options["monotone"] = _directions(monotone, none=no_monotone)
    run_and_save(lambda progress: fit(data, progress=progress, **options), out)
