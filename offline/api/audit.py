"""The audit: is a model biased, how sure are we, and which features cause it?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.names import column_name
from evenscore.core.data.schema import Favorable
from evenscore.core.data.tables import as_table
from evenscore.core.models.registry import adapt_model
from evenscore.offline.api.audit_steps.guards import (
    check_options,
    direction,
    for_selection_rates,
    with_groups_of,
)
from evenscore.offline.api.audit_steps.result import Audit
from evenscore.offline.api.audit_steps.rows import AuditedRows
from evenscore.offline.api.keywords import ColumnKeywords, column_names, read_keywords, shared_keywords
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.inputs.hints import warn_of_no_checks
from evenscore.offline.inputs.subject import RecordedDecisions, Subject
from evenscore.offline.measure.explanations import Explanation, Method
from evenscore.offline.measure.explanations.drivers import select_drivers
from evenscore.offline.measure.periods import PeriodLength
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.measure.selection_rates import MIN_SHARE
from evenscore.offline.progress import Progress, silent
from evenscore.offline.spark import is_spark_frame

__all__ = ["Audit", "audit"]


@shared_keywords
def audit(
    data: Any,
    *,
    score: str | None = None,
    model: Any = None,
    bundle: Bundle | str | Path | None = None,
    decision: str | None = None,
    selected: object = None,
    favorable: Favorable | None = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    confidence: float = 0.95,
    against_highest: bool = False,
    min_share: float = MIN_SHARE,
    period: str | None = None,
    period_length: PeriodLength | None = None,
    amount: str | None = None,
    tiers: Sequence[float] = (),
    drop: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    explainer: Method = "pdp",
    explain_budget: int | None = None,
    top: int | None = None,
    driver_thresholds: tuple[float, float] | None = None,
    probe: bool = False,
    probe_budget: int = 10_000,
    seed: int = 0,
    allow_pickle: bool = False,
    progress: Progress = silent,
    **keywords: Unpack[ColumnKeywords],
) -> Audit:
    """Measure the bias of a column of scores, a model or a bundle, and trace a model's bias to its features.

    Give one of `score`, `model`, `bundle` and `decision`. Nothing is changed or written.

    Parameters
    ----------
    score : str, optional
        A column of scores.
    model : fitted model, path, Endpoint or callable, optional
        A model to score the rows with. Its bias is also traced to its features.
    bundle : Bundle or path, optional
        A bundle, whose scores are measured beside its model's own, and, except on Spark, given the checks of
        a fit. It brings its direction, threshold and groups.
    decision : str, optional
        A column of recorded decisions, in place of scores.
    selected : value or list, optional
        The values of `decision` that mean a person was selected. It is not needed for yes and no, or 1 and 0.
    against_highest : bool, default False
        Give each category's selection rate over the highest, as New York City's Local Law 144 asks. This
        needs no `reference`.
    min_share : float, default 0.02
        With `against_highest`: a category with a smaller share of the people is left out of the ratios.
    period : str, optional
        A column of dates, or of names of periods. Each period is also measured on its own.
    period_length : {"day", "week", "month", "quarter", "year"}, optional
        How dates are put together. Left out, it is the shortest that gives 13 periods or fewer.
    features : str or list of str
        With `score`: columns to compare between the groups.
    probe : bool, default False
        Search for inputs whose decision reverses when the person is put in the reference group.
    probe_budget : int, default 10000
        The most rows that the probe may ask the model to score.

    Returns
    -------
    Audit
        The figures, and their report.

    Examples
    --------
    >>> rows = {"score": [0.7] * 50 + [0.4] * 50, "sex": ["male"] * 50 + ["female"] * 50}
    >>> found = evenscore.audit(rows, score="score", group="sex", reference="male", favorable="high")
    >>> round(found.comparisons[0].w1, 3)
    0.3
    """
    drop, features = column_names(drop), column_names(features)
    score, decision = column_name(score, role="score"), column_name(decision, role="decision")
    chosen = () if selected is None else column_names(selected)
    sources = {"--score": score, "--model": model, "--bundle": bundle, "--decision": decision}
    values = sources | {"--threshold": threshold, "--approval-rate": approval_rate, "--amount": amount}
    switches = {
        "--features": features,
        "--probe": probe,
        "--selected": chosen,
        "--tiers": column_names(tiers),
    }
    check_options(
        {flag: value is not None for flag, value in values.items()}
        | {flag: bool(value) for flag, value in switches.items()},
        seed=seed,
        on_spark=is_spark_frame(data),
    )
    own_references = keywords.get("reference") not in ((), None)
    if isinstance(bundle, str | Path):
        bundle = Bundle.load(bundle, allow_pickle=allow_pickle)
    original_threshold = None
    if bundle:
        data = data if is_spark_frame(data) else as_table(data)
        keywords = with_groups_of(bundle, keywords, data.columns)
        threshold = bundle.manifest.threshold if threshold is None and approval_rate is None else threshold
        if threshold == bundle.manifest.threshold:
            from evenscore.offline.checks.run import fitted_original_threshold  # It brings the search.

            original_threshold = fitted_original_threshold(bundle)
    if against_highest:
        keywords = for_selection_rates(keywords, own_references=own_references)
    favorable = direction(favorable, bundle, decisions=decision is not None)
    columns = read_keywords(favorable, keywords)
    request = BiasRequest(
        favorable=favorable,
        threshold=threshold,
        original_threshold=original_threshold,
        approval_rate=approval_rate,
        level=confidence,
        recorded=decision is not None,
        against_highest=against_highest,
        highest_as_reference=against_highest and not own_references,
        min_share=min_share,
        period=column_name(period, role="period"),
        period_length=period_length,
    )
    recorded = score if decision is None else RecordedDecisions(decision, chosen)

    if is_spark_frame(data):
        from evenscore.offline.spark.audit import audit_frame

        found = audit_frame(
            data,
            columns,
            request,
            score=recorded,
            model=model,
            bundle=bundle,
            drop=drop,
            allow_pickle=allow_pickle,
        )
        unchecked = warn_of_no_checks() if bundle else ()
        return Audit.of(msgspec.structs.replace(found, warnings=found.warnings + unchecked))

    progress("Reading the data", 0)
    table = as_table(data)
    not_features = columns.not_features(table, drop)
    if recorded is not None:
        subject = Subject.of_column(table, recorded, features, not_features)
    elif bundle is not None:
        subject = Subject.of_bundle(table, bundle)
    else:
        model = adapt_model(
            model,
            table,
            positive=keywords.get("positive"),
            not_features=not_features,
            allow_pickle=allow_pickle,
        )
        subject = Subject.of_model(table, model, favorable)
    rows, terms = AuditedRows.read(table, subject, columns, request), LoanTerms.read(table, amount, tiers)
    del table  # It is as large as the encoded rows.

    progress("Measuring the bias", 0)
    facts, rows = rows.measure(columns, request, seed=seed)
    if bundle:
        progress("Checking the correction", 0)
        facts = rows.validate(bundle, facts, terms, seed=seed)
    explanations: tuple[Explanation, ...] = ()
    if subject.model:
        progress("Explaining the bias", 0)
        explanations = rows.explain(subject.model, favorable, explainer, budget=explain_budget, seed=seed)
    drivers = select_drivers(explanations, thresholds=driver_thresholds, top=top)
    facts = msgspec.structs.replace(facts, explanations=explanations, drivers=drivers)
    if probe:
        progress("Probing for changed decisions", 0)
        facts = rows.probe(facts, budget=probe_budget, seed=seed)
    return Audit.of(facts)
