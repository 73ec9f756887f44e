"""Finding out, by trying a model on some of the user's rows, in which types it takes its columns."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from msgspec import UNSET, structs

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature, InputType, Rows
from evenscore.core.errors import EvenscoreWarning, InputError, listing
from evenscore.core.models.frames import decode_frame, is_integer_type
from evenscore.core.models.readings import as_categories

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

Features: TypeAlias = tuple[Feature, ...]

_TRIAL_ROWS = 500
_MOST_CODES = 50  # An integer that the model takes literally is a category among this many values.


def trial_table(table: "Table") -> "Table":
    """Take rows from all through a table, and the first that lacks a value in each column."""
    spread = np.linspace(0, len(table) - 1, min(len(table), _TRIAL_ROWS)).astype(np.intp)
    gaps = [column.is_null().arg_max() for column in table.frame if column.has_nulls()]
    return table.take(np.union1d(spread, np.array(gaps[:_TRIAL_ROWS], np.intp)))


@dataclass(frozen=True)
class Trials:
    """A table, and a way to score encoded rows as any features. It raises ``InputError`` for a refusal."""

    table: "Table"
    predict: Callable[[Features, Matrix, Sequence[str]], Vector]

    @cached_property
    def sample(self) -> "Table":
        return trial_table(self.table)

    def scores(self, features: Features) -> Vector:
        rows = self.sample.encode(features)
        return self.predict(features, rows.values, rows.unseen)

    def attempt(self, features: Features, rows: Rows | None = None) -> Vector | None:
        """Give the scores, or None if the model refuses."""
        try:
            return self.scores(features) if rows is None else self.predict(features, rows.values, rows.unseen)
        except InputError:
            return None

    def settle(self, options: Sequence[Sequence[Feature]]) -> tuple[Features, Vector]:
        """Choose among each column's readings, and return the features with the sample's scores."""
        features, scores = self._first_accepted(options)
        is_usual = features == tuple(choices[0] for choices in options)
        for column, choices in enumerate(options):
            for other in choices if len(choices) > 1 else ():
                if other != features[column]:
                    features, scores = self._better(features, scores, column, other, is_usual=is_usual)
        self._check_category_order(features, scores)
        return self._with_strict_integers(features, scores), scores

    def verify(self, features: Features, scores: Vector, own_predict: Callable[[Any], Vector]) -> None:
        """Compare the scores with those for the user's own frame, where the features were read from one."""
        own = self.sample.own_rows()
        if own is None:
            return
        rows = self.sample.encode(features)
        ours = decode_frame(features, rows.values, rows.unseen)
        theirs = {
            feature.name: own[header].reset_index(drop=True)
            for feature in features
            if (header := self.table.find(feature.name)) in own
            and _is_as_given(feature, ours[feature.name], own[header])
        }

        def differs(names: Sequence[str]) -> bool:
            try:
                return not are_same(
                    own_predict(ours.assign(**{name: theirs[name] for name in names})), scores
                )
            except InputError:  # The model takes evenscore's form of a column, and not the frame's.
                return False

        if differs(list(theirs)):
            self._check_repeatable(features, scores)
            raise InputError(
                f"The column {listing([name for name in theirs if differs([name])] or theirs)} holds values "
                "that evenscore cannot hand to the model unchanged, such as a mix of numbers and text. "
                "Convert it to one type, and let the model convert it back if it must."
            )

    def _first_accepted(self, options: Sequence[Sequence[Feature]]) -> tuple[Features, Vector]:
        usual = tuple(choices[0] for choices in options)
        try:
            return usual, self.scores(usual)
        except InputError as error:
            single = [_with(usual, at, other) for at, choices in enumerate(options) for other in choices[1:]]
            for features in dict.fromkeys([*single, tuple(choices[-1] for choices in options)]):
                if features != usual and (scores := self.attempt(features)) is not None:
                    return features, scores
            if self.table.notation and isinstance(error.__cause__, AttributeError | TypeError):
                error.add_note("A text file keeps no types, such as categories. Try a frame or Parquet.")
            raise

    def _better(
        self, features: Features, scores: Vector, column: int, other: Feature, *, is_usual: bool
    ) -> tuple[Features, Vector]:
        """Prefer numbers where the reading does not matter, and a reading that the model reacts to.

        Otherwise pandas' reading stands, unless the model has already refused that and it proves nothing.
        """
        changed = _with(features, column, other)
        if (others := self.attempt(changed)) is None:
            return features, scores
        if are_same(others, scores):
            is_simpler = other.categories is None and features[column].categories is not None
            return (changed, others) if is_simpler else (features, scores)
        self._check_repeatable(features, scores)
        reacts, other_reacts = self._reacts(features, scores, column), self._reacts(changed, others, column)
        if other_reacts and not reacts:
            features, scores, other = changed, others, features[column]
        chosen, remedy = (
            features[column].takes.dtype,
            "the data as a pandas frame, or Parquet written from one",
        )
        doubt = (
            f"The data does not say whether {other.name!r} is {chosen} or {other.takes.dtype}, and the "
            "model's scores depend on it."
        )
        if reacts == other_reacts and not is_usual:
            raise InputError(f"{doubt} Give {remedy}.")
        warnings.warn(
            f"{doubt} It is given as {chosen}. If that is wrong, give {remedy}.",
            EvenscoreWarning,
            stacklevel=2,
        )
        return features, scores

    def _reacts(self, features: Features, scores: Vector, column: int) -> bool:
        rows = self.sample.encode(features)
        rows.values[:, column] = np.random.default_rng(0).permutation(rows.values[:, column])
        return not are_same(self.attempt(features, rows), scores)

    def _check_category_order(self, features: Features, scores: Vector) -> None:
        """Outside pandas, a category's order is lost unless the model recorded it."""
        for column, feature in enumerate(() if self.table.notation else features):
            is_unordered = feature.takes.categorical and not feature.takes.ordered
            if is_unordered and self.table.has(feature.name) and self.table.own_column(feature.name) is None:
                backwards = structs.replace(feature, categories=(feature.categories or ())[::-1])
                others = self.attempt(_with(features, column, backwards))
                if others is not None and not are_same(others, scores):
                    raise InputError(
                        f"The model's scores depend on the order of the categories of {feature.name!r}, "
                        "which the data does not give. Give a pandas frame in which the column is a category."
                    )

    def _with_strict_integers(self, features: Features, scores: Vector) -> Features:
        """Find the whole-number columns in which the model cannot take the fractions of a correction."""
        rows = self.sample.encode(features)
        columns = [
            column
            for column, feature in enumerate(features)
            if feature.categories is None
            and not feature.takes.whole
            and not (rows.values[:, column] % 1 > 0).any()
        ]

        def takes_fractions(which: list[int]) -> bool:
            floats = tuple(
                item.typed(dtype="float64") if at in which else item for at, item in enumerate(features)
            )
            if any(is_integer_type(features[at].takes.dtype) for at in which) and not are_same(
                self.attempt(floats, rows), scores
            ):
                return False
            moved = rows.values.copy()
            moved[:, which] += (np.fmax.reduce(moved[:, which]) > moved[:, which]) / 4  # Within their range.
            return self.attempt(floats, Rows(moved, rows.unseen)) is not None

        if not columns or takes_fractions(columns):
            return features
        self._check_repeatable(features, scores)
        for column in [column for column in columns if not takes_fractions([column])]:
            feature = features[column]
            is_code = self.table.column(feature.name).n_unique() <= _MOST_CODES
            features = _with(
                features, column, as_categories(self.table, feature) if is_code else feature.typed(whole=True)
            )
        return features

    def _check_repeatable(self, features: Features, scores: Vector) -> None:
        if not are_same(self.attempt(features), scores):
            raise InputError(
                "The model gives other scores each time that it sees the same rows, so there is no one score "
                "to correct. Fix its random seed, or make it return probabilities."
            )


def without_plain_types(features: Features, plain: Sequence[str] = ("float64",)) -> Features:
    """Forget the types that say no more than "a number", so that older versions can read the bundle."""
    return tuple(
        structs.replace(feature, input_type=UNSET)
        if feature.categories is None and feature.takes in map(InputType, plain)
        else feature
        for feature in features
    )


def _is_as_given(feature: Feature, ours: Any, own: Any) -> bool:
    """Say whether a column follows the frame, and not what the model has recorded of its training."""
    respelt = feature.takes.loose and feature.category_type == "text" and feature.categories is not None
    retyped = own.dtype.kind in "biuf" and ours.dtype.kind not in "biuf"
    return not (respelt or retyped or (feature.takes.categorical and own.dtype.name != "category"))


def _with(features: Features, column: int, feature: Feature) -> Features:
    return (*features[:column], feature, *features[column + 1 :])


def are_same(one: Vector | None, other: Vector) -> bool:
    return one is not None and np.allclose(one, other, rtol=0, atol=1e-7 * max(abs(other).max(), 1e-9))
