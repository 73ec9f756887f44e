"""Running every check on a corrected model, for a fit or for a bundle under audit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from evenscore.core.arrays import Vector
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.groups import Groups, comparison_name
from evenscore.core.data.schema import Rows
from evenscore.core.data.segments import Segment
from evenscore.core.igd.detector import Detector
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.checks import outcomes, shapes
from evenscore.offline.checks.business import LoanTerms, business_cost
from evenscore.offline.checks.points import points_table
from evenscore.offline.checks.proxies import check_proxies, check_sizes
from evenscore.offline.checks.results import CalibrationChange, Check, Validation
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.options import FitOptions
from evenscore.offline.search.constraints import Constraints, find_constraints
from evenscore.offline.search.cut_offs import CutOff
from evenscore.offline.search.directions import keeps_directions, read_directions
from evenscore.offline.search.outcomes import Evaluator
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saved import StoredSearch, stored_target
from evenscore.offline.search.target import Target


class Checked(NamedTuple):
    checks: tuple[Check, ...]
    calibration: CalibrationChange | None


@dataclass(frozen=True)
class CheckPlan:
    """What a corrected model is held to. ``searched`` names the groups that the target covers."""

    constraints: Constraints
    options: FitOptions
    target: Target
    searched: Collection[str]

    def run(self, scored: ScoredRows) -> Checked:
        """Test that what holds for the original holds for the scorer."""
        constraints, options, target, searched = self.constraints, self.options, self.target, self.searched
        compared, scores = scored.sample.comparable(), scored.judged_scores
        names = {comparison_name(each.attribute, each.group): each for each in compared.groups.comparisons}
        aimed_at = replace(
            compared.groups, comparisons=tuple(names[each] for each in names if each in searched)
        )
        limits = Evaluator(replace(compared, groups=aimed_at), scored.cut_offs, target).limits(scores)
        calibration = outcomes.measure_calibration(scored)
        checks = (
            _waived(shapes.check_directions(scored, constraints), not keeps_directions(options.monotone)),
            shapes.check_steps(scored, constraints),
            _waived(check_proxies(scored, constraints.proxies), options.amplify_proxies),
            _waived(
                outcomes.check_calibration(scored, calibration, to_labels=options.calibrate_to == "labels"),
                not options.keeps_calibration,
            ),
            outcomes.check_share_approved(scored),
            outcomes.check_target(
                limits, [each for each in searched if each not in names and target.limits_bias]
            ),
            outcomes.check_harm(Evaluator(compared, scored.cut_offs, target).harms(scores)),
            check_sizes(scored, options.most_growth),
        )
        return Checked(checks, calibration)

    def validation(
        self, scored: ScoredRows, checked: Checked, after: BiasReport, terms: LoanTerms | None
    ) -> Validation:
        """Add to the checks what the correction costs the business, and a scorecard's points."""
        sample, scorer = scored.sample, scored.scorer
        cuts = sorted(
            zip(scored.cut_offs, scored.judged_cuts, strict=True), key=lambda pair: pair[0].original
        )
        thresholds = next(
            ((each.original, cut) for each, cut in cuts if each.role == "threshold"), (None, None)
        )
        if scored.cut_offs[0].role != "threshold" and scored.cross_fitted is not None:
            thresholds = None, None
        business = business_cost(
            sample.scores,
            scored.judged_scores,
            sample.labels,
            sample.groups,
            sample.favorable,
            original_threshold=thresholds[0],
            threshold=thresholds[1],
            approval_rate=scored.cut_offs[0].share,
            terms=terms,
            corrected_tiers=[cut for each, cut in cuts if each.role == "tier"],
            level=scored.level,
            linear={
                comparison_name(each.attribute, value)
                for each in after.measured
                for value in (each.group, each.reference)
                if each.linear
            },
        )
        return Validation(
            checks=checked.checks,
            calibration=checked.calibration,
            business=business,
            changed=scorer.policy != Policy(),
            adjusted=tuple(scorer.model.features[column].name for column in scored.adjusted),
            amplify_proxies=bool(self.options.amplify_proxies),
            enforces=isinstance(scorer.detector, Detector) and scorer.detector.mode == "enforce",
            additive=self.constraints.additive,
            points=points_table(scored, self.constraints),
        )


def validate_bundle(
    bundle: Bundle,
    rows: Rows,
    groups: Groups,
    *,
    labels: Vector | None,
    before: BiasReport,
    after: BiasReport,
    terms: LoanTerms | None = None,
    segments: Sequence[Segment] = (),
    exposures: Vector | None = None,
    seed: int = 0,
) -> Validation:
    """Run a fit's checks on any bundle. ``before`` and ``after`` measure its model's scores and its own."""
    model, manifest, stored = bundle.model, bundle.manifest, StoredSearch.read(bundle)
    options = FitOptions.of(stored.declared() if stored else {"favorable": after.favorable})
    sample = Sample(model, rows, groups, after.favorable, labels, segments, exposures)
    scorer = Scorer(model, manifest.policy, after.favorable, after.threshold, manifest.detector)

    cuts = []
    if before.threshold is not None and after.threshold is not None:
        cuts.append((CutOff("threshold", True, before.threshold, 0).on(sample), after.threshold))
    if not (cuts and cuts[0][0].divides):
        cuts.insert(0, (CutOff("suggested", False, 0.0, after.approval_rate), 0.0))
    if terms:
        tiers = zip(terms.tiers, terms.corrected_tiers or terms.tiers, strict=True)
        cuts += [(CutOff("tier", True, tier, 0).on(sample), corrected) for tier, corrected in tiers]
    cut_offs, corrected_cuts = zip(*cuts, strict=True)
    scored = ScoredRows(sample, scorer, cut_offs, corrected_cuts, level=after.level, seed=seed)

    # Other rows put other borderline proxies and directions over the line, which would fail by chance.
    constraints = stored.frontier.constraints if stored and stored.options is not None else None
    if constraints is None:
        given = read_directions(options.monotone)
        constraints = find_constraints(model, rows.values, groups, given=given, seed=seed)
    target = stored_target(bundle, {segment.name for each in after.measured for segment in each.segments})
    plan = CheckPlan(constraints, options, target, stored.frontier.comparisons if stored else ())
    return plan.validation(scored, plan.run(scored), after, terms)


def _waived(check: Check, lifted: bool) -> Check:
    return msgspec.structs.replace(check, waived=True) if lifted else check
