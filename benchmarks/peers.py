"""Other ways to make a model fairer, which ``frontier.py --peers`` runs on evenscore's splits and models.

Each peer sweeps its own trade-off, and gives a score for every setting. Models are trained on the training
rows with the original's parameters, and post-processors are fitted on the selection rows. Every setting is
also offered recalibrated, so that no peer loses on log loss for want of that step. The selection rows then
pick the efficient settings, as they do for evenscore.
"""

from functools import cached_property, partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from evenscore.core.models.links import to_margin
from evenscore.offline.search import DecisionRule
from evenscore.offline.search.outcomes import Evaluator


class Task:
    """A split as the peers take it. They score ``unseen``: the selection rows, and then the test rows."""

    def __init__(self, split):
        everyone, rows = split.everyone, split.rows
        self.training, self.selection = rows.training, rows.selection
        self.unseen = np.concatenate([rows.selection, rows.held_out])
        self.values, self.scores = everyone.rows.values, everyone.scores
        self.labels = everyone.labels.astype(int)
        self.groups = everyone.groups.weights(everyone.groups.comparisons[0])[1].astype(int)
        self.frame = pd.DataFrame(
            {
                f"x{place}": column if feature.categories is None else pd.Categorical(column)
                for place, (feature, column) in enumerate(
                    zip(everyone.model.features, self.values.T, strict=True)
                )
            }
        )
        self._parameters = dict(split.parameters)
        self._parameters["n_estimators"] = self._parameters.pop("num_iterations")
        self._signs = dict(zip(self.frame, self._parameters.pop("monotone_constraints", ()), strict=False))

    def learner(self, columns=(), **options):
        """Return a model like the original, with the original's constraints on these columns."""
        if self._signs and len(columns):
            options["monotone_constraints"] = [self._signs[name] for name in columns]
        return LGBMClassifier(**self._parameters, **options, n_jobs=1, verbose=-1)

    @cached_property
    def inferred_groups(self):
        """Each unseen row's probability of each group, from a LightGBM model of the training rows."""
        model = self.learner().fit(self.frame.iloc[self.training], self.groups[self.training])
        return model.predict_proba(self.frame.iloc[self.unseen])


def blind_optimum(task):
    """Give each row the score that minimises log loss + ω · the gap in mean score, given its inferred group.

    No score that sees only the features does better, if the model and the inferred groups are right. It keeps
    no constraint and treats people by their inferred group, so it is a yardstick and not a product.
    """
    scores, inferred, share = task.scores[task.unseen], task.inferred_groups[:, 1], task.groups.mean()
    leaning = (1 - inferred) / (1 - share) - inferred / share
    leaning *= np.sign(leaning @ scores)
    for omega in np.geomspace(0.01, 4, 60):
        pull = omega * leaning
        yield 2 * scores / (1 + pull + np.sqrt((1 + pull) ** 2 - 4 * pull * scores))


def retrain_with_penalty(task):
    """Retrain under the same constraints, on log loss + ω · the gap in mean score."""
    labels, groups = task.labels[task.training], task.groups[task.training]
    contrast = (1 - groups) / (1 - groups.mean()) - groups / groups.mean()
    start, gap = np.log(labels.mean() / (1 - labels.mean())), contrast @ task.scores[task.training]

    def objective(pulls, labels, margins):
        scores = expit(margins)
        slopes = scores * (1 - scores)
        return scores - labels + pulls * slopes, slopes * np.maximum(1 + pulls * (1 - 2 * scores), 1)

    for omega in np.geomspace(0.15, 3, 10):
        model = task.learner(
            task.frame.columns, objective=partial(objective, omega * np.sign(gap) * contrast)
        )
        model.fit(task.frame.iloc[task.training], labels, init_score=np.full(len(labels), start))
        scores = expit(start + model.predict(task.frame.iloc[task.unseen], raw_score=True))
        yield scores
        means = [scores[task.groups[task.unseen] == group].mean() for group in (0, 1)]
        if (means[0] - means[1]) * len(labels) / gap < 0.15:
            return


def drop_proxies(task):
    """Retrain without the one, two, ... features that best tell the group on their own."""
    groups = task.groups[task.training]

    def tells_group(name):
        column = task.frame[name].iloc[task.training]
        if column.dtype == float and column.nunique() > 20:
            column = pd.qcut(column, 20, duplicates="drop")
        shares = (
            pd.Series(groups, column.index).groupby(column, observed=True, dropna=False).transform("mean")
        )
        return roc_auc_score(groups, shares)

    ranked = sorted(task.frame, key=tells_group, reverse=True)
    for dropped in range(1, min(len(ranked), 11)):
        frame = task.frame[ranked[dropped:]]
        model = task.learner(frame.columns).fit(frame.iloc[task.training], task.labels[task.training])
        yield model.predict_proba(frame.iloc[task.unseen])[:, 1]


