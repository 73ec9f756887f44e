"""The options of the offline commands, by topic and then by command. ``core.options`` says how they work."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

from evenscore.core.errors import InputError
from evenscore.core.options import (
    MIN_GROUP_SIZE,
    REQUIRED,
    Criterion,
    Favorable,
    Names,
    Options,
    PickleOption,
    comma_list,
    name_value_pairs,
    number_pair,
    option,
)

Explainer: TypeAlias = Literal["pdp", "individual", "shapley", "bias-game"]
PeriodLength: TypeAlias = Literal["day", "week", "month", "quarter", "year"]
TransformKind: TypeAlias = Literal["global", "asymmetric", "local"]
FocalPoint: TypeAlias = Literal["mean", "median", "ks", "searched"]
Calibration: TypeAlias = Literal["auto", "linear", "quantile", "isotonic", "spline", "logistic", "none"]
CalibrationTarget: TypeAlias = Literal["model", "labels"]

USUAL_GINI_LOSS = 0.025

_FAVORABLE = "Whether a high or a low score is good for the person."


def _columns(help: str) -> Any:
    return option((), help, "COL,COL", parse=comma_list)


def _bands(texts: Sequence[str]) -> dict[str, list[float]]:
    pairs = (text.rsplit("=", 1) for text in texts)
    return {name.strip(): list(map(float, edges.split(","))) for name, edges in pairs}


def _weights(texts: Sequence[str]) -> dict[str, float]:
    return {name: float(weight) for name, weight in name_value_pairs(texts).items()}


def _directions(texts: Sequence[str]) -> dict[str, str]:
    return {name: way.lower() for name, way in name_value_pairs(texts).items()}


def _notes(texts: Sequence[str]) -> dict[str, str]:
    pairs = [(key.strip(), text.strip()) for key, _, text in (each.partition("=") for each in texts)]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise ValueError("Each note needs a key of its own, and a text.")
    return dict(pairs)


def _day(given: date | str | None, flag: str) -> date | None:
    if not isinstance(given, str):
        return given.date() if isinstance(given, datetime) else given
    try:
        return date.fromisoformat(given)
    except ValueError:
        raise InputError(f"{flag} is {given!r}. Write a day as 2026-03-31.") from None


# Topics


class GroupOptions(Options, heading="Groups"):
    group: Names = _columns("The protected column, or several.")
    reference: Any = option(
        (),
        "The group that the others are compared with: one for each protected column, in order.",
        "VALUE",
        repeat=True,
    )
    group_probabilities: Names = _columns(
        "Columns with the probability of each group, such as proxy gives. --reference is one of them."
    )
    bands: Mapping[str, Sequence[float]] | None = option(
        None,
        "Make groups from a number: age with 40,62 gives three. The reference is the lowest band, unless "
        "--reference gives a number in another.",
        "COL=N,N",
        parse=_bands,
        repeat=True,
    )
    intersections: bool = option(False, "Also compare each combination of the groups.")
    min_group_size: int = option(MIN_GROUP_SIZE, "A group with fewer rows is insufficient data.", low=2)

    def arguments(self) -> list[str]:
        """Put references that are given by column in the columns' order, as the command takes them."""
        if not isinstance(self.reference, Mapping):
            return super().arguments()
        columns = [self.group] if isinstance(self.group, str) else self.group or ()
        lowest_bands = {name: min(edges) - 1 for name, edges in (self.bands or {}).items()}
        in_order = {**dict.fromkeys(columns), **lowest_bands, **self.reference}
        return self.of(self.given | {"reference": list(in_order.values())}).arguments()


class ColumnOptions(GroupOptions, heading="Outcomes and segments"):
    label: str | None = option(None, "The column with the outcome.", "COL")
    positive: Any = option(
        None,
        "The label that a high score predicts, or several as A,B. Leave it out for a regression.",
        "VALUE",
    )
    exposure: str | None = option(
        None, "Each row's time at risk. The label is the total for that time, and the score is a rate.", "COL"
    )
    not_missing: Any = option(
        (), "A number that looks like a code for a missing value, and is real.", "NUMBER", repeat=True
    )
    weight: str | None = option(None, "A column of sample weights.", "COL")
    id: str | None = option(
        None,
        "The column that tells people apart, if one may have several rows, or none. By default, an id column "
        "whose values repeat and never span two groups.",
        "COL",
    )
    criterion: Criterion = option(
        "parity",
        "Compare groups among everyone, among those with a favourable outcome, or within each outcome.",
    )
    segment: str | None = option(None, "Compare groups within each value of this column.", "COL")
    segment_weights: Mapping[str, float] | None = option(
        None,
        "The segments to use, and how much each counts. By default all count equally.",
        "north=2,south=1",
        parse=_weights,
    )
    drop: Names = _columns("Columns that are not features, for a model that does not name its own.")


