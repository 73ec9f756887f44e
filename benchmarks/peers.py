"""Other ways to make a model fairer. Each sweeps its own trade-off, and yields scores for the fresh rows."""

from functools import cache, partial

import numpy as np
from scipy.special import expit, logit

_SHARPNESS = 4  # Rows within a quarter of a standard deviation of the cut-off are approved in part.


@cache
def _group_model(split):
    return split.train(split.training["other"], monotone=False)


def blind_optimum(split):
    """Approve in order of the score less ω times the person's inferred leaning towards the reference group.

    No decision that sees only the features does better, if the model and the inferred groups are right. It
    keeps no constraint and treats people by their inferred group, so it is a yardstick and not a product.
    """
    scores, inferred = (split.predict(model, split.fresh) for model in (split.model, _group_model(split)))
    share = split.training["other"].mean()
    leaning = (1 - inferred) / (1 - share) - inferred / share
    for omega in np.geomspace(0.001, 1, 60):
        yield scores - split.sign * omega * leaning


def retrain_with_penalty(split):
    """Retrain under the same constraints, on log loss + ω · a gap: in approvals, and then in mean score."""
    labels, other = split.training["y"].to_numpy(), split.training["other"].to_numpy()
    contrast = split.sign * ((1 - other) / (1 - other.mean()) - other / other.mean())
    start = np.full(len(labels), logit(labels.mean()))

    def approvals(omega, margins, _):
        scores, spread = expit(margins), max(margins.std(), 0.5)
        leads = (margins - np.quantile(margins, 1 - split.share if split.sign > 0 else split.share)) / spread
        approved = expit(_SHARPNESS * leads)
        nearness = _SHARPNESS / spread * approved * (1 - approved)
        # Neither moving the cut-off nor scaling the scores closes a gap.
        pulls = nearness * (contrast - np.average(contrast, weights=nearness))
        pulls -= (leads - leads.mean()) * (pulls * leads).mean()
        return scores - labels + omega * pulls, scores * (1 - scores)

    def mean_score(omega, margins, _):
        scores, pulls = expit(margins), omega * contrast
        slopes = scores * (1 - scores)
        return scores - labels + pulls * slopes, slopes * np.maximum(1 + pulls * (1 - 2 * scores), 1)

    for objective, omegas in (
        (approvals, np.geomspace(0.02, 0.6, 7)),
        (mean_score, np.geomspace(0.15, 1.5, 5)),
    ):
        for omega in omegas:
            yield split.predict(
                split.train(labels, start=start, objective=partial(objective, omega)), split.fresh
            )


def oxonfair(split):
    """Shift logits by the inferred probability of each group, along OxonFair's frontier."""
    from oxonfair import FairPredictor, group_metrics

    def outputs(rows):
        # OxonFair decides at a logit of zero, so the cut-off is moved there.
        half = (split.predict(split.model, rows, raw_score=True) - cut_off) / 2
        inferred = split.predict(_group_model(split), rows)
        return np.column_stack([-half, half, 1 - inferred, inferred])

    margins = split.predict(split.model, split.fitting, raw_score=True)
    cut_off = np.quantile(margins, 1 - split.share if split.sign > 0 else split.share)
    # It maximises accuracy, which for a cut-off other than a half is agreement with the model's decisions.
    target = split.fitting["y"].to_numpy() if abs(cut_off) < 1 else (margins > cut_off) * 1
    validation = {
        "data": outputs(split.fitting),
        "target": target,
        "groups": split.fitting["other"].to_numpy() * 1,
    }
    fair = FairPredictor(
        lambda rows: rows[:, :2].copy(),
        validation,
        inferred_groups=lambda rows: rows[:, 2:],
        use_fast=False,
    )
    fair.fit(group_metrics.accuracy, group_metrics.demographic_parity, 0.02)
    settings, fresh = np.moveaxis(fair.frontier_thresholds(), -1, 0), outputs(split.fresh)
    for place in np.unique(np.linspace(0, len(settings) - 1, 60).astype(int)):
        fair.set_threshold(settings[place])
        yield np.diff(fair.predict_proba(fresh))[:, 0]


OPTIMUM = "Blind optimum"
PEERS = {"Retraining with a penalty": retrain_with_penalty, "OxonFair": oxonfair, OPTIMUM: blind_optimum}
