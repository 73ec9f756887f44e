"""The results of a statsmodels regression, such as a logit or a GLM, fitted by formula or on a matrix."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from evenscore.core.errors import InputError
from evenscore.core.models.adapters.function import FunctionModel
from evenscore.core.models.features import feature_names
from evenscore.core.models.links import Loss

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table


@dataclass(frozen=True)
class StatsmodelsFunction:
    """Fitted results as a function. ``constant`` is where a matrix model has its column of ones.

    Stored bundles name this class in their pickles, so it keeps its name and its module.
    """

    results: Any
    feature_names_in_: list[str]
    by_formula: bool
    constant: int | None = None

    @property
    def loss(self) -> Loss | None:
        family = getattr(self.results.model, "family", self.results.model)
        name = type(family).__name__.replace("NegativeBinomial", "Poisson")
        return Loss.named(name, getattr(family, "var_power", None))

    def __call__(self, rows: Any) -> Any:
        if self.by_formula:
            return self.results.predict(rows)
        matrix = rows.to_numpy(np.float64)
        return self.results.predict(
            matrix if self.constant is None else np.insert(matrix, self.constant, 1, 1)
        )


class StatsmodelsModel(FunctionModel):
    """Stored, and restored, as the function that it is."""

    @classmethod
    def adapt(
        cls, results: Any, table: "Table", *, positive: object, not_features: Collection[str]
    ) -> FunctionModel:
        if not hasattr(results, "params") or not hasattr(results, "model"):
            raise InputError(
                f"This {type(results).__name__} is not fitted. Give what its fit method returns."
            )
        function = _regression(results, table, not_features)
        model = FunctionModel.adapt(function, table, positive=positive, not_features=not_features)
        if model.loss.is_for_prices:
            model.link, model.scored_class = "log", 1
        model.guesses_link = False
        model.needs_offset = any(
            np.any(getattr(results.model, name, None)) for name in ("offset", "exposure")
        )
        return model


def _regression(results: Any, table: "Table", not_features: Collection[str]) -> StatsmodelsFunction:
    model = results.model
    if isinstance(formula := getattr(model, "formula", None), str):
        terms = formula.partition("~")[2]
        used = [name for name in table.columns if re.search(rf"(?<!\w){re.escape(name)}(?![\w(])", terms)]
        return StatsmodelsFunction(results, used, by_formula=True)
    names = list(model.data.xnames)
    constant = next((at for at, name in enumerate(names) if name in ("const", "Intercept")), None)
    names = [name for at, name in enumerate(names) if at != constant]
    is_unnamed = all(re.fullmatch(r"x\d+", str(name)) for name in names) and not all(map(table.has, names))
    names = feature_names(None if is_unnamed else names, len(names), table, not_features)
    return StatsmodelsFunction(results, names, by_formula=False, constant=constant)
