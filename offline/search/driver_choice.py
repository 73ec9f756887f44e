"""Which features a search may adjust."""

from collections.abc import Sequence

from msgspec import Struct

from evenscore.core.data.names import find_name, fold_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.offline.measure.explanations import Explanation, Method, explain
from evenscore.offline.measure.explanations.drivers import Driver, select_drivers
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import USUAL_DRIVERS


class DriverChoice(Struct, frozen=True, kw_only=True):
    """How to rank the features, and how many to take.

    ``barred`` holds the protected and dropped columns. A policy does not read them even if the model does.
    """

    frozen: tuple[str, ...]
    barred: tuple[str, ...]
    numeric_only: bool
    most: int
    top: int | None
    thresholds: tuple[float, float] | None
    explainer: Method
    budget: int | None

    def rank(self, sample: Sample, *, seed: int) -> tuple[tuple[Explanation, ...], tuple[Driver, ...]]:
        """Explain the bias of all the features, and pick the drivers from those that may be adjusted."""
        among = self._adjustable(sample.model.features)
        explanations = explain(
            sample.model,
            sample.rows.values,
            sample.groups,
            sample.favorable,
            method=self.explainer,
            segments=sample.segments,
            budget=self.budget,
            unseen=sample.rows.unseen,
            seed=seed,
        )
        drivers = select_drivers(
            explanations, thresholds=self.thresholds, top=self.top, most=self.most, among=among
        )
        return explanations, drivers

    def restorable(self, features: Sequence[Feature]) -> Sequence[int]:
        """List the columns that a policy may read to keep their effect. A limit on drivers rules out all."""
        limited = (self.most < USUAL_DRIVERS, self.top, self.thresholds) != (False, None, None)
        return () if limited else self._adjustable(features)

    def _adjustable(self, features: Sequence[Feature]) -> Sequence[int]:
        names = [feature.name for feature in features]
        if unknown := [name for name in self.frozen if find_name(name, names) is None]:
            raise InputError(f"--freeze names {listing(unknown)}, and the features are {listing(names)}.")
        fixed = {fold_name(name) for name in (*self.frozen, *self.barred)}
        free = [column for column, name in enumerate(names) if fold_name(name) not in fixed]
        if not self.numeric_only:
            return free
        if numeric := [column for column in free if features[column].categories is None]:
            return numeric
        raise InputError(
            "--search paper transforms numeric features, and none is free. Use --search default."
        )
