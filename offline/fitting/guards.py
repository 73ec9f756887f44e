"""Which features a search may touch, and which requests cannot be carried out."""

from collections.abc import Collection, Sequence

from evenscore.core.errors import InputError, listing
from evenscore.core.names import find_name, fold_name
from evenscore.core.schema import Feature
from evenscore.offline.search import DecisionRule, Sample, SearchSettings
from evenscore.offline.selection import Target


def adjustable_columns(
    features: Sequence[Feature], settings: SearchSettings, *, freeze: Collection[str], never: Collection[str]
) -> list[int]:
    """List the columns that may be drivers.

    ``never`` holds the protected and dropped columns: a policy does not read them even if the model does.
    """
    names = [feature.name for feature in features]
    if unknown := [name for name in freeze if find_name(name, names) is None]:
        raise InputError(f"--freeze names {listing(unknown)}, and the model's features are {listing(names)}.")
    barred = {fold_name(name) for name in (*freeze, *never)}
    allowed = [column for column, name in enumerate(names) if fold_name(name) not in barred]
    if settings.method == "default":
        return allowed
    if numeric := [column for column in allowed if features[column].categories is None]:
        return numeric
    raise InputError("--search paper transforms numeric features, and none is free. Use --search default.")


def check_request(sample: Sample, settings: SearchSettings, target: Target, rule: DecisionRule) -> None:
    """Refuse options that this model, or the lack of labels, makes meaningless."""
    probability, threshold = sample.link == "logit", rule.threshold
    if probability and threshold is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold is {threshold:g}, and the scores are probabilities. Give 0 to 1.")
    if target.min_impact_ratio is not None and not rule.decides(sample.link):
        raise InputError("--min-impact-ratio is about decisions. Give --threshold or --approval-rate.")
    if settings.calibration == "logistic" and not probability:
        raise InputError("--calibration logistic is for probabilities. Choose linear, isotonic or spline.")
    if sample.labels is None and settings.calibrate_to == "labels":
        raise InputError("--calibrate-to labels needs --label.")
    if sample.labels is None and not probability and target.loss_limit is not None:
        raise InputError(
            "A limit on a regression model's loss needs --label. Give it, or select with --bias-cut alone."
        )
