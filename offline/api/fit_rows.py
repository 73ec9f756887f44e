"""From a fit's options and a table to a model with its rows, and from their scores to figures."""

from dataclasses import dataclass, replace
from os import PathLike

import msgspec
import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.names import several
from evenscore.core.data.tables import Table, TableFile, as_table
from evenscore.core.errors import InputError, as_written, listing, warn
from evenscore.core.models.links import Link, to_score
from evenscore.core.models.model import Model
from evenscore.core.policy.transforms import LEAST_LOCAL_COMPRESSION
from evenscore.offline.checks.accuracy import Accuracy
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.checks.prices import are_prices, with_prices
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import warn_about
from evenscore.offline.inputs.split import Split, split_rows
from evenscore.offline.inputs.training import train_model
from evenscore.offline.measure.measures import check_settings, measure
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.options import FitOptions
from evenscore.offline.progress import Progress
from evenscore.offline.provenance import data_hash
from evenscore.offline.search.constraints import Constraints, find_constraints
from evenscore.offline.search.cut_offs import CutOff, decision_cut_off
from evenscore.offline.search.directions import read_directions
from evenscore.offline.search.run import search_method
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.target import Target

_HINT_ROWS = 20_000


@dataclass(frozen=True)
class FitRows:
    """A model with all that was read of a table. ``barred`` are the columns that have another role."""

    sample: Sample
    columns: Columns
    terms: LoanTerms
    barred: tuple[str, ...]
    data_hash: str
    warnings: tuple[str, ...]

    def take(self, which: Indices) -> "FitRows":
        return replace(self, sample=self.sample.take(which), terms=self.terms.take(which))

    def measure_original(self, cut_offs: tuple[CutOff, ...]) -> BiasReport:
        """Measure the original model as an audit does, with impact ratios at the leading cut-off."""
        lead, decision = cut_offs[0], decision_cut_off(cut_offs)
        follows_threshold = lead is decision and lead == lead.on(self.sample)
        share = lead.share if lead.divides and not follows_threshold else None
        return self._measure(self.sample.scores, decision.original if decision else None, share, cut_offs)

    def measure_corrected(self, scored: ScoredRows, before: BiasReport) -> BiasReport:
        """Measure the corrected model at the same share approved."""
        decision = decision_cut_off(scored.cut_offs)
        threshold = scored.judged_cuts[scored.cut_offs.index(decision)] if decision else None
        after = self._measure(scored.judged_scores, threshold, before.approval_rate, scored.cut_offs)
        return msgspec.structs.replace(after, threshold=scored.scorer.threshold) if decision else after

    def _measure(
        self,
        scores: Vector,
        threshold: float | None,
        approval_rate: float | None,
        cut_offs: tuple[CutOff, ...],
    ) -> BiasReport:
        sample, groups = self.sample, self.sample.groups
        accuracy = Accuracy.of(
            self.columns, sample.labels, groups, [sample.scores], sample.model.loss, sample.exposures
        )
        prices = are_prices(accuracy, sample.favorable) and not any(each.given for each in cut_offs)
        bias = measure(
            scores,
            groups,
            sample.favorable,
            labels=sample.labels,
            segments=sample.segments,
            threshold=threshold,
            approval_rate=0.5 if prices else approval_rate,
        )
        bias = accuracy.restate(bias, scores, groups, sample.segments)
        if not prices:
            return bias
        original = None if scores is sample.scores else sample.scores
        return with_prices(
            bias, scores, groups, labels=sample.labels, exposures=sample.exposures, original=original
        )


def check_options(options: FitOptions) -> None:
    """Refuse what no data could make sense of, before any is read."""
    search_method(options.method)
    read_directions(options.monotone)
    Target.of(options)
    if options.threshold is not None and options.approval_rate is not None:
        raise InputError("--threshold and --approval-rate both set the cut-off. Give only one.")
    check_settings(threshold=options.threshold, approval_rate=options.approval_rate, level=0.95)
    low, high = options.compression_bounds
    least = LEAST_LOCAL_COMPRESSION if options.transform == "local" else 0
    if not least < low < high < float("inf"):
        raise InputError(
            f"--bounds allows compressions from {low:g} to {high:g}. The low bound must be above {least}, "
            "and the high bound above that."
        )
    if options.calibration == "quantile" and options.calibrate_to == "labels":
        raise InputError(
            "--calibration quantile keeps the original's scores. Leave out --calibrate-to labels."
        )


