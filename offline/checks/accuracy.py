"""AUC, loss and equal opportunity, allowing for outcomes that are estimated and for exposures."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Comparison, Groups, standard_error
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import favorable_label
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.intervals import deviations
from evenscore.core.metrics.linear import LinearBias
from evenscore.core.metrics.performance import row_losses
from evenscore.core.metrics.wasserstein import excess_mass, mid_ranks
from evenscore.core.models.links import Loss
from evenscore.offline.checks.estimates import Statistic, mean_of
from evenscore.offline.checks.unknown_outcomes import FilledLabels, fill_labels
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.results import BiasReport, GroupBias, SegmentBias

_Bounded = TypeVar("_Bounded", GroupBias, SegmentBias, LinearBias)


@dataclass(frozen=True)
class Accuracy:
    """What scores are judged against. ``loss`` is the model's, and a label is the total for its exposure.

    ``segment_labels`` has the outcome of each segment of a criterion such as equal opportunity.
    """

    labels: FilledLabels
    loss: Loss | None = None
    exposures: Vector | None = None
    segment_labels: tuple[float, ...] = ()

    @classmethod
    def of(
        cls,
        columns: Columns,
        labels: Vector | None,
        groups: Groups,
        scores: Sequence[Vector],
        loss: Loss | None,
        exposures: Vector | None,
    ) -> "Accuracy":
        """Estimate unknown outcomes from ``scores``, of which the first is the original model's."""
        labels = np.full(len(scores[0]), np.nan) if labels is None else labels
        good = favorable_label(columns.favorable)
        by_criterion = {"equal-opportunity": (good,), "equalized-odds": (good, 1 - good)}
        filled = fill_labels(labels, scores[0], groups.sample_weights, scores[1:])
        return cls(filled, loss, exposures, by_criterion.get(columns.criterion, ()))

    @property
    def deviance(self) -> Loss | None:
        """Give the loss of prices. Poisson's suits any rate, so it stands in for one that is not known."""
        if self.loss and self.loss.is_for_prices:
            return self.loss
        return None if self.exposures is None else Loss("Poisson")

    def figures(self, scores: Vector, groups: Groups) -> dict[str, Statistic]:
        """Give "auc" and "loss", as far as they mean anything for these labels and scores."""
        labels, weights = self.labels, groups.sample_weights * self.labels.known * ~np.isnan(scores)
        if labels.withheld or not weights.any():
            return {}
        scores = np.nan_to_num(scores, nan=np.nanmin(scores))
        if deviance := self.deviance:
            exposures = 1.0 if self.exposures is None else self.exposures
            rates = np.where(weights > 0, labels.ones / exposures, 1.0)
            if scores.min() < 0 or rates.min() < 0 or (deviance.family == "gamma" and not rates.all()):
                return {}
            return {"loss": mean_of(deviance.deviance(rates, scores), weights * exposures, groups.people)}
        on_scale = not (self.loss and self.loss.family == "ranking")
        if not labels.binary:
            errors = row_losses(scores, labels.ones, probabilities=False)
            return {"loss": mean_of(errors, weights, groups.people)} if on_scale else {}

        def among(label: int, values: Vector | float) -> Statistic:
            ones = labels.total(weights * values, groups.people)
            return ones if label else Statistic.sum_of(weights * values) - ones

        figures, places = {}, np.unique(scores, return_inverse=True)[1]
        masses = [weighted_counts(places, weights * each, 0) for each in (1 - labels.ones, labels.ones)]
        if all(map(np.any, masses)):  # Each class's mean rank among the other, as DeLong has it.
            beaten, beating = (among(y, mid_ranks(masses[1 - y])[places]) / among(y, 1.0) for y in (1, 0))
            figures["auc"] = replace_fields(beaten - beating, value=beaten.value)
        if on_scale and scores.min() >= 0 and scores.max() <= 1:
            no, yes = (among(y, row_losses(scores, y, probabilities=True)) for y in (0, 1))
            figures["loss"] = (no + yes) / Statistic.sum_of(weights)
        return figures

    def segments(self, segments: Sequence[Segment], groups: Groups) -> tuple[Segment, ...]:
        """Put the rows whose outcome is estimated into the segments of a criterion."""
        if not self.segment_labels:
            return tuple(segments)
        if self.labels.withheld:
            raise InputError(
                "--criterion compares people with the same outcome. Outcomes are missing mostly at one end "
                "of the scores, and those that are known are too few to estimate the rest. Leave it out."
            )
        outcomes = self.labels.rounded(groups)
        return tuple(
            replace_fields(each, mask=outcomes == label)
            for each, label in zip(segments, self.segment_labels, strict=True)
        )

    def restate(
        self, bias: BiasReport, scores: Vector, groups: Groups, segments: Sequence[Segment] = ()
    ) -> BiasReport:
        """Amend a measurement of these scores, which took the known outcomes as they stand."""
        unknown, deviance = self.labels.unknown, self.deviance
        if self.loss and self.loss.family == "ranking":
            bias = replace(bias, loss=None, loss_name=None)
        if not deviance and (unknown is None or unknown.treatment == "left out"):
            return replace(bias, unknown_outcomes=unknown)
        found = {name: each.estimate(bias.level) for name, each in self.figures(scores, groups).items()}
        name = f"{deviance.family} deviance" if deviance else bias.loss_name
        auc, loss = found.get("auc"), found.get("loss") if name else None
        estimated, comparisons = self.labels.estimated.any(), bias.comparisons
        if unknown and estimated and self.segment_labels:
            unknown = replace(unknown, in_segments=True)
            comparisons = tuple(
                self._widened(each, scores, groups, own, segments, bias.level)
                if isinstance(each, GroupBias)
                else each
                for each, own in zip(comparisons, groups.comparisons, strict=True)
            )
        return replace(
            bias,
            auc=auc.value if auc else None,
            loss=loss.value if loss else None,
            loss_name=name if loss else None,
            auc_range=auc if estimated else None,
            loss_range=loss if estimated else None,
            unknown_outcomes=unknown,
            comparisons=comparisons,
        )

    def distance_influences(
        self, scores: Vector, groups: Groups, comparison: Comparison, segments: Sequence[Segment]
    ) -> tuple[Vector, Vector, Vector]:
        """Give each row's influence on W1, on W1 of the ranks, and on W1 through the estimates alone.

        Each is a difference of means, once the sign of the gap is known.
        """
        scored = ~np.isnan(scores)
        support, places = np.unique(np.nan_to_num(scores, nan=np.nanmin(scores)), return_inverse=True)
        pair = [own * scored for own in groups.weights(comparison)]
        sampling, estimating = np.zeros((2, 2, len(scores)))
        for place, segment in enumerate(segments or [Segment.everyone(len(scores))]):
            everyone = groups.sample_weights * scored * segment.mask
            masses = [weighted_counts(places, own * segment.mask, len(support)) for own in pair]
            gaps = excess_mass(*masses).cumsum()[:-1]
            for kind, positions in enumerate(
                [support, mid_ranks(weighted_counts(places, everyone, len(support)))]
            ):
                area = np.append(0, (np.sign(gaps) * np.diff(positions)).cumsum())[places]
                for share, own in zip((segment.weight, -segment.weight), pair, strict=True):
                    inside = own * segment.mask
                    pulls = share * own * (area - np.average(area, weights=inside)) / inside.sum()
                    sampling[kind] += pulls * segment.mask
                    if self.segment_labels:
                        estimating[kind] += self.labels.influence(pulls, scatter=False) * (
                            2 * self.segment_labels[place] - 1
                        )
            # Every row also moves the ranks of the others.
            moved = np.convolve(np.pad(np.abs(gaps), 1), [0.5, 0.5], "valid")[places]
            sampling[1] += mean_of(moved, everyone).influence * segment.weight
        return sampling[0] + estimating[0], sampling[1] + estimating[1], estimating[0]

    def _widened(
        self,
        found: GroupBias,
        scores: Vector,
        groups: Groups,
        comparison: Comparison,
        segments: Sequence[Segment],
        level: float,
    ) -> GroupBias:
        """Stretch W1's intervals by the error of estimating who is in which segment."""
        error = standard_error(
            self.distance_influences(scores, groups, comparison, segments)[2], groups.people
        )
        stretch = np.hypot(1, deviations(level) * error / (found.high - found.w1 or 1))

        def wider(each: _Bounded) -> _Bounded:
            low, high = (float(each.w1 + stretch * (end - each.w1)) for end in (each.low, each.high))
            return replace(each, low=max(low, 0.0), high=high)

        linear = wider(found.linear) if found.linear else None
        return replace(wider(found), linear=linear, segments=tuple(map(wider, found.segments)))
