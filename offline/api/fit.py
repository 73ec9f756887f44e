"""Finding a fairer version of a model, and making it a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from evenscore.core.data.group_spec import GroupSpec
from evenscore.core.data.groups import MIN_GROUP_SIZE
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Criterion
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.models.registry import adapt_model
from evenscore.offline.api.audit import Audit
from evenscore.offline.api.fit_steps.conclusion import Fit, conclude
from evenscore.offline.api.fit_steps.guards import check_request
from evenscore.offline.api.fit_steps.preparation import prepare
from evenscore.offline.explanations import Method as Explainer
from evenscore.offline.igd import IgdOptions
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.split import Split, searchable
from evenscore.offline.progress import Progress, silent
from evenscore.offline.results.fit import SavedSearch
from evenscore.offline.search import DecisionRule, Sample, SearchSettings
from evenscore.offline.search import search as run_search
from evenscore.offline.search.driver_choice import DriverChoice
from evenscore.offline.search.frontier import Method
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


def fit(
    data: Any,
    *,
    favorable: Favorable,
    model: Any = None,
    label: str | None = None,
    positive: object = None,
    drop: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    reference: object = (),
    group_probabilities: str | Sequence[str] = (),
    intersections: bool = False,
    weight: str | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    criterion: Criterion = "parity",
    segment: str | None = None,
    segment_weights: Mapping[str, float] | None = None,
    bias_cut: float | None = None,
    max_bias: float | None = None,
    min_impact_ratio: float | None = None,
    max_loss_increase: float | None = None,
    omega: float | None = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    freeze: str | Sequence[str] = (),
    shrink_only: bool = False,
    drivers: int = USUAL_DRIVERS,
    top: int | None = None,
    driver_thresholds: tuple[float, float] | None = None,
    explainer: Explainer = "pdp",
    explain_budget: int | None = None,
    search: Method = "default",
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
) -> Fit:
    """Search for a fairer post-processing of a model, select one, and measure it on held-out rows.

    ``data`` is a path, or pandas, Polars, NumPy or Spark data. ``model`` is a fitted model, a model file,
    an endpoint or a callable, and without one LightGBM is trained. The other keywords are the options of
    ``evenscore fit``. Nothing is written until ``bundle.save`` is called on the result, and a target that
    is out of reach raises nothing: check ``target_met``.
    """
    spec = GroupSpec.of(group, reference, group_probabilities, weight, intersections, min_group_size)
    columns = Columns.of(label, positive, favorable, spec, criterion, segment, segment_weights)
    settings = SearchSettings(
        method=search,
        transform=transform,
        focal_point=focal_point,
        bounds=_pair(bounds),
        calibration=calibration,
        calibrate_to=calibrate_to,
        shrink_only=shrink_only,
        thresholdout=thresholdout,
    )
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
    not_features = columns.not_features(table, _names(drop))
    if model is not None:
        model = adapt_model(
            model, table, positive=positive, not_features=not_features, allow_pickle=allow_pickle
        )
    sample, split, hints = prepare(
        table, columns, model, not_features, settings, seed=seed, progress=progress
    )
    del table  # It is as large as the encoded rows.
    check_request(sample, settings, target, rule, igd_options)
    choice = DriverChoice(
        frozen=_names(freeze),
        barred=tuple(not_features),
        numeric_only=search == "paper",
        most=int(drivers),
        top=top,
        thresholds=_pair(driver_thresholds),
        explainer=explainer,
        budget=explain_budget,
    )
    saved = _explore(sample, split, columns, choice, settings, rule, hints, seed, progress)
    result = conclude(saved, sample, split, target, igd_options, progress)
    if portfolio is None:
        return result
    all_rows = check_on_all_rows(result.bundle, result.facts.after, portfolio, given)
    return replace(result, all_rows=Audit.of(all_rows))


def _explore(
    sample: Sample,
    split: Split,
    columns: Columns,
    choice: DriverChoice,
    settings: SearchSettings,
    rule: DecisionRule,
    hints: tuple[str, ...],
    seed: int,
    progress: Progress,
) -> SavedSearch:
    progress("Explaining the bias", 0)
    compared = replace(sample, groups=searchable(sample.groups, sample.segments, split))
    searching, selecting = compared.take(split.search), compared.take(split.selection)
    explanations, drivers = choice.rank(searching, seed=seed)
    frontier = run_search(
        searching,
        selecting,
        drivers=[driver.column for driver in drivers],
        settings=settings,
        rule=rule,
        seed=seed,
        progress=progress,
    )
    return SavedSearch(
        data_hash=sample.data_hash(),
        seed=seed,
        columns=columns,
        settings=settings,
        driver_choice=choice,
        rule=rule,
        explanations=explanations,
        drivers=drivers,
        frontier=frontier,
        warnings=hints,
    )


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _pair(numbers: tuple[float, float] | None) -> tuple[float, float] | None:
    return None if numbers is None else (float(numbers[0]), float(numbers[1]))