class ModelOptions(PickleOption, heading="The model"):
    model: Any = option(
        None,
        "Your model: a LightGBM, XGBoost, CatBoost, ONNX, skops or pickle file, an MLflow folder or "
        "FILE.py:function. In Python, also a fitted model, a function or an Endpoint.",
        "FILE",
    )


class DecisionOptions(Options, heading="Decisions"):
    threshold: float | None = option(
        None, "The cut-off in use on the original score. Left out, it is 0.5 for a probability.", "SCORE"
    )
    approval_rate: float | None = option(
        None, "Set the threshold to approve this share of the rows.", "SHARE"
    )


class BusinessOptions(Options, heading="Decisions"):
    amount: str | None = option(None, "Each row's sum of money, to report what is approved and lost.", "COL")
    tiers: Sequence[float] = option(
        (),
        "The scores that divide tiers, to report each group's share of each, and who changes tier.",
        "SCORE,SCORE",
        parse=comma_list,
    )


class ShortlistOptions(Options, heading="Decisions"):
    shortlist: int | None = option(None, "Select the best K for each value of --per.", "K", low=1)
    per: str | None = option(None, "The column that names the vacancy, for --shortlist.", "COL")


class ExplanationOptions(Options, heading="Tracing bias to features"):
    explainer: Explainer = option(
        "pdp",
        "Partial dependence, individual bias explanations, marginal Shapley values, or Shapley values of the "
        "bias itself.",
    )
    explain_budget: int | None = option(
        None, "The most rows that the explainer may ask the model to score.", "ROWS", low=1
    )
    top: int | None = option(None, "Keep this many drivers in each direction.", low=1)
    driver_thresholds: tuple[float, float] | None = option(
        None,
        "A driver is a feature with a bias explanation above one of these, or else above 1% of the largest.",
        "POSITIVE,NEGATIVE",
        parse=number_pair,
    )


class ConfidenceOption(Options):
    confidence: float = option(0.95, "The level of the intervals.", "SHARE")


class NoteOption(Options):
    note: Mapping[str, str] | None = option(
        None,
        "A line for the report, such as owner=Retail risk, or its purpose or period.",
        "KEY=TEXT",
        parse=_notes,
        repeat=True,
    )


class SeedOption(Options):
    seed: int = option(0, "The same seed gives the same result.", low=0, high=2**31 - 1)


class TargetOptions(Options, heading="Other targets"):
    bias_cut: float | None = option(
        None,
        "Take the best model that removes at least this share of the W1 bias. 0 changes nothing.",
        "SHARE",
    )
    max_bias: float | None = option(None, "Take the best model within this W1 for every group.", "W1")
    min_impact_ratio: float | None = option(
        None,
        "Take the best model that approves every group at this share of the reference's rate or more, with "
        "as many people approved as before.",
        "RATIO",
    )
    max_gini_loss: float | None = option(
        None,
        f"Give up at most this share of the original's Gini. With no target, it is {USUAL_GINI_LOSS}, and "
        "the fairest model within it is taken.",
        "SHARE",
    )
    max_loss_increase: float | None = option(None, "Let the loss rise by at most this share.", "SHARE")
    omega: float | None = option(None, "Take the model with the least loss + omega × W1.")


class CorrectionOptions(Options, heading="What the correction may do"):
    monotone: bool | Mapping[str, Literal["up", "down"]] = option(
        True,
        "Which way the score must go as a feature rises. The model's own directions are kept too, unless you "
        "give --no-monotone.",
        "COL=up,COL=down",
        parse=_directions,
    )
    linked: Sequence[Names] = option(
        (),
        "Features that move together, whose joint direction is kept. Those found are kept anyway.",
        "COL,COL",
        parse=lambda texts: texts,
        repeat=True,
    )
    freeze: Names = _columns("Features that the correction must not read.")
    shrink_only: bool = option(False, "Never amplify a feature's effect.")
    amplify_proxies: bool = option(False, "Let the effect of a close proxy for a group grow.")
    drivers: int = option(12, "The most features to adjust.", low=1)
    calibration: Calibration = option(
        "auto",
        "The last step of the correction. With auto it is a line if that is enough, and otherwise a spline. "
        "With quantile the scores keep the original's distribution, and so its cut-offs.",
    )
    calibrate_to: CalibrationTarget = option("model", "What that step approximates.")
    bounds: tuple[float, float] | None = option(
        None,
        "Effects grow at most 1 / LOW times, and transforms squeeze at most HIGH times. By default 0.5,2.",
        "LOW,HIGH",
        parse=number_pair,
    )


