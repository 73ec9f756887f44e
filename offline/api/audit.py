"""The audit: is a model biased, how sure are we, and which features cause it?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import msgspec
import numpy as np

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.names import column_name, find_name
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import threshold_for
from evenscore.core.models.registry import adapt_model
from evenscore.offline.api.keywords import ColumnKeywords, column_names, read_keywords, shared_keywords
from evenscore.offline.bias.measures import check_settings, measure
from evenscore.offline.explanations import Explanation, Method, explain
from evenscore.offline.explanations.drivers import select_drivers
from evenscore.offline.explanations.predictors import predictor_biases
from evenscore.offline.inputs.hints import warn_about, warn_if_undecided
from evenscore.offline.inputs.subject import Subject
from evenscore.offline.progress import Progress, silent
from evenscore.offline.provenance import data_hash, versions
from evenscore.offline.results.audit import AuditFacts
from evenscore.offline.spark import is_spark_frame

if TYPE_CHECKING:  # It brings Matplotlib, which an audit without a report does without.
    from evenscore.offline.report.reports import AuditReport


class Audit(AuditFacts, frozen=True, kw_only=True):
    """What ``audit`` found, and its report."""

    @classmethod
    def of(cls, facts: AuditFacts) -> "Audit":
        return cls(**msgspec.structs.asdict(facts))

    @property
    def report(self) -> "AuditReport":
        """The findings in words, the plots, and the page that ``save`` writes."""
        from evenscore.offline.report.reports import AuditReport

        return AuditReport.of(self)


@shared_keywords
def audit(
    data: Any,
    *,
    score: str | None = None,
    model: Any = None,
    bundle: Bundle | str | Path | None = None,
    favorable: Favorable | None = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    confidence: float = 0.95,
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

    Give one of `score`, `model` and `bundle`. Nothing is changed or written.

    Parameters
    ----------
    score : str, optional
        A column of scores.
    model : fitted model, path, Endpoint or callable, optional
        A model to score the rows with. Its bias is also traced to its features.
    bundle : Bundle or path, optional
        A bundle, whose scores are measured beside its model's own. It brings its direction, threshold and
        groups.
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
    >>> import evenscore
    >>> rows = {"score": [0.7] * 50 + [0.4] * 50, "sex": ["male"] * 50 + ["female"] * 50}
    >>> found = evenscore.audit(rows, score="score", group="sex", reference="male", favorable="high")
    >>> round(found.comparisons[0].w1, 3)
    0.3
    """
    drop, features = column_names(drop), column_names(features)
    score = column_name(score, role="score")
    _check_request(score, model, bundle, features=features, probe=probe, seed=seed)
    check_settings(threshold=threshold, approval_rate=approval_rate, level=confidence)
    if threshold is not None and approval_rate is not None:
        raise InputError("--threshold and --approval-rate both set the cut-off. Give only one.")
    if isinstance(bundle, str | Path):
        bundle = Bundle.load(bundle, allow_pickle=allow_pickle)
    if bundle:
        keywords = _with_groups_of(bundle, keywords)
    favorable = _direction(favorable, bundle)
    columns = read_keywords(favorable, keywords)

    if is_spark_frame(data):
        from evenscore.offline.spark.audit import audit_frame

        if features or probe:
            raise InputError("--features and --probe need rows, which stay on Spark. Use them on a sample.")
        found = audit_frame(
            data,
            columns,
            score=score,
            model=model,
            bundle=bundle,
            drop=drop,
            threshold=threshold,
            approval_rate=approval_rate,
            level=confidence,
            allow_pickle=allow_pickle,
        )
        return Audit.of(found)

    progress("Reading the data", 0)
    table = as_table(data)
    not_features = columns.not_features(table, drop)
    if score is not None:
        subject = Subject.of_column(table, score, features, not_features)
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
    labels, groups, segments = columns.read(table, subject.link)
    scores, rows = subject.scores, subject.rows
    hints = warn_about(
        table,
        features=subject.features if subject.scorer else (),
        values=rows.values if subject.scorer else rows.values[:, :0],
        labels=labels,
        scores=scores if subject.original_scores is None else subject.original_scores,
        group_columns=columns.groups.protected,
    )
    del table  # It is as large as the encoded rows.

    progress("Measuring the bias", 0)
    if approval_rate is not None:
        threshold = threshold_for(approval_rate, scores, groups.sample_weights, favorable)
    elif threshold is None and bundle:
        threshold = bundle.manifest.threshold
    measured: dict[str, Any] = {"labels": labels, "segments": segments, "level": confidence}
    bias = measure(scores, groups, favorable, threshold=threshold, approval_rate=approval_rate, **measured)
    hints += warn_if_undecided(scores, threshold)
    original = None
    if subject.original_scores is not None:
        measured |= {"threshold": threshold, "approval_rate": bias.approval_rate}
        original = measure(subject.original_scores, groups, favorable, **measured)

    explanations: tuple[Explanation, ...] = ()
    if subject.model:
        progress("Explaining the bias", 0)
        explanations = explain(
            subject.model,
            rows.values,
            groups,
            favorable,
            method=explainer,
            segments=segments,
            budget=explain_budget,
            unseen=rows.unseen,
            seed=seed,
        )
    drivers = select_drivers(explanations, thresholds=driver_thresholds, top=top)
    probes = None
    if probe and subject.scorer:
        from evenscore.offline import igd

        progress("Probing for changed decisions", 0)
        scorer, moved = replace(subject.scorer, threshold=bias.threshold), [each.column for each in drivers]
        probes = igd.probe(scorer, rows, groups, budget=probe_budget, drivers=moved or None, seed=seed)

    read = rows.values if subject.scorer else np.column_stack([scores, rows.values])
    return Audit(
        bias=bias,
        original=original,
        explanations=explanations,
        drivers=drivers,
        predictors=predictor_biases(subject.features, rows.values, groups, segments=segments),
        probe=probes,
        warnings=hints,
        declared=columns,
        provenance={
            "data_hash": data_hash(read, labels, groups, segments),
            **subject.origin,
            "seed": int(seed),
            "versions": versions(),
        },
    )


