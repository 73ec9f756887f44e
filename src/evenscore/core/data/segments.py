"""Segments: the parts of a population within which groups are compared.

With segments ``A`` and weights ``w``, bias is ``Σ w · W1(scores | A, reference; scores | A, group)``
(Miroshnikov et al., definition 2.4).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.data.group_spec import distinct_values, value_positions
from evenscore.core.data.names import meaning
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, listing
from evenscore.core.options import Criterion as Criterion

MAX_SEGMENTS = 20
EVERYONE = ""  # The name of parity's one segment. No cell has it, since an empty cell is missing.


@dataclass(frozen=True)
class Segment:
    """Some rows, and their share of the bias. The segments of one criterion have weights that sum to one."""

    name: str
    mask: Mask
    weight: float

    @classmethod
    def everyone(cls, rows: int) -> "Segment":
        return cls(EVERYONE, np.ones(rows, dtype=bool), 1.0)

    def take(self, which: Indices | Mask) -> "Segment":
        return Segment(self.name, self.mask[which], self.weight)


def read_segments(
    table: Table,
    *,
    favorable: Favorable,
    criterion: Criterion = "parity",
    labels: Vector | None = None,
    segment: str | None = None,
    segment_weights: Mapping[str, float] | None = None,
) -> tuple[Segment, ...]:
    """Divide rows by a fairness criterion, or by the values of the column ``segment``.

    Segments weigh the same unless ``segment_weights`` is given, which also leaves out those it does not name.
    """
    if criterion not in get_args(Criterion):
        raise InputError(f"--criterion is {criterion!r}. Choose from {listing(get_args(Criterion))}.")
    if segment is not None and criterion != "parity":
        raise InputError(f"--segment and --criterion {criterion} each define the segments. Give one of them.")
    if segment is not None:
        return _by_column(table, segment, segment_weights)
    if segment_weights:
        raise InputError("--segment-weights needs --segment, the column whose values it weighs.")
    if criterion == "parity":
        return (Segment.everyone(len(table)),)

    if labels is None or not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
        raise InputError(f"--criterion {criterion} needs yes-or-no outcomes. Give --label and --positive.")
    good = float(favorable_sign(favorable) > 0)
    masks = {"favourable outcome": labels == good}
    if criterion == "equalized-odds":
        masks["unfavourable outcome"] = labels == 1 - good
    return tuple(Segment(name, mask, 1 / len(masks)) for name, mask in masks.items())


def _by_column(table: Table, column: str, weights: Mapping[str, float] | None) -> tuple[Segment, ...]:
    texts = table.classes(column, role="--segment")
    present = distinct_values(texts)
    weights = {str(name): float(share) for name, share in (weights or dict.fromkeys(present, 1.0)).items()}
    if not 0 < len(weights) <= MAX_SEGMENTS:
        raise InputError(
            f"--segment {column!r} makes {len(weights):,} segments, and there must be 1 to {MAX_SEGMENTS}. "
            "Put its values into bands, or choose some with --segment-weights."
        )
    keys = set(map(meaning, present))
    if absent := [name for name in weights if meaning(name) not in keys]:
        raise InputError(
            f"--segment-weights names {listing(absent)}, and the values of {column!r} are {listing(present)}."
        )
    if len(set(map(meaning, weights))) < len(weights):
        raise InputError(f"--segment-weights names a segment twice, among {listing(weights)}.")
    if not all(0 < weight < np.inf for weight in weights.values()):
        raise InputError("--segment-weights must be above 0. To leave out a segment, do not name it.")
    positions, total = value_positions(texts, list(weights)), sum(weights.values())
    return tuple(
        Segment(name, positions == place, weight / total)
        for place, (name, weight) in enumerate(weights.items())
    )
