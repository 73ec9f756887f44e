"""The six problems of Lohia et al., prepared as AI Fairness 360 prepares them, and their two classifiers."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.models.model import Model


@dataclass(frozen=True)
class DataSet:
    file: str
    label: str
    favorable: str
    privileged: dict[str, str]
    drop: tuple[str, ...]

    def read(self, folder):
        """Return the features, the rows, the favourable labels, and each attribute's groups."""
        frame = pl.read_csv(folder / self.file, infer_schema_length=None).drop(self.drop).drop_nulls()
        table = as_table(
            frame.with_columns(
                pl.when(pl.col(name) == value).then(name).otherwise(pl.lit("other"))
                for name, value in self.privileged.items()
            )
        )
        features = table.infer_features(without=[self.label])
        groups = {
            name: read_groups(table, GroupSpec.of(group=name, reference=value, min_group_size=10))
            for name, value in self.privileged.items()
        }
        return features, table.encode(features), table.labels(self.label, self.favorable) == 1, groups


DATA_SETS = {
    "Adult": DataSet("adult.csv", "income", ">50K", {"sex": "Male", "race": "White"}, ("fnlwgt",)),
    "German": DataSet(
        "german.csv",
        "credit_risk",
        "good",
        {"sex": "male", "age_group": "over_25"},
        ("personal_status_sex", "age"),
    ),
    "COMPAS": DataSet(
        "compas.csv",
        "two_year_recid",
        "0",
        {"sex": "Female", "race": "Caucasian"},
        ("decile_score", "score_text", "c_charge_desc"),
    ),
}

CLASSIFIERS = {
    "Logistic regression": lambda seed: LogisticRegression(solver="newton-cholesky"),
    "Random forest": lambda seed: RandomForestClassifier(100, min_samples_leaf=20, random_state=seed),
}


def on_encoded(features, classifier):
    """Put a classifier behind standardised numbers and one-hot categories."""
    categorical = [column for column, feature in enumerate(features) if feature.categories]
    categories = [np.arange(len(features[column].categories), dtype=float) for column in categorical]
    encoder = OneHotEncoder(categories=categories, drop="if_binary", sparse_output=False)
    return make_pipeline(
        make_column_transformer((encoder, categorical), remainder=StandardScaler()), classifier
    )


class BlackBox(Model):
    """A trained classifier, whose margins are its probabilities of the favourable label."""

    link = "identity"

    def __init__(self, features, classifier, values, labels):
        self.features = features
        self.pipeline = on_encoded(features, classifier).fit(values, labels)

    def margins(self, values, unseen=()):
        return self.pipeline.predict_proba(values)[:, 1]