def _check_request(
    score: object, model: object, bundle: object, *, features: Sequence[str], probe: bool, seed: int
) -> None:
    sources = {"--score": score, "--model": model, "--bundle": bundle}
    given = [flag for flag, source in sources.items() if source is not None]
    if len(given) != 1:
        found = f", not {' and '.join(given)} together" if given else ""
        raise InputError(
            f"Say what to audit with one of --score COL, --model FILE and --bundle FOLDER{found}."
        )
    if score is not None and probe:
        raise InputError("--probe scores new rows, so it needs --model or --bundle in place of --score.")
    if score is None and features:
        raise InputError(f"--features goes with --score. With {given[0]}, every feature is measured.")
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give a whole number, 0 or more.")


def _with_groups_of(bundle: Bundle, given: ColumnKeywords) -> ColumnKeywords:
    """Take from a bundle whatever the user has not said about the groups."""
    attributes = [each for each in bundle.manifest.attributes if not each.parts]
    keywords = given.copy()
    if not any(map(given.get, ("group", "group_probabilities", "bands"))):
        keywords["group"] = [each.name for each in attributes]
    if not given.get("bands"):
        named = column_names(keywords.get("group") or ())
        keywords["bands"] = {
            each.name: each.edges for each in attributes if each.edges and find_name(each.name, named)
        }
    if given.get("reference") in ((), None):
        keywords["reference"] = {each.name: each.reference for each in attributes}
    return keywords


def _direction(favorable: Favorable | None, bundle: Bundle | None) -> Favorable:
    known = bundle.manifest.schema.favorable if bundle else favorable
    if known is None:
        raise InputError("Say which scores are good for a person, with --favorable high or --favorable low.")
    if favorable not in (None, known):
        raise InputError(
            f"--favorable is {favorable!r}, and the bundle was fitted with {known!r}. Leave it out."
        )
    favorable_sign(known)
    return known