class PaperOptions(Options, heading="The paper's search (Miroshnikov et al.)"):
    search: str | None = option(
        None,
        "With paper, transform the inputs by Algorithm 1. Any option under this heading selects it.",
        "[default|paper]",
        parse=lambda texts: texts[-1].lower(),
    )
    transform: TransformKind | None = option(
        None, "How numeric drivers are transformed. By default asymmetric."
    )
    focal_point: FocalPoint | None = option(None, "What a transform pulls towards. By default the median.")
    thresholdout: bool = option(False, "Guard the search for transforms with a reusable holdout.")


class IgdChoices(Options, heading="Individual bias (Lohia et al.)"):
    igd: Literal["off", "audit", "enforce"] = option(
        "audit",
        "With audit, only flag individual bias; with enforce, change flagged decisions, which "
        "needs the protected attribute in each request and is unlawful in some settings.",
    )
    impact_target: float = option(0.8, "The impact ratio that IGD is to reach at the threshold.", "RATIO")
    detector: Any = option(
        None,
        "A scikit-learn classifier to flag individual bias, in place of logistic regression.",
        python_only=True,
    )


class ProbeOptions(Options, heading="Individual bias (Lohia et al.)"):
    probe: bool = option(
        False, "Search for pairs of inputs that differ only by group and get different decisions."
    )
    probe_budget: int = option(10_000, "The most rows that --probe may score.", "ROWS")


class SelectionRateOptions(Options, heading="Selection rates and recorded decisions"):
    against_highest: bool = option(
        False,
        "Give each category's selection rate over the highest, as NYC Local Law 144 asks.",
    )
    min_share: float = option(
        0.0,
        "With --against-highest: give a smaller category no ratio. The law lets an auditor choose 0.02.",
        "SHARE",
    )
    decision: str | None = option(None, "A column of recorded decisions to audit, in place of scores.", "COL")
    selected: Any = option(
        None, "A value of --decision that means selected, if it is not yes, true or 1.", "VALUE", repeat=True
    )


class PeriodOptions(Options, heading="Periods"):
    period: str | None = option(None, "A column of dates or periods. Also measure each period.", "COL")
    period_length: PeriodLength | None = option(
        None, "How dates are put together. By default, the shortest that gives 13 periods or fewer."
    )


class LogOptions(Options, heading="Reading a decision log"):
    groups: Any = option(
        None,
        "Each id's protected attributes, under the names that they had at the fit. Without it, groups come "
        "from the log. Where an id comes twice, its last value counts.",
        "FILE",
        repeat=True,
    )
    labels: Any = option(
        None, "Each id's outcome. One that is not known yet is empty, or has no row.", "FILE", repeat=True
    )
    since: date | str | None = option(None, "The first day of the log to read, such as 2026-01-01.", "DAY")
    until: date | str | None = option(None, "The last day to read.", "DAY")

    @property
    def days(self) -> tuple[date | None, date | None]:
        return _day(self.since, "--since"), _day(self.until, "--until")


# Commands


class AuditOptions(
    ColumnOptions,
    ModelOptions,
    DecisionOptions,
    BusinessOptions,
    ShortlistOptions,
    SelectionRateOptions,
    PeriodOptions,
    ExplanationOptions,
    ProbeOptions,
    ConfidenceOption,
    SeedOption,
):
    score: str | None = option(None, "A column of scores to audit.", "COL")
    bundle: Any = option(
        None,
        "A bundle, to measure beside its model's own scores and check as a fit does. It brings its "
        "direction, threshold and groups.",
        "BUNDLE",
    )
    favorable: Favorable | None = option(None, f"{_FAVORABLE} Required, except with --bundle or --decision.")
    features: Names = _columns("With --score: columns to compare between the groups.")


