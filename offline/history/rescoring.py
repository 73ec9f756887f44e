"""A decision log as rows to score again."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.names import fold_name
from evenscore.core.data.tables import Table
from evenscore.core.decision_log.layout import BUNDLES, DAY_COLUMN
from evenscore.core.decision_log.reading import LogFile, log_paths
from evenscore.core.errors import EvenscoreWarning, InputError, listing

_RESULTS = ("score", "original_score", "decision")


def log_chunks(log: Path, manifest: Manifest, ids: Sequence[str] = ()) -> Iterator[Table]:
    """Read, in order of day, the decisions that have a bundle's features: all, or those with some ids."""
    skipped, found = 0, dict[str, set[str]]()
    lacking: list[str] = []
    usable = False
    for file in map(LogFile.open, log_paths(log)):
        present, id_column = set(map(fold_name, file.layout.inputs)), file.layout.names["id"]
        if absent := [name for name in manifest.schema.names if fold_name(name) not in present]:
            skipped, lacking = skipped + file.rows, absent
            continue
        usable = True
        if ids and not any(chunk[id_column].is_in(ids).any() for chunk in file.chunks([id_column])):
            continue
        for chunk in file.chunks():
            chunk = chunk.filter(pl.col(id_column).is_in(ids)) if ids else chunk
            for name in chunk[id_column] if ids else ():
                found.setdefault(name, set()).add(file.layout.bundle)
            if len(chunk):
                logged = {f"logged_{name}": file.layout.names[name] for name in _RESULTS}
                yield Table(chunk.with_columns(pl.lit(file.day).alias(DAY_COLUMN), **logged))
    if not usable:
        raise InputError(
            f"The log {log} has no column {listing(lacking, most=5)}, which the model takes. An archive "
            "holds no features, and a protected attribute is logged only with `--log-groups`. "
            "Score the original rows."
        )
    if unknown := [each for each in ids if each not in found]:
        raise InputError(
            f"The log {log} has no decision with the id {listing(unknown)} for this model. Check --id. "
            "A decision appears within 15 minutes of being made."
        )
    for name, bundles in found.items():
        for other in sorted(bundles - {manifest.id}):
            warnings.warn(
                f"The bundle {other} decided {name!r}, and this one is {manifest.id}. To explain that "
                f"decision, score it with {log / BUNDLES / other}.",
                EvenscoreWarning,
                stacklevel=2,
            )
    if skipped and not ids:
        warnings.warn(
            f"{skipped:,} decisions are left out, because they lack {listing(lacking, most=5)}. Score "
            "them with the bundle that made them.",
            EvenscoreWarning,
            stacklevel=2,
        )