def fairlearn_grid_search(task):
    """Retrain on reweighted rows, along a grid of multipliers for demographic parity."""
    from fairlearn.reductions import DemographicParity, GridSearch

    frame = task.frame.iloc[task.training].reset_index(drop=True)
    labels, groups = task.labels[task.training], task.groups[task.training]
    parity = DemographicParity()
    parity.load_data(frame, labels, sensitive_features=groups)
    # The default grid is coarse, and half of it widens the gap. This one is in proportion to the gap.
    rates = np.array([labels[groups == group].mean() for group in (0, 1)])
    grid = pd.DataFrame(0.0, index=parity.index, columns=range(10))
    share = (groups == rates.argmin()).mean()
    grid.loc["-", "all", rates.argmin()] = np.linspace(0.7, 7, 10) * np.ptp(rates) * share / (1 - share)
    search = GridSearch(task.learner(frame.columns), DemographicParity(), grid=grid)
    search.fit(frame, labels, sensitive_features=groups)
    for model in search.predictors_:
        if len(model.classes_) == 2:
            yield model.predict_proba(task.frame.iloc[task.unseen])[:, 1]


def fairlearn_thresholds(task):
    """Give each group its own threshold. The result is a chance of approval, nearly always 0 or 1."""
    from fairlearn.postprocessing import ThresholdOptimizer

    margins = to_margin(task.scores, "logit")[:, None]
    fitting = margins[task.selection], task.labels[task.selection]
    for tolerance in (None, 0.02, 0.05, 0.1):
        optimizer = ThresholdOptimizer(estimator=LogisticRegression(), tol=tolerance)
        optimizer.fit(*fitting, sensitive_features=task.groups[task.selection])
        groups = task.groups[task.unseen]
        yield optimizer.predict(margins[task.unseen], sensitive_features=groups, random_state=0).astype(float)


def _oxonfair(task, outputs, **options):
    """Yield the predictor at settings along its frontier, with its input. LightGBM infers the groups."""
    from oxonfair import FairPredictor, group_metrics

    data = np.column_stack([outputs, task.inferred_groups])
    validation = {
        "data": data[: len(task.selection)],
        "target": task.labels[task.selection],
        "groups": task.groups[task.selection],
    }
    fair = FairPredictor(
        lambda rows: rows[:, :2].copy(), validation, inferred_groups=lambda rows: rows[:, 2:], **options
    )
    fair.fit(group_metrics.accuracy, group_metrics.demographic_parity, 0.02)
    settings = np.moveaxis(fair.frontier_thresholds(), -1, 0)
    for place in np.unique(np.linspace(0, len(settings) - 1, 40).astype(int)):
        fair.set_threshold(settings[place])
        yield fair, data


def oxonfair_on_probabilities(task):
    """Shift the probabilities of each inferred group, as OxonFair does for scikit-learn's models."""
    scores = task.scores[task.unseen]
    for fair, data in _oxonfair(task, np.column_stack([1 - scores, scores])):
        yield fair.predict_proba(data, force_normalization=True)[:, 1]


def oxonfair_on_logits(task):
    """Shift logits by the inferred probability of each group, as OxonFair does for neural networks."""
    half = to_margin(task.scores[task.unseen], "logit") / 2
    for fair, data in _oxonfair(task, np.column_stack([-half, half]), use_fast="hybrid"):
        yield expit(np.diff(fair.predict_proba(data))[:, 0])


def equipy(task):
    """Move each group's scores part of the way to the groups' Wasserstein barycentre."""
    from equipy.fairness import FairWasserstein

    scores, groups = task.scores[task.unseen], task.groups[task.unseen]
    repair = FairWasserstein()
    repair.fit(task.scores[task.selection], task.groups[task.selection])
    repaired = repair.transform(scores, groups)
    for kept in np.linspace(0, 0.95, 20):  # This is `transform(epsilon=kept)`, without its cost each time.
        yield (1 - kept) * repaired + kept * scores


OPTIMUM = "Blind optimum"
PEERS = {
    OPTIMUM: blind_optimum,
    "Retrain with a fairness penalty": retrain_with_penalty,
    "Drop proxies and retrain": drop_proxies,
    "fairlearn GridSearch": fairlearn_grid_search,
    "OxonFair on probabilities": oxonfair_on_probabilities,
    "OxonFair on logits": oxonfair_on_logits,
    "fairlearn ThresholdOptimizer (needs the attribute)": fairlearn_thresholds,
    "EquiPy (needs the attribute)": equipy,
}


def peer_paths(split, names):
    """Return each peer's test outcomes, for the settings that are efficient on the selection rows."""
    task, selecting = Task(split), len(split.selection)
    evaluator = Evaluator(split.test, DecisionRule())
    paths = {}
    for name in names:
        if name == OPTIMUM:  # A formula, with nothing to select.
            paths[name] = [evaluator(scores[selecting:]) for scores in blind_optimum(task)]
            continue
        candidates = [task.scores[task.unseen]]
        for scores in PEERS[name](task):
            margins = to_margin(scores, "logit")[:, None]
            calibrator = LogisticRegression(C=1e6).fit(margins[:selecting], task.labels[task.selection])
            candidates += [scores, calibrator.predict_proba(margins)[:, 1]]
        paths[name], least_bias = [], np.inf
        for scores in sorted(candidates, key=lambda each: split.selection.loss(each[:selecting])):
            if (bias := split.selection.bias(scores[:selecting])) < least_bias:
                paths[name].append(evaluator(scores[selecting:]))
                least_bias = bias
    return paths
