"""``fit`` in the form of scikit-learn meta-estimators over a model that is already trained."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Criterion
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.metrics.decisions import decide
from evenscore.core.options import Names, takes
from evenscore.offline.api.fit import fit
from evenscore.offline.options import Calibration, FitOptions
from evenscore.offline.search.directions import Way

_LABEL, _WEIGHT = "evenscore label", "evenscore weight"


class _FairEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        estimator: Any,
        *,
        favorable: Favorable,
        reference: object,
        bias_cut: float | None = FitOptions.bias_cut,
        max_bias: float | None = FitOptions.max_bias,
        max_loss_increase: float | None = FitOptions.max_loss_increase,
        min_impact_ratio: float | None = FitOptions.min_impact_ratio,
        threshold: float | None = FitOptions.threshold,
        criterion: Criterion = FitOptions.criterion,
        freeze: Sequence[str] = FitOptions.freeze,
        shrink_only: bool = FitOptions.shrink_only,
        seed: int = FitOptions.seed,
        monotone: bool | Mapping[str, Way] = FitOptions.monotone,
        amplify_proxies: bool = FitOptions.amplify_proxies,
        max_gini_loss: float | None = FitOptions.max_gini_loss,
        calibration: Calibration = FitOptions.calibration,
        linked: Sequence[Names] = FitOptions.linked,
    ) -> None:
        self.estimator = estimator
        self.favorable = favorable
        self.reference = reference
        self.bias_cut = bias_cut
        self.max_bias = max_bias
        self.max_loss_increase = max_loss_increase
        self.min_impact_ratio = min_impact_ratio
        self.threshold = threshold
        self.criterion = criterion
        self.freeze = freeze
        self.shrink_only = shrink_only
        self.seed = seed
        self.monotone = monotone
        self.amplify_proxies = amplify_proxies
        self.max_gini_loss = max_gini_loss
        self.calibration = calibration
        self.linked = linked

    def __sklearn_clone__(self) -> Self:
        """Share the wrapped model, which an ordinary clone would leave untrained."""
        options = self.get_params(deep=False)
        return type(self)(options.pop("estimator"), **copy.deepcopy(options))

    def _fit(self, rows: Any, labels: Any, sensitive_features: Any, weights: Any, positive: object) -> None:
        table = as_table(rows)
        names = list(getattr(self.estimator, "feature_names_in_", ()))
        if table.positional and len(names) == len(table.columns):
            table = replace(table, frame=table.frame.rename(dict(zip(table.columns, names, strict=True))))
        protected = _protected_columns(sensitive_features)
        added = [*protected, _series(_LABEL, labels)]
        added += [] if weights is None else [_series(_WEIGHT, weights)]
        if any(len(column) != len(table) for column in added):
            raise InputError(
                f"X has {len(table):,} rows. Give y, sensitive_features and sample_weight as many."
            )
        options = self.get_params(deep=False)
        self.result_ = fit(
            replace(table, frame=table.frame.with_columns(added)),
            model=options.pop("estimator"),
            label=_LABEL,
            positive=positive,
            group=[column.name for column in protected],
            weight=None if weights is None else _WEIGHT,
            **options,
        )
        self.bundle_ = self.result_.bundle
        self.feature_names_in_ = np.array(self.bundle_.manifest.schema.names, dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        if not (facts := self.result_.facts).shippable:
            warn(" ".join([facts.selection.statement, *facts.notes]))

    def _scores(self, rows: Any) -> Vector:
        check_is_fitted(self)
        return self.bundle_.scorer.mitigated(as_table(rows).encode(self.bundle_.manifest.schema.features))


@takes(FitOptions)
class FairClassifier(ClassifierMixin, _FairEstimator):  # type: ignore[misc]
    """A trained binary classifier, post-processed to be fairer. Predicting needs no protected attribute.

    The score, for `favorable`, is the probability of ``classes_[1]``. After `fit`, ``bundle_`` is the
    corrected model to save and serve, and ``result_`` has the figures, the checks and the report.

    Parameters
    ----------
    estimator : fitted classifier
        The model to correct. It is not trained again.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> past, recent = (evenscore.lending(2000, seed).to_pandas() for seed in (0, 1))
    >>> features = ["income", "debt_to_income"]
    >>> model = LogisticRegression().fit(past[features], past["default"])
    >>> fair = evenscore.FairClassifier(model, favorable="low", reference="male", bias_cut=0.3)
    >>> fair = fair.fit(recent[features], recent["default"], sensitive_features=recent["sex"])
    >>> fair.predict_proba(recent[features]).shape
    (2000, 2)
    """

    def fit(self, X: Any, y: Any, *, sensitive_features: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Search on rows that the wrapped model was not trained on."""
        self.classes_ = np.unique(np.asarray(y))
        if len(self.classes_) != 2:
            raise InputError(
                f"y has the values {listing(self.classes_.tolist())}, and must have exactly two."
            )
        self._fit(X, y, sensitive_features, sample_weight, positive=self.classes_[1])
        return self

    def predict_proba(self, X: Any) -> Matrix:  # noqa: N803
        scores = self._scores(X)
        return np.column_stack([1 - scores, scores])

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        scores, threshold = self._scores(X), self.bundle_.manifest.threshold
        if threshold is None:
            raise InputError("The model's scores are not probabilities. Give a threshold to predict classes.")
        return self.classes_[decide(scores, threshold, "high").astype(np.intp)]


@takes(FitOptions)
class FairRegressor(RegressorMixin, _FairEstimator):  # type: ignore[misc]
    """A trained regressor, post-processed to be fairer. It is used as `FairClassifier` is.

    Parameters
    ----------
    estimator : fitted regressor
        The model to correct. It is not trained again.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> past, recent = (evenscore.lending(2000, seed).to_pandas() for seed in (0, 1))
    >>> features = ["income", "debt_to_income"]
    >>> model = LinearRegression().fit(past[features], past["loan_amount"])
    >>> fair = evenscore.FairRegressor(model, favorable="high", reference="male", bias_cut=0.3)
    >>> fair = fair.fit(recent[features], recent["loan_amount"], sensitive_features=recent["sex"])
    >>> fair.predict(recent[features]).shape
    (2000,)
    """

    def fit(self, X: Any, y: Any, *, sensitive_features: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Search on rows that the wrapped model was not trained on."""
        self._fit(X, y, sensitive_features, sample_weight, positive=None)
        return self

    def predict(self, X: Any) -> Vector:  # noqa: N803
        return self._scores(X)


def _protected_columns(sensitive_features: Any) -> list[pl.Series]:
    if np.ndim(sensitive_features) == 1:
        return [_series(str(getattr(sensitive_features, "name", None) or "group"), sensitive_features)]
    table = as_table(sensitive_features)
    return [column.alias(f"group_{column.name}") if table.positional else column for column in table.frame]


def _series(name: str, values: Any) -> pl.Series:
    import pandas as pd

    return as_table(pd.DataFrame({name: np.ravel(values)})).frame[name]
