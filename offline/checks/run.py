"""Running every check on a corrected model, for a fit or for a bundle under audit."""

from collections.abc import Collection
from dataclasses import replace

import msgspec
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.groups import Groups, comparison_name
from evenscore.core.data.schema import Rows
from evenscore.core.igd.detector import Detector
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.checks import outcomes, shapes
from evenscore.offline.checks.business import LoanTerms, business_cost
from evenscore.offline.checks.points import points_table
from evenscore.offline.checks.proxies import check_proxies
from evenscore.offline.checks.results import Validation
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.search.constraints import Constraints, find_constraints
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.selection import Target

SEARCH_FILE, REPORT_FILE = "search.json", "report.json"


def validate(
    scored: ScoredRows,
    constraints: Constraints,
    before: BiasReport,
    after: BiasReport,
    *,
    target: Target | None,
    searched: Collection[str],
    amplify_proxies: bool,
    terms: LoanTerms | None,
) -> Validation:
    """Test that what holds for the original holds for the scorer. ``searched`` are the target's groups."""
    policy, features, detector = scored.scorer.policy, scored.scorer.model.features, scored.scorer.detector
    linear = {
        comparison_name(each.attribute, value)
        for each in after.measured
        for value in (each.group, each.reference)
        if each.linear
    }
    calibration = outcomes.measure_calibration(scored)
    sample = scored.sample
    business = business_cost(
        sample.scores,
        scored.scores,
        sample.labels,
        sample.groups,
        sample.favorable,
        original_threshold=None if scored.scorer.threshold is None else scored.original_threshold,
        threshold=None if scored.original_threshold is None else scored.scorer.threshold,
        approval_rate=scored.approval_rate,
        terms=terms,
        corrected_tiers=terms and (terms.corrected_tiers or terms.tiers),
        level=scored.level,
        linear=linear,
    )
    columns = [*(each.column for each in policy.transforms), *(each.column for each in policy.effects)]
    return Validation(
        checks=(
            shapes.check_directions(scored, constraints),
            shapes.check_steps(scored, constraints),
            check_proxies(scored, constraints.proxies),
            outcomes.check_calibration(calibration),
            outcomes.check_share_approved(business),
            outcomes.check_target(scored, before, after, target, searched),
        ),
        calibration=calibration,
        business=business,
        changed=policy != Policy(),
        adjusted=tuple(features[column].name for column in dict.fromkeys(columns)),
        amplify_proxies=amplify_proxies,
        enforces=isinstance(detector, Detector) and detector.mode == "enforce",
        additive=constraints.additive,
        points=points_table(scored, constraints),
    )


class _Frontier(Struct):
    comparisons: tuple[str, ...] = ()
    constraints: Constraints | None = None


class _Settings(Struct):
    amplify_proxies: bool = False


class _Search(Struct):
    frontier: _Frontier = msgspec.field(default_factory=_Frontier)
    settings: _Settings = msgspec.field(default_factory=_Settings)


class _Selection(Struct):
    target: Target


class _Segment(Struct):
    name: str


class _Comparison(Struct):
    segments: tuple[_Segment, ...] = ()


class _Measured(Struct):
    threshold: float | None
    comparisons: tuple[_Comparison, ...]


class _Report(Struct):
    """With ``_Search``, the little that is read of a bundle's evidence. Every release has written it."""

    selection: _Selection | None = None
    before: _Measured | None = None


def _read_report(bundle: Bundle) -> _Report:
    return msgspec.json.decode(bundle.evidence.get(REPORT_FILE, b"{}"), type=_Report)


def validate_bundle(
    bundle: Bundle,
    rows: Rows,
    groups: Groups,
    *,
    labels: Vector | None,
    before: BiasReport,
    after: BiasReport,
    terms: LoanTerms | None = None,
    seed: int = 0,
) -> Validation:
    """Run a fit's checks on any bundle. ``before`` and ``after`` measure its model's scores and its own."""
    search = msgspec.json.decode(bundle.evidence.get(SEARCH_FILE, b"{}"), type=_Search)
    report = _read_report(bundle)
    model, manifest = bundle.model, bundle.manifest
    scorer = Scorer(model, manifest.policy, after.favorable, after.threshold, manifest.detector)
    target = None
    if report.before and report.selection:
        segments = {segment.name for each in report.before.comparisons for segment in each.segments}
        if segments == {segment.name for each in after.measured for segment in each.segments}:
            target = report.selection.target

    stored = search.frontier.constraints or Constraints()
    given = {each.feature: each.way for each in stored.directions if each.source == "given"}
    sample = Sample(model, rows, groups, after.favorable, labels)
    scored = ScoredRows(sample, scorer, scorer.mitigated(rows), before.threshold, after.approval_rate)
    return validate(
        replace(scored, level=after.level, seed=seed),
        find_constraints(model, rows.values, groups, given=given, seed=seed),
        before,
        after,
        target=target,
        searched=search.frontier.comparisons,
        amplify_proxies=search.settings.amplify_proxies,
        terms=terms,
    )
