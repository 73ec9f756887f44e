"""Finding a fairer version of a model, and making it a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evenscore.core.data.group_spec import several
from evenscore.core.data.tables import as_table
from evenscore.core.models.registry import adapt_model
from evenscore.core.options import takes
from evenscore.offline.api.audit import Audit
from evenscore.offline.api.fit_steps.conclusion import Fit, conclude
from evenscore.offline.api.fit_steps.exploration import aim_at, explore
from evenscore.offline.api.fit_steps.guards import check_request
from evenscore.offline.api.fit_steps.preparation import prepare
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.igd import IgdOptions
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.options import FitOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.search import DecisionRule, SearchSettings
from evenscore.offline.search.directions import read_directions
from evenscore.offline.search.driver_choice import DriverChoice
from evenscore.offline.search.methods import search_method
from evenscore.offline.search.selection import Target
from evenscore.offline.spark import is_spark_frame

__all__ = ["Fit", "fit"]


@takes(FitOptions)
def fit(data: Any, *, progress: Progress = silent, **keywords: Any) -> Fit:
    """Search for a fairer post-processing of a model, select one, and measure it on held-out rows.

    Without a `model`, LightGBM is trained on `label`.

    With no target, it takes the least biased model within 5% of the original's loss. Nothing is written
    until ``bundle.save`` is called, and a target that is out of reach raises nothing: check ``target_met``.

    Parameters
    ----------
    data : path, TableFile, data frame, dict of columns or array
        The rows, which the model should not have been trained on. A frame may be pandas, Polars or Spark.
    progress : callable, optional
        Called with the name of each step, and the share of it that is done.

    Returns
    -------
    Fit
        The bundle, the figures before and after on the held-out rows, and the report.

    Examples
    --------
    >>> result = evenscore.fit(
    ...     evenscore.lending(6000), label="default", positive=1, favorable="low",
    ...     group="sex", reference="male", bias_cut=0.5,
    ... )
    >>> result.target_met
    True
    >>> result.bundle.save("bundle")
    """
    options = FitOptions.of(keywords)
    model, seed = options.model, int(options.seed)
    columns = Columns.of(options, options.favorable)
    settings = SearchSettings(
        method=options.search,
        transform=options.transform,
        focal_point=options.focal_point,
        bounds=_pair(options.bounds),
        calibration=options.calibration,
        calibrate_to=options.calibrate_to,
        shrink_only=options.shrink_only,
        thresholdout=options.thresholdout,
        monotone=isinstance(options.monotone, Mapping) or bool(options.monotone),
        amplify_proxies=bool(options.amplify_proxies),
        keep_calibration=bool(options.keep_calibration),
    )
    search_method(options.search)  # Refuses an unknown one before any work is done.
    given_directions = read_directions(options.monotone)
    target = Target(
        bias_cut=options.bias_cut,
        max_bias=options.max_bias,
        min_impact_ratio=options.min_impact_ratio,
        max_loss_increase=options.max_loss_increase,
        omega=options.omega,
    )
    rule = DecisionRule(
        *(None if value is None else float(value) for value in (options.threshold, options.approval_rate))
    )
    igd_options = IgdOptions(mode=options.igd, target=options.impact_target, classifier=options.detector)

    progress("Reading the data", 0)
    portfolio, given = data if is_spark_frame(data) else None, columns
    if portfolio is not None:
        from evenscore.offline.spark.fit import check_on_all_rows, draw_sample

        data, columns = draw_sample(portfolio, given, seed=seed)
    table = as_table(data)
    terms = LoanTerms.read(table, options.amount, options.tiers)
    not_features = columns.not_features(table, several(options.drop))
    if model is not None:
        model = adapt_model(
            model,
            table,
            positive=columns.positive,
            exposure=columns.exposure,
            not_features=not_features,
            allow_pickle=options.allow_pickle,
        )
    sample, split, hints = prepare(
        table, columns, model, not_features, settings, seed=seed, progress=progress
    )
    del table  # It is as large as the encoded rows.
    check_request(sample, settings, target, rule, igd_options)
    choice = DriverChoice(
        frozen=several(options.freeze),
        barred=tuple(not_features),
        numeric_only=options.search == "paper",
        most=int(options.drivers),
        top=options.top,
        thresholds=_pair(options.driver_thresholds),
        explainer=options.explainer,
        budget=options.explain_budget,
    )
    saved = explore(sample, split, columns, choice, settings, rule, given_directions, hints, seed, progress)
    saved = aim_at(target, saved, sample, split, progress)
    result = conclude(saved, sample, split, target, igd_options, progress, terms=terms)
    if portfolio is None:
        return result
    all_rows = check_on_all_rows(result.bundle, result.facts.after, portfolio, given)
    return replace(result, all_rows=Audit.of(all_rows))


def _pair(numbers: tuple[float, float] | None) -> tuple[float, float] | None:
    return None if numbers is None else (float(numbers[0]), float(numbers[1]))