def read_rows(
    table: Table, columns: Columns, options: FitOptions, model: Model | None, progress: Progress
) -> tuple[FitRows, Split]:
    """Read and split the rows, and warn about likely mistakes. Without a model, load or train one."""
    barred = columns.not_features(table, several(options.drop))
    if model is None and options.model is not None:
        model = columns.adapt(options.model, table, barred, allow_pickle=options.allow_pickle)
    terms, exposures = LoanTerms.read(table, options.amount, options.tiers), columns.exposures(table)
    labels, groups, segments = columns.read(table, model)
    split = split_rows(
        groups,
        labels,
        trains=model is None,
        cross_fits=options.method == "default",
        reads_labels=options.method == "paper"
        or options.calibrate_to == "labels"
        or columns.criterion != "parity",
        seed=options.seed,
    )
    features = table.infer_features(without=barred) if model is None else model.features
    rows = table.encode(features)
    margins = None if model is None else model.margins(rows.values, rows.unseen)
    some = np.sort(np.random.default_rng(options.seed).permutation(len(table))[:_HINT_ROWS])
    hints = warn_about(
        table.take(some),
        columns,
        features=features,
        values=rows.values[some],
        labels=None if labels is None else labels[some],
        scores=None if model is None or margins is None else to_score(margins[some], model.link),
        model=model,
    )
    if model is None:
        if labels is None:
            raise InputError("Give --model, or give --label so that a model can be trained.")
        progress("Training a model", 0)
        link: Link = "logit" if columns.positive is not None else "identity" if exposures is None else "log"
        time = 1 if exposures is None else exposures
        rates, weights = labels / time, groups.sample_weights * time
        model = train_model(
            features, rows.values, rates, weights, rows=split.training, link=link, seed=options.seed
        )

    sample = Sample(model, rows, groups, columns.favorable, labels, segments, exposures, margins)
    accuracy = Accuracy.of(columns, labels, groups, [sample.scores], model.loss, exposures)
    sample = replace(sample, segments=accuracy.segments(segments, groups), known_margins=sample.margins)
    _check_scores(sample, options)
    digest = data_hash(rows.values, labels, groups, segments)
    return FitRows(sample, columns, terms, tuple(barred), digest, hints), split


def read_test(
    data: object, rows: FitRows, columns: Columns, options: FitOptions, progress: Progress
) -> FitRows:
    """Read ``--test`` as ``data`` was read. Its outcomes may not be known yet."""
    test = options.test
    if isinstance(data, TableFile) and isinstance(test, str | PathLike):
        test = replace(data, path=test)  # type: ignore[arg-type]
    try:
        table = as_table(test)
        if columns.label and not table.has(columns.label) and columns.criterion == "parity":
            columns = msgspec.structs.replace(columns, label=None)
        later = read_rows(table, columns, options, rows.sample.model, progress)[0]
    except InputError as error:
        raise InputError(f"In the rows of --test: {as_written(error)}") from error
    if later.data_hash == rows.data_hash:
        raise InputError("--test has the rows of the fit itself. Give rows from another time.")
    if not later.sample.groups.sufficient:
        least = later.sample.groups.min_group_size
        raise InputError(f"--test has too few rows: a comparison needs {least:,} on each side. Give more.")
    return later


def searchable(sample: Sample, split: Split) -> Sample:
    """Keep the comparisons that have enough rows to search and to select on."""
    parts = [sample.take(rows) for rows in (split.selection, split.search)]
    enough = [part.comparable().groups.comparisons for part in parts]
    if kept := tuple(each for each in enough[0] if each in enough[1]):
        return replace(sample, groups=replace(sample.groups, comparisons=kept))
    largest = max(sample.groups.comparisons, key=lambda each: sample.groups.members[each.group_column])

    def sizes(groups: Groups) -> Vector:
        return np.minimum(groups.members, groups.effective_sizes)[
            [largest.group_column, largest.reference_column]
        ]

    counts = {each.name: sizes(parts[0].groups.take(each.mask)) for each in parts[0].segments}
    name = min(counts, key=lambda each: counts[each].min())
    raise InputError(
        f"There is insufficient data to fit. The {len(split.selection):,} rows that select the model count "
        f"{counts[name][0]:,.0f} of {largest.group!r} and {counts[name][1]:,.0f} of {largest.reference!r}"
        f"{f' in the segment {name!r}' if name else ''}, where each needs {sample.groups.min_group_size:,}. "
        "Give more rows, merge small groups, or lower --min-group-size."
    )


def examine_model(sample: Sample, options: FitOptions) -> tuple[Constraints, tuple[str, ...]]:
    """Find what the correction is to keep, and warn of a given direction that the original breaks."""
    constraints = find_constraints(
        sample.model,
        sample.rows.values,
        sample.groups,
        given=read_directions(options.monotone),
        linked=options.linked_names,
        seed=options.seed,
    )
    if not (broken := [each.feature for each in constraints.directions if not each.holds]):
        return constraints, ()
    warning = (
        f"The original model is not monotone in {listing(broken)}. The correction adds no reversal of "
        "its own, but cannot remove the model's. Retrain it with monotone constraints for that."
    )
    warn(warning)
    return constraints, (warning,)


def _check_scores(sample: Sample, options: FitOptions) -> None:
    """Refuse options that this model, or the lack of labels, makes meaningless."""
    probability, threshold = sample.link == "logit", options.threshold
    decides = probability or threshold is not None or options.approval_rate is not None
    if probability and threshold is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold is {threshold:g}, and the scores are probabilities. Give 0 to 1.")
    if options.min_impact_ratio is not None and not decides:
        raise InputError("--min-impact-ratio is about decisions. Give --threshold or --approval-rate.")
    if options.igd == "enforce" and not decides:
        raise InputError("--igd enforce changes decisions, so it needs --threshold or --approval-rate.")
    if options.calibration == "logistic" and not probability:
        raise InputError("--calibration logistic is for probabilities. Choose linear, isotonic or spline.")
    needed = sample.groups.min_group_size
    if sample.labels is not None and (labelled := np.count_nonzero(~np.isnan(sample.labels))) < needed:
        raise InputError(f"Only {labelled} rows have a label, and {needed} are needed. Leave out --label.")
    if options.calibrate_to == "labels" and not sample.has_label_loss:
        raise InputError("--calibrate-to labels needs --label, on the same scale as the scores.")
    if options.max_loss_increase is not None and not probability and sample.labels is None:
        raise InputError(
            "These scores are not probabilities, so a limit on their loss needs --label. Give that, or use "
            "--max-gini-loss."
        )
