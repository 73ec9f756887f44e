"""Other ways to make a model fairer, which ``frontier.py --peers`` runs on evenscore's splits and models.

Each peer sweeps its own trade-off, and gives a score for every setting. Models are trained on the training
rows with the original's parameters, and post-processors are fitted on the selection rows. Every setting is
also offered recalibrated, so that no peer loses on log loss for want of that step. The selection rows then
pick the efficient settings, as they do for evenscore.
"""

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

    def learner(self):
        return LGBMClassifier(**self._parameters, n_jobs=1, verbose=-1)

    def predictions(self, frame, targets):
        model = self.learner().fit(frame.iloc[self.training], targets[self.training])
        return model.predict_proba(frame.iloc[self.unseen])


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
        yield task.predictions(task.frame[ranked[dropped:]], task.labels)[:, 1]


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
    search = GridSearch(task.learner(), DemographicParity(), grid=grid)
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

    data = np.column_stack([outputs, task.predictions(task.frame, task.groups)])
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


PEERS = {
    "Drop proxies and retrain": drop_proxies,
    "fairlearn GridSearch": fairlearn_grid_search,
    "OxonFair on probabilities": oxonfair_on_probabilities,
    "OxonFair on logits": oxonfair_on_logits,
    "fairlearn ThresholdOptimizer (needs the attribute)": fairlearn_thresholds,
    "EquiPy (needs the attribute)": equipy,
}


def peer_paths(split):
    """Return each peer's test outcomes, for the settings that are efficient on the selection rows."""
    task, selecting = Task(split), len(split.selection)
    evaluator = Evaluator(split.test, DecisionRule())
    paths = {}
    for name, sweep in PEERS.items():
        candidates = [task.scores[task.unseen]]
        for scores in sweep(task):
            margins = to_margin(scores, "logit")[:, None]
            calibrator = LogisticRegression(C=1e6).fit(margins[:selecting], task.labels[task.selection])
            candidates += [scores, calibrator.predict_proba(margins)[:, 1]]
        paths[name], least_bias = [], np.inf
        for scores in sorted(candidates, key=lambda each: split.selection.loss(each[:selecting])):
            if (bias := split.selection.bias(scores[:selecting])) < least_bias:
                paths[name].append(evaluator(scores[selecting:]))
                least_bias = bias
    return paths
