"""What an audit examines: a column of scores or decisions, a model, or a bundle."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evenscore.core.arrays import Vector
from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.data.groups import LARGEST_VALUE
from evenscore.core.data.names import find_value, meaning
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.data.tables import Table
from evenscore.core.errors import EvenscoreWarning, InputError, listing
from evenscore.core.explain.explainer import ScoredModel
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.inputs.columns import Columns

_FEW_SCORES = 10


@dataclass(frozen=True)
class RecordedDecisions:
    """A column, and its values that mean "selected". With none given, it must hold yes and no."""

    column: str
    selected: tuple[str, ...] = ()

    @property
    def origin(self) -> dict[str, str]:
        return {"decision": self.column} | ({"selected": ", ".join(self.selected)} if self.selected else {})

    def read(self, table: Table) -> Vector:
        """Return 1 for each person who was selected, 0 for the others, and NaN where the cell is empty."""
        decisions = table.classes(self.column, role="--decision").replace("NA", None)
        values = decisions.drop_nulls().unique().sort().to_list()
        if not values:
            raise InputError(f"--decision {self.column!r} is empty. Give the column of decisions.")
        if not self.selected and not set(map(meaning, values)) <= {0.0, 1.0}:
            raise InputError(
                f"Say with --selected which values of {self.column!r} mean that a person was selected. "
                f"Its values are {listing(values)}."
            )
        if absent := [wanted for wanted in self.selected if find_value(wanted, values) is None]:
            raise InputError(
                f"--selected names {listing(absent)}, and the values of {self.column!r} are "
                f"{listing(values)}."
            )
        chosen = {find_value(wanted, values) for wanted in self.selected or ["yes"]}
        scores = {value: float(value in chosen) for value in values}
        return decisions.replace_strict(scores, default=None, return_dtype=pl.Float64).to_numpy()


@dataclass(frozen=True)
class Subject:
    """Scores, the rows behind them and their origin. Only a bundle has ``original_scores``."""

    scores: Vector
    features: tuple[Feature, ...]
    rows: Rows
    origin: dict[str, str]
    scorer: Scorer | None = None
    original_scores: Vector | None = None

    @classmethod
    def of_column(
        cls,
        table: Table,
        score: str | RecordedDecisions,
        features: Sequence[str],
        others: Collection[str],
        real: Collection[float] = (),
    ) -> "Subject":
        """``others`` are the headers that have another role, and ``real`` the numbers that are no codes."""
        name, role = (score, "score") if isinstance(score, str) else (score.column, "decision")
        header = table.find(name, role=f"--{role}")
        if header in others:
            raise InputError(
                f"--{role} is {header!r}, which another option also names. Give the {role}s' column."
            )
        scores = _read_scores(table, header, real) if isinstance(score, str) else score.read(table)
        described = tuple(table.infer_feature(table.find(name, role="--features")) for name in features)
        origin = {role: header} if isinstance(score, str) else score.origin
        rows = table.encode(described) if described else Rows(np.empty((len(table), 0)))
        return cls(scores, described, rows, origin)

    @classmethod
    def of_model(
        cls, table: Table, source: object, columns: Columns, others: Collection[str], *, allow_pickle: bool
    ) -> "Subject":
        model = columns.adapt(source, table, others, allow_pickle=allow_pickle)
        rows, scorer = table.encode(model.features), Scorer(model, Policy(), columns.favorable)
        origin = {}
        # An audit stores no model, so it does not matter whether or how this one can be stored.
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=EvenscoreWarning):
            origin["model_hash"] = describe_model(model)[1]
        return cls(scorer.mitigated(rows), model.features, rows, origin, scorer)

    @classmethod
    def of_bundle(cls, table: Table, bundle: Bundle) -> "Subject":
        manifest, scorer = bundle.manifest, replace(bundle.scorer, detector=None)
        rows = table.encode(manifest.schema.features)
        scores = scorer.score(rows)
        origin = {"bundle": manifest.id, "model_hash": manifest.model_hash}
        return cls(scores.score, manifest.schema.features, rows, origin, scorer, scores.original_score)

    @property
    def model(self) -> Model | None:
        """Return the model whose output is ``scores``."""
        if self.scorer is None:
            return None
        is_unchanged = self.scorer.policy == Policy()
        return self.scorer.model if is_unchanged else ScoredModel(self.scorer, self.rows.unseen)


def _read_scores(table: Table, header: str, real: Collection[float]) -> Vector:
    scores = table.numbers(header, role="--score")
    if np.isnan(scores).all():
        raise InputError(f"--score {header!r} is empty. Give a column of numbers.")
    remedy = f"The limit is {LARGEST_VALUE:g}. If that stands for a missing score, name it with --missing."
    table.refuse_rows(np.abs(scores) > LARGEST_VALUE, scores, f"--score {header!r}", remedy)
    table.refuse_code(header, real, role="--score")
    top = int(np.nanargmax(np.abs(scores)))
    is_total = np.isclose(np.nansum(scores), 2 * scores[top], rtol=1e-6, atol=0)
    if is_total and np.count_nonzero(scores) > _FEW_SCORES:
        place = table.place(top)
        raise InputError(f"--score {header!r} has the total of its rows in {place}. Delete that row.")
    return scores
