"""Refusing, before the search, what it could not carry out."""

import numpy as np

from evenscore.core.errors import InputError
from evenscore.offline.igd import IgdOptions
from evenscore.offline.search import DecisionRule, Sample, SearchSettings
from evenscore.offline.search.selection import Target


def check_request(
    sample: Sample, settings: SearchSettings, target: Target, rule: DecisionRule, igd: IgdOptions
) -> None:
    """Refuse options that this model, or the lack of labels, makes meaningless."""
    probability, threshold = sample.link == "logit", rule.threshold
    if probability and threshold is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold is {threshold:g}, and the scores are probabilities. Give 0 to 1.")
    if target.min_impact_ratio is not None and not rule.decides(sample.link):
        raise InputError("--min-impact-ratio is about decisions. Give --threshold or --approval-rate.")
    if igd.mode == "enforce" and not rule.decides(sample.link):
        raise InputError("--igd enforce changes decisions, so it needs --threshold or --approval-rate.")
    if settings.calibration == "logistic" and not probability:
        raise InputError("--calibration logistic is for probabilities. Choose linear, isotonic or spline.")
    needed = sample.groups.min_group_size
    if sample.labels is not None and (labelled := np.count_nonzero(~np.isnan(sample.labels))) < needed:
        raise InputError(f"Only {labelled} rows have a label, and {needed} are needed. Leave out --label.")
    if sample.labels is None and settings.calibrate_to == "labels":
        raise InputError("--calibrate-to labels needs --label.")
    if not probability and target.loss_limit is not None and not sample.has_label_loss:
        raise InputError(
            "These scores are not probabilities, so a limit on their loss needs --label on the same scale. "
            "Give that, or select with --bias-cut alone."
        )