class FitOptions(
    TargetOptions,
    ColumnOptions,
    ModelOptions,
    DecisionOptions,
    BusinessOptions,
    CorrectionOptions,
    ExplanationOptions,
    PaperOptions,
    IgdChoices,
    NoteOption,
    SeedOption,
):
    favorable: Favorable = option(REQUIRED, _FAVORABLE)
    test: Any = option(
        None, "Rows from another time, on which the final model is measured and checked.", "FILE"
    )

    @property
    def method(self) -> str:
        """The way to search."""
        asks_for_transforms = bool(self.transform or self.focal_point or self.thresholdout)
        if asks_for_transforms and self.search == "default":
            raise InputError("Only --search paper transforms the inputs. Leave out --search, or its options.")
        return self.search or ("paper" if asks_for_transforms else "default")

    @property
    def compression_bounds(self) -> tuple[float, float]:
        low, high = map(float, self.bounds or (0.5, 4 if self.transform == "local" else 2))
        return max(low, 1.0) if self.shrink_only else low, high

    @property
    def most_growth(self) -> float:
        """How many times an effect may grow. Where none may, the calibrator still scales them all alike."""
        low = self.compression_bounds[0]
        return 1 / low if low < 1 else 2.0

    @property
    def keeps_calibration(self) -> bool:
        return self.calibration not in ("none", "quantile")

    @property
    def linked_names(self) -> list[tuple[str, ...]]:
        """Read ``linked``, which may be one list of names, or several, or texts with commas."""
        given = [self.linked] if isinstance(self.linked, str) else list(self.linked)
        if given and all(isinstance(each, str) and "," not in each for each in given):
            return [tuple(map(str, given))]
        return [comma_list([each]) if isinstance(each, str) else tuple(each) for each in given]


class FitCall(FitOptions, LogOptions):
    """What a caller of ``fit`` may give. With the options of ``like``, it makes the ``FitOptions``."""

    like: Any = option(
        None, "Take this bundle's model and options, unless you give others, and compare with it.", "BUNDLE"
    )
    favorable: Favorable | None = option(None, f"{_FAVORABLE} Required, except with --like.")  # type: ignore[assignment]


class SelectOptions(TargetOptions, BusinessOptions, PickleOption, IgdChoices, NoteOption):
    pass


class CompareOptions(ColumnOptions, ShortlistOptions, PickleOption, ConfidenceOption):
    favorable: Favorable = option(REQUIRED, _FAVORABLE)
    approval_rate: float | None = option(
        None, "The share that each candidate approves. By default, as many as the first approves.", "SHARE"
    )


class HistoryOptions(LogOptions, GroupOptions, ConfidenceOption):
    period: PeriodLength = option("month", "The length of a period, in UTC.")
    maturity: int | None = option(
        None,
        "The days until an outcome is final. By default, it is judged by how many outcomes are known.",
        "DAYS",
        low=0,
        high=36_500,
    )
    id: str = option("id", "The column of ids in --groups and --labels.", "COL")
    label: str | None = option(None, "The column of outcomes, if it is not the fit's or the only one.", "COL")
    positive: Any = option(
        None, "The outcome that a high score predicts. By default the fit's, or else 1.", "VALUE"
    )
    bundle: Any = option(
        (), "A bundle of which the log has no copy, as in an archive.", "BUNDLE", repeat=True
    )
    favorable: Favorable | None = option(
        None, "Which scores are good for a person, if a bundle is not at hand."
    )


class ScoreOptions(PickleOption):
    keep: Names = _columns("Columns to copy to the output, such as an id.")
    reasons: int = option(0, "Name this many of the features that count most against each row.", low=0)
    reason_codes: Any = option(
        None,
        "Give reasons as your own codes, from a table with the columns feature, code and wording. Alone, it "
        "gives four reasons.",
        "FILE",
    )
    id: Names = option((), "In a decision log, score only this decision.", "ID", repeat=True)
    upstream: str | None = option(None, "Call this model server in place of the bundle's model.", "URL")


class ProxyOptions(Options):
    surname: str = option(REQUIRED, "The column of surnames.", "COL")
    zip: str = option(REQUIRED, "The column of ZIP codes, or of whatever areas --zip-table lists.", "COL")
    surname_table: Any = option(
        None,
        "Surnames, and then a column for each race with its share of the people of that name. By default, "
        "the 2010 US Census table of the bisg extra.",
        "FILE",
    )
    zip_table: Any = option(
        None,
        "Areas, and then a column for each race with its number of people. By default, the same Census.",
        "FILE",
    )


class PackageOptions(Options):
    name: str = option(
        "evenscore_sidecar", "The name of the Bento, and of the bundle in the model store.", "NAME"
    )
    out: str | Path | None = option(None, "Also export the Bento, with the bundle, to this file.", "FILE")
