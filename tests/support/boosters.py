"""Small LightGBM models with awkward features and options, and rows that test every split."""

import lightgbm
import numpy as np
import pandas as pd
from hypothesis import strategies as st

from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel

CODES = [0, 1, 2, 7, 40, 700]


def people(rows=600, seed=0):
    """Return a frame with every kind of column that LightGBM treats in its own way, and a positive target."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "loan amount": random.normal(size=rows),
            "negative": random.uniform(-10, -5, rows),
            "gappy": np.where(random.random(rows) < 0.3, np.nan, random.normal(2, size=rows)),
            "sparse": random.integers(-2, 3, rows) * (random.random(rows) < 0.6) * 1.0,
            "grade": pd.Categorical(random.choice(["low", "mid", "top"], rows), ["low", "mid", "top"], True),
            "branch": random.choice(CODES, rows),
            "city": pd.Categorical(random.choice([*"abcdefg", None], rows)),
            "term": pd.Categorical(random.choice([60, 12, 36], rows)),
            "constant": 1.0,
        }
    )
    signal = (
        frame["loan amount"]
        + (frame.negative + 7.5) / 2
        + frame.gappy.fillna(4) / 2
        + np.sign(frame["sparse"]) ** 2
        + frame["sparse"] / 2
        + frame.grade.cat.codes
        + frame.branch.isin([0, 40])
        + frame.city.isin(["b", "e"])
        - (frame.term == 36)
    )
    return frame, np.exp((signal - signal.mean() + random.normal(size=rows) / 2).to_numpy() / 2)


def train(frame, target, *, rounds=12, **options):
    options = {"objective": "binary", "verbose": -1, "num_threads": 1, "min_data_per_group": 5} | options
    if options["objective"] in ("binary", "cross_entropy", "cross_entropy_lambda", "multiclass"):
        target = target > 1
    categorical = [name for name in ("branch", "city", "term") if name in getattr(frame, "columns", ())]
    return lightgbm.train(options, lightgbm.Dataset(frame, target, categorical_feature=categorical), rounds)


def adapted(source, frame, **options):
    return LightGBMModel.adapt(source, as_table(frame), **options)


def encoded(model, frame):
    return as_table(frame).encode(model.features).values


def awkward_rows(booster, frame, *, also=()):
    """Set each column in turn to each of its thresholds and their neighbours, or to values it never had."""
    splits = booster.trees_to_dataframe().query("decision_type == '<='")
    parts = [frame]
    for name in frame.select_dtypes(float):
        edges = splits.threshold[splits.split_feature == name.replace(" ", "_")].to_numpy(float)
        edges = np.unique(edges[abs(edges) < 1e38])
        around = [np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)]
        values = np.concatenate([*around, np.repeat([np.nan, 0, -1e30, 1e30, *also], 5)])
        parts.append(frame.sample(len(values), replace=True, random_state=0).assign(**{name: values}))
    parts += [frame[:20].assign(branch=code) for code in (np.nan, 0, -1, 99)]
    parts += [frame[:20].assign(city="z", grade="none", term=1), frame[:20].assign(city=None, grade=None)]
    categories = dict.fromkeys(frame.select_dtypes("category"), "category")
    return pd.concat(parts, ignore_index=True).astype(categories)


training_options = st.builds(
    lambda *parts: {key: value for part in parts for key, value in part.items()},
    st.sampled_from(
        [{"objective": "binary", "sigmoid": 0.7}, {"objective": "binary", "is_unbalance": True}]
        + [
            {"objective": name}
            for name in (
                "binary",
                "cross_entropy",
                "regression",
                "quantile",
                "huber",
                "poisson",
                "gamma",
                "tweedie",
            )
        ]
    ),
    st.sampled_from(
        [
            {},
            {"boosting": "dart"},
            {"data_sample_strategy": "goss"},
            {"extra_trees": True},
            {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1},
        ]
    ),
    st.sampled_from([{}, {}, {"zero_as_missing": True}, {"use_missing": False}]),
    st.fixed_dictionaries(
        {
            "num_leaves": st.sampled_from([2, 7, 31, 256, 400]),
            "min_data_in_leaf": st.sampled_from([1, 1, 20]),
            "min_data_in_bin": st.just(1),
            "max_bin": st.sampled_from([15, 255, 1000]),
            "max_cat_to_onehot": st.sampled_from([1, 4, 20]),
            "boost_from_average": st.booleans(),
            "seed": st.integers(0, 1000),
        }
    ),
)
