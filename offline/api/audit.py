"""The audit: is a model biased, how sure are we, and which features cause it?"""

from pathlib import Path
from typing import Any

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import several
from evenscore.core.data.names import column_name
from evenscore.core.data.tables import as_table
from evenscore.core.models.registry import adapt_model
from evenscore.core.options import takes
from evenscore.offline.api.audit_steps.guards import (
    check_options,
    direction,
    for_selection_rates,
    with_groups_of,
)
from evenscore.offline.api.audit_steps.result import Audit
from evenscore.offline.api.audit_steps.rows import AuditedRows
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import warn_of_no_checks
from evenscore.offline.inputs.subject import RecordedDecisions, Subject
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.explanations.drivers import select_drivers
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.options import AuditOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.spark import is_spark_frame

__all__ = ["Audit", "audit"]


@takes(AuditOptions)
def audit(data: Any, *, progress: Progress = silent, **keywords: Any) -> Audit:
    """Measure the bias of a column of scores, a model or a bundle, and trace a model's bias to its features.

    Give one of `score`, `model`, `bundle` and `decision`. Nothing is changed or written.

    Parameters
    ----------
    data : path, TableFile, data frame, dict of columns or array
        The rows, which the model should not have been trained on. A frame may be pandas, Polars or Spark.
    progress : callable, optional
        Called with the name of each step, and the share of it that is done.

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
    options = AuditOptions.of(keywords)
    model, bundle, threshold = options.model, options.bundle, options.threshold
    drop, features = several(options.drop), several(options.features)
    score, decision = column_name(options.score, role="score"), column_name(options.decision, role="decision")
    chosen = () if options.selected is None else several(options.selected)
    sources = {"--score": score, "--model": model, "--bundle": bundle, "--decision": decision}
    values = sources | {
        "--threshold": threshold,
        "--approval-rate": options.approval_rate,
        "--amount": options.amount,
    }
    switches = {
        "--features": features,
        "--probe": options.probe,
        "--selected": chosen,
        "--tiers": several(options.tiers),
    }
    check_options(
        {flag: value is not None for flag, value in values.items()}
        | {flag: bool(value) for flag, value in switches.items()},
        on_spark=is_spark_frame(data),
    )
    own_references = options.reference not in ((), None)
    if isinstance(bundle, str | Path):
        bundle = Bundle.load(bundle, allow_pickle=options.allow_pickle)
    original_threshold = None
    if bundle:
        data = data if is_spark_frame(data) else as_table(data)
        keywords = with_groups_of(bundle, keywords, data.columns)
        threshold = (
            bundle.manifest.threshold if threshold is None and options.approval_rate is None else threshold
        )
        if threshold == bundle.manifest.threshold:
            from evenscore.offline.checks.run import fitted_original_threshold  # It brings the search.

            original_threshold = fitted_original_threshold(bundle)
    if options.against_highest:
        keywords = for_selection_rates(keywords, own_references=own_references)
    favorable = direction(options.favorable, bundle, decisions=decision is not None)
    columns = Columns.of(AuditOptions.of(keywords), favorable)
    request = BiasRequest(
        favorable=favorable,
        threshold=threshold,
        original_threshold=original_threshold,
        approval_rate=options.approval_rate,
        level=options.confidence,
        recorded=decision is not None,
        against_highest=options.against_highest,
        highest_as_reference=options.against_highest and not own_references,
        min_share=options.min_share,
        period=column_name(options.period, role="period"),
        period_length=options.period_length,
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
            allow_pickle=options.allow_pickle,
        )
        unchecked = warn_of_no_checks() if bundle else ()
        return Audit.of(msgspec.structs.replace(found, warnings=found.warnings + unchecked))

    progress("Reading the data", 0)
    table = as_table(data)
    not_features = columns.not_features(table, drop)
    if recorded is not None:
        subject = Subject.of_column(table, recorded, features, not_features, columns.not_missing)
    elif bundle is not None:
        subject = Subject.of_bundle(table, bundle)
    else:
        model = adapt_model(
            model,
            table,
            positive=columns.positive,
            exposure=columns.exposure,
            not_features=not_features,
            allow_pickle=options.allow_pickle,
        )
        subject = Subject.of_model(table, model, favorable)
    rows, terms = (
        AuditedRows.read(table, subject, columns, request),
        LoanTerms.read(table, options.amount, options.tiers),
    )
    del table  # It is as large as the encoded rows.

    progress("Measuring the bias", 0)
    facts, rows = rows.measure(columns, request, seed=options.seed)
    if bundle:
        progress("Checking the correction", 0)
        facts = rows.validate(bundle, facts, terms, seed=options.seed)
    explanations: tuple[Explanation, ...] = ()
    if subject.model:
        progress("Explaining the bias", 0)
        explanations = rows.explain(
            subject.model, favorable, options.explainer, budget=options.explain_budget, seed=options.seed
        )
    drivers = select_drivers(explanations, thresholds=options.driver_thresholds, top=options.top)
    facts = msgspec.structs.replace(facts, explanations=explanations, drivers=drivers)
    if options.probe:
        progress("Probing for changed decisions", 0)
        facts = rows.probe(facts, budget=options.probe_budget, seed=options.seed)
    return Audit.of(facts)
