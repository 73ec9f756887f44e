"""How often reasons are the right ones, and how fast they come, against LightGBM."""

import warnings
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
from harness import PROBLEMS, fastest, parser, show
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import evenscore
from evenscore.core.data.schema import Rows, favorable_sign
from evenscore.core.data.tables import as_table
from evenscore.core.explain.reasons import ReasonFinder

PROBLEM_NAMES = ("Adult", "HMDA", "wide")
TREES = {"objective": "binary", "num_leaves": 16, "learning_rate": 0.07, "verbose": -1}


def adult(data, seed):
    problem = PROBLEMS["Adult, sex"]
    frame = pd.read_csv(data / problem.file).dropna().sample(frac=1, random_state=seed)
    features = frame.drop(columns=[problem.label, problem.group, *problem.drop])
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    return features, frame[problem.label] == problem.positive, frame[problem.group] == problem.reference


def hmda(data, seed):
    """The favourable outcome is a loan that is not high-priced."""
    frame = pd.read_parquet(data / "hmda.parquet").query("race in ('White', 'Black')")
    frame = frame.sample(40_000, random_state=seed)
    features = frame.drop(columns=["high_priced", "race", "ethnicity", "sex", "age_group"])
    return features, frame.high_priced == 0, frame.race == "White"


def wide(_data, seed, rows=30_000, width=40):
    """Draw skewed features of like importance, so that ranking them is hard."""
    random = np.random.default_rng(seed)
    group = random.random(rows) < 0.5
    values = random.gamma(4, 0.5, (rows, width)) + 0.3 * group[:, None] * (np.arange(width) < 5)
    signal = (values - 2) @ np.linspace(0.2, 0.5, width) + 0.5 * (values[:, 0] - 2) * (values[:, 9] - 2)
    return pd.DataFrame(values).add_prefix("x"), pd.Series(signal + random.logistic(size=rows) > 0), group


def pipeline(estimator):
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = (categories, make_column_selector(dtype_include="category"))
    steps = make_pipeline(make_column_transformer(columns, remainder=StandardScaler()), estimator)
    return steps.fit


def fitted(train, features, labels, group, holdout):
    model = train(features[holdout:], labels[holdout:])
    rows = features.assign(label=labels.astype(int), group=np.where(group, "a", "b"))[:holdout]
    options = {"label": "label", "positive": 1, "favorable": "high", "group": "group", "reference": "a"}
    options |= {"igd": "off", "bias_cut": 0.5}
    return model, rows, evenscore.fit(rows, model=model, approval_rate=labels.mean(), **options).bundle


def shapley(bundle, rows, population, seed):
    """Give each row of the population one random order of the features, played both ways.

    Return the values for the corrected margin, and for the served score.
    """
    model, policy, width = bundle.model, bundle.manifest.policy, rows.shape[1]
    turns = np.random.default_rng(seed).permuted(np.tile(np.arange(width), (len(population), 1)), axis=1)
    truths = np.zeros((2, *rows.shape))
    for order in (turns, width - 1 - turns):
        taken = order[:, None] < np.arange(width + 1)[:, None]
        for position, row in enumerate(rows):
            mixes = np.where(taken, row, population[:, None]).reshape(-1, width)
            margins = model.margins(policy.transform(mixes))
            margins = margins + sum(effect(mixes[:, effect.column]) for effect in policy.effects)
            for truth, output in zip(truths, (margins, policy.calibrator(margins, model.link)), strict=True):
                gains = np.diff(output.reshape(len(population), -1))
                truth[position] += np.take_along_axis(gains, order, axis=1).mean(axis=0) / 2
    return truths


def agreement(bundle, rows, truth):
    found = ReasonFinder(bundle.explainer).find(Rows(rows)).ranked
    benefits = favorable_sign(bundle.manifest.schema.favorable) * truth
    right = benefits.argsort(axis=1)[:, :4]
    right[np.take_along_axis(benefits, right, axis=1) >= -1e-9] = -1
    first, four = found[:, 0] == right[:, 0], (np.sort(found) == np.sort(right)).all(axis=1)
    return f"{first.mean():.0%} / {four.mean():.0%}"


def accuracy_row(name, rows, bundle, options):
    population = as_table(rows).encode(bundle.model.features)
    refused = population.values[~bundle.scorer.score(population).decision][: options.refusals]
    margin, score = shapley(bundle, refused, population.values, options.seed)
    earlier = replace(bundle, evidence={})
    return f"{name}, {len(refused)} refusals", *(
        agreement(each, refused, truth)
        for each, truth in ((bundle, margin), (bundle, score), (earlier, score))
    )


def speed_row(name, booster, rows, bundle):
    some, features = rows[:500], rows[booster.feature_name()]
    peer = fastest(lambda: booster.predict(features[:500], pred_contrib=True, num_threads=1), repeats=2)
    first = fastest(lambda: evenscore.score(replace(bundle), some, reasons=4), repeats=2)
    later = fastest(lambda: evenscore.score(bundle, some, reasons=4))
    return (
        name,
        f"{peer * 1e3:.0f} ms",
        f"{later * 1e3:.1f} ms",
        f"{peer / later:.1f}×",
        f"{peer / first:.1f}×",
    )


def main():
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--problems", nargs="+", choices=PROBLEM_NAMES, default=PROBLEM_NAMES)
    arguments.add_argument("--trees-only", action="store_true")
    arguments.add_argument("--holdout", type=int, default=5000)
    arguments.add_argument("--refusals", type=int, default=100)
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    models = {
        "LightGBM": lambda x, y: lightgbm.train(TREES, lightgbm.Dataset(x, y), 150),
        "logistic regression": pipeline(LogisticRegression(max_iter=300)),
        "neural network": pipeline(MLPClassifier((32,), max_iter=20, random_state=0)),
    }
    accuracy, speed = [], []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for data in options.problems:
            problem = {"Adult": adult, "HMDA": hmda, "wide": wide}[data](options.data, options.seed)
            for kind, train in list(models.items())[: 1 if options.trees_only or data == "HMDA" else None]:
                model, rows, bundle = fitted(train, *problem, options.holdout)
                accuracy.append(accuracy_row(f"{data}, {kind}", rows, bundle, options))
                if kind == "LightGBM":
                    speed.append(speed_row(data, model, rows, bundle))
    show(
        ["First / all four right", "Against log-odds", "Against probabilities", "A bundle from 0.1.0"],
        accuracy,
    )
    show(["500 rows, four reasons", "pred_contrib", "evenscore.score", "Speed-up", "First call"], speed)


if __name__ == "__main__":
    main()
