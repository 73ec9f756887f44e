"""Finding a fairer version of a model, and making it a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from evenscore.core.data.schema import Favorable
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.models.registry import adapt_model
from evenscore.offline.api.audit import Audit
from evenscore.offline.api.fit_steps.conclusion import Fit, conclude
from evenscore.offline.api.fit_steps.exploration import aim_at, explore
from evenscore.offline.api.fit_steps.guards import check_request
from evenscore.offline.api.fit_steps.preparation import prepare
from evenscore.offline.api.keywords import ColumnKeywords, column_names, read_keywords, shared_keywords
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.igd import IgdOptions
from evenscore.offline.measure.explanations import Method
from evenscore.offline.progress import Progress, silent
from evenscore.offline.search import DecisionRule, SearchSettings
from evenscore.offline.search.directions import Way, read_directions
from evenscore.offline.search.driver_choice import DriverChoice
from evenscore.offline.search.methods import search_method
from evenscore.offline.search.selection import Target
from evenscore.offline.search.settings import (
    USUAL_DRIVERS,
    Calibration,
    CalibrationTarget,
    FocalPoint,
    TransformKind,
)
from evenscore.offline.spark import is_spark_frame

__all__ = ["Fit", "fit"]


@shared_keywords
def fit(
    data: Any,
    *,
    favorable: Favorable,
    model: Any = None,
    drop: str | Sequence[str] = (),
    bias_cut: float | None = None,
    max_bias: float | None = None,
    min_impact_ratio: float | None = None,
    max_loss_increase: float | None = None,
    omega: float | None = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    monotone: bool | Mapping[str, Way] = True,
    amplify_proxies: bool = False,
    keep_calibration: bool = False,
    amount: str | None = None,
    tiers: Sequence[float] = (),
    freeze: str | Sequence[str] = (),
    shrink_only: bool = False,
    drivers: int = USUAL_DRIVERS,
    top: int | None = None,
    driver_thresholds: tuple[float, float] | None = None,
    explainer: Method = "pdp",
    explain_budget: int | None = None,
    search: str = "default",
    transform: TransformKind = "asymmetric",
    focal_point: FocalPoint = "median",
    bounds: tuple[float, float] | None = None,
    calibration: Calibration = "linear",
    calibrate_to: CalibrationTarget = "model",
    thresholdout: bool = False,
    igd: Literal["off", "audit", "enforce"] = "audit",
    impact_target: float = 0.8,
    detector: Any = None,
    seed: int = 0,
    allow_pickle: bool = False,
    progress: Progress = silent,
    **keywords: Unpack[ColumnKeywords],
) -> Fit:
    """Search for a fairer post-processing of a model, select one, and measure it on held-out rows.

    With no target, it takes the least biased model within 5% of the original's loss. Nothing is written
    until ``bundle.save`` is called, and a target that is out of reach raises nothing: check ``target_met``.

    Parameters
    ----------
    model : fitted model, path, Endpoint or callable, optional
        The model to correct. Without one, LightGBM is trained on ``label``.
    bias_cut : float, optional
        Take the least loss that removes at least this share of the W1 bias.
    max_bias : float, optional
        Take the least loss within this W1 for every group.
    min_impact_ratio : float, optional
        Take the least loss at which every group is approved at this share of its reference's rate or more.
        The threshold is set to approve as many people as before, or ``approval_rate``.
    max_loss_increase : float, optional
        Let the loss rise by at most this share.
    omega : float, optional
        Take the least ``loss + omega × W1``.
    monotone : bool or dict, default True
        Keep the directions that the model declares or is found to have. A dict adds your own, such as
        ``{"income": "down"}`` if the score never rises with income. False keeps none.
    amplify_proxies : bool, default False
        Let the effect of a close proxy for a group grow.
    keep_calibration : bool, default False
        Choose only among models that stay calibrated.
    amount : str, optional
        The column with each row's sum of money, to report what is approved and lost.
    tiers : sequence of float, optional
        The scores that divide price tiers, to report who changes tier.
    freeze : str or sequence of str, optional
        Features that the correction must not read.
    shrink_only : bool, default False
        Never amplify a feature's effect.
    drivers : int, default 12
        The most features to adjust.
    search : {"default", "paper"}, default "default"
        ``"paper"`` is Algorithm 1 of Miroshnikov et al.
    transform : {"asymmetric", "global", "local"}, default "asymmetric"
        How numeric drivers are transformed.
    focal_point : {"median", "mean", "ks", "searched"}, default "median"
        What a transform pulls towards.
    bounds : (float, float), optional
        Limits on compression, by default 0.25 and 8. A low bound of 0.5 lets an effect at most double.
    calibration : {"linear", "isotonic", "spline", "logistic", "none"}, default "linear"
        The last step of the correction.
    calibrate_to : {"model", "labels"}, default "model"
        What that step approximates.
    thresholdout : bool, default False
        Guard the search for transforms with a reusable holdout.
    igd : {"audit", "enforce", "off"}, default "audit"
        Whether to flag likely individual bias, also change those decisions, or do neither.
    impact_target : float, default 0.8
        The impact ratio that the detector of individual bias aims for.
    detector : scikit-learn classifier, optional
        What learns to flag individual bias, in place of logistic regression.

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
    columns = read_keywords(favorable, keywords)
    settings = SearchSettings(
        method=search,
        transform=transform,
        focal_point=focal_point,
        bounds=_pair(bounds),
        calibration=calibration,
        calibrate_to=calibrate_to,
        shrink_only=shrink_only,
        thresholdout=thresholdout,
        monotone=isinstance(monotone, Mapping) or bool(monotone),
        amplify_proxies=bool(amplify_proxies),
        keep_calibration=bool(keep_calibration),
    )
    search_method(search)  # Refuses an unknown one before any work is done.
    given_directions = read_directions(monotone)
    target = Target(
        bias_cut=bias_cut,
        max_bias=max_bias,
        min_impact_ratio=min_impact_ratio,
        max_loss_increase=max_loss_increase,
        omega=omega,
    )
    rule = DecisionRule(*(None if value is None else float(value) for value in (threshold, approval_rate)))
    igd_options = IgdOptions(mode=igd, target=impact_target, classifier=detector)
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed is {seed}. Give a whole number from 0 to {2**31 - 1:,}.")
    seed = int(seed)

    progress("Reading the data", 0)
    portfolio, given = data if is_spark_frame(data) else None, columns
    if portfolio is not None:
        from evenscore.offline.spark.fit import check_on_all_rows, draw_sample

        data, columns = draw_sample(portfolio, given, seed=seed)
    table = as_table(data)
    terms = LoanTerms.read(table, amount, tiers)
    not_features = columns.not_features(table, column_names(drop))
    if model is not None:
        model = adapt_model(
            model,
            table,
            positive=keywords.get("positive"),
            not_features=not_features,
            allow_pickle=allow_pickle,
        )
    sample, split, hints = prepare(
        table, columns, model, not_features, settings, seed=seed, progress=progress
    )
    del table  # It is as large as the encoded rows.
    check_request(sample, settings, target, rule, igd_options)
    choice = DriverChoice(
        frozen=column_names(freeze),
        barred=tuple(not_features),
        numeric_only=search == "paper",
        most=int(drivers),
        top=top,
        thresholds=_pair(driver_thresholds),
        explainer=explainer,
        budget=explain_budget,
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
