"""Scoring a table with a bundle, in memory and on Spark's executors alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.explain.reasons import DEFAULT_REASONS, ReasonCodes, ReasonFinder, protected_warnings
from evenscore.core.models.trees.kernel import blocks, for_each_block, useful_threads
from evenscore.core.policy.scorer import Scorer

_MOST_EXAMPLES = 5
_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Cautions:
    """For each feature, the rows with an unseen category, a few of those, and the rows with it as a protected
    reason. The cautions of chunks add up.
    """

    rows: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    protected: Counter[str] = field(default_factory=Counter)

    @classmethod
    def among(cls, rows: Rows, features: Sequence[Feature]) -> "Cautions":
        found = cls()
        for feature, column in zip(features, rows.values.T, strict=True):
            if rows.unseen and feature.categories is not None and len(codes := column[column < 0]):
                found.rows[feature.name] = len(codes)
                positions = np.unique(-1 - codes.astype(int))[:_MOST_EXAMPLES]
                found.examples[feature.name] = [rows.unseen[position] for position in positions]
        return found

    def __add__(self, other: "Cautions") -> "Cautions":
        return Cautions(
            self.rows + other.rows, other.examples | self.examples, self.protected + other.protected
        )

    def warn(self) -> None:
        for message in protected_warnings(self.protected):
            warn(message)
        for name, count in self.rows.items():
            warn(
                f"In {count:,} of the rows, {name!r} has a category that the model has not seen, such as "
                f"{listing(self.examples[name])}. If these are misspelt, their scores are wrong."
            )


@dataclass(frozen=True)
class Scoring:
    """A bundle, and what to give beside its scores. It scores a table whole, or one chunk after another."""

    bundle: Bundle
    keep: Sequence[str] = ()
    reasons: int = 0
    codes: ReasonCodes | None = None

    @property
    def columns(self) -> dict[str, type[pl.DataType]]:
        """Name the results, which follow the kept columns. All but the reasons are fields of ``Scores``."""
        manifest = self.bundle.manifest
        columns: dict[str, type[pl.DataType]] = {"score": pl.Float64, "original_score": pl.Float64}
        if manifest.threshold is not None:
            columns["decision"] = pl.Int8
            if manifest.detector:
                columns |= {"decision_before": pl.Int8, "flagged": pl.Int8}
        return columns | dict.fromkeys(self._reason_columns, pl.String)

    def kept(self, table: Table) -> list[str]:
        return list(dict.fromkeys(table.find(name, role="--keep") for name in self.keep))

    def inputs(self, table: Table) -> list[str]:
        """List the headers that scoring reads."""
        names = [*self.bundle.manifest.schema.names, *filter(table.has, self._attributes)]
        return [*self.kept(table), *map(table.find, names)]

    def check(self, table: Table) -> None:
        """Look at a table's header, once, before its rows are scored."""
        if taken := [name for name in self.kept(table) if name in self.columns]:
            logged = [name for name in map("logged_{}".format, taken) if table.has(name)]
            remedy = f"Keep {listing(logged)}" if logged else "Rename that column"
            raise InputError(f"--keep names {listing(taken)}, as the results do. {remedy}.")
        for message in self.bundle.explainer.warnings if self._reason_count else ():
            warn(message)
        detector = self.bundle.manifest.detector
        if detector and detector.mode == "enforce":
            detector.warn()
            if absent := [name for name in self._attributes if not table.has(name)]:
                warn(
                    f"The bundle enforces IGD, but the rows have no column {listing(absent)}, so no decision "
                    "is overridden on that account. Add the column."
                )

    def score(self, table: Table) -> tuple[pl.DataFrame, Cautions]:
        features = self.bundle.manifest.schema.features
        rows = table.encode(features)
        groups = {name: table.texts(name).to_list() for name in self._attributes if table.has(name)}
        results, cautions = _score_in_blocks(self.bundle.scorer, rows, groups), Cautions.among(rows, features)
        if self._reason_count:
            found = self._finder.find(rows, self._reason_count)
            cautions.protected.update(found.protected)
            for name, (rank, texts) in self._reason_columns.items():  # No reason is the last text.
                results[name] = pl.Series([*texts, None], dtype=pl.String).gather(found.ranked[:, rank])
        columns = [table.frame[name] for name in self.kept(table)]
        columns += [pl.Series(name, results[name]).cast(kind) for name, kind in self.columns.items()]
        return pl.DataFrame(columns), cautions

    @property
    def _attributes(self) -> list[str]:
        """Name the protected columns, which are read for IGD alone."""
        manifest = self.bundle.manifest
        return [item.name for item in manifest.attributes if manifest.detector and not item.parts]

    @cached_property
    def _finder(self) -> ReasonFinder:
        return ReasonFinder(self.bundle.explainer, self.bundle.manifest.attributes, self.codes)

    @property
    def _reason_count(self) -> int:
        count = self.reasons or (DEFAULT_REASONS if self.codes else 0)
        return min(count, len(self._finder.names)) if count > 0 else 0

    @property
    def _reason_columns(self) -> dict[str, tuple[int, Sequence[str | None]]]:
        """Name the reasons' columns, each with its rank and the texts that it chooses from."""
        columns: dict[str, tuple[int, Sequence[str | None]]] = {}
        for rank in range(self._reason_count):
            columns[f"reason_{rank + 1}"] = rank, self._finder.names
            if any(self._finder.wordings):
                columns[f"reason_{rank + 1}_wording"] = rank, self._finder.wordings
        return columns


def _score_in_blocks(scorer: Scorer, rows: Rows, groups: Mapping[str, list[str | None]]) -> dict[str, Any]:
    """Give the fields of ``Scores``. With the kernel, a block stays in the cache through every step."""
    if (kernel := getattr(scorer.model, "kernel", None)) is None or len(rows) <= _BLOCK_ROWS:
        return dict(vars(scorer.score(rows, groups)))
    parts = {}

    def score(block: slice) -> None:
        own = {name: column[block] for name, column in groups.items()}
        parts[block.start] = vars(scorer.score(Rows(rows.values[block], rows.unseen), own))

    threads = useful_threads(rows=len(rows), trees=len(kernel.ensemble.trees))
    for_each_block(score, blocks(len(rows), _BLOCK_ROWS), threads=threads)
    given = [name for name, column in parts[0].items() if column is not None]
    return {name: np.concatenate([parts[start][name] for start in sorted(parts)]) for name in given}
