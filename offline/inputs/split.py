"""Dividing the rows, so that those which search, select and report are different rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError


@dataclass(frozen=True)
class Split:
    """Positions of rows in the data, counted from 0. ``training`` is empty when a model was given."""

    training: Indices
    search: Indices
    selection: Indices
    held_out: Indices

    def to_json(self) -> bytes:
        return msgspec.json.encode({name: rows.tolist() for name, rows in vars(self).items()})

    @classmethod
    def from_json(cls, text: bytes) -> "Split":
        lists = msgspec.json.decode(text, type=dict[str, list[int]])
        return cls(**{name: np.array(rows, dtype=np.intp) for name, rows in lists.items()})


def split_rows(
    groups: Groups, labels: Vector | None, *, trains: bool, search_reads_labels: bool = False, seed: int
) -> Split:
    """Give a fifth of the rows to selection and hold out a fifth, evenly across groups and labels.

    The rest search. If a model is to be trained they train it too, unless the search reads labels, which
    the model would have seen: then two thirds of them train, and a third search.
    """
    random = np.random.default_rng(seed)
    strata = [] if labels is None else [labels]
    ends = np.cumsum([len(attribute.values) for attribute in groups.attributes])
    strata += [block.argmax(axis=1) for block in np.split(groups.membership, ends[:-1], axis=1)]
    order = np.lexsort([random.random(len(groups.membership)), *strata])
    # Each run of five similar rows is dealt out at random.
    runs = np.tile(np.arange(5), (len(order) // 5 + 1, 1))
    fifth = np.empty(len(order), dtype=np.intp)
    fifth[order] = random.permuted(runs, axis=1).ravel()[: len(order)]

    def rows(*fifths: int) -> Indices:
        return np.flatnonzero(np.isin(fifth, fifths))

    if trains and search_reads_labels:
        return Split(rows(0, 1), rows(2), rows(3), rows(4))
    return Split(rows(0, 1, 2) if trains else rows(), rows(0, 1, 2), rows(3), rows(4))


def searchable(groups: Groups, segments: Sequence[Segment], split: Split) -> Groups:
    """Keep the comparisons that have enough rows to search and to select on, in every segment."""
    parts = [
        (segment, groups.take(rows[segment.mask[rows]]))
        for rows in (split.selection, split.search)
        for segment in segments
    ]
    kept = tuple(each for each in groups.comparisons if all(each in part.sufficient for _, part in parts))
    if kept:
        return replace(groups, comparisons=kept)
    largest = max(groups.comparisons, key=lambda each: groups.members[each.group_column])
    segment, part = next((segment, part) for segment, part in parts if largest not in part.sufficient)
    sizes = np.minimum(part.members, part.effective_sizes)[[largest.group_column, largest.reference_column]]
    within = "" if segment.mask.all() else f" in the segment {segment.name!r}"
    raise InputError(
        f"There is insufficient data to fit. A fifth of the rows select the model, and{within} these count "
        f"{sizes[0]:,.0f} of {largest.group!r} and {sizes[1]:,.0f} of {largest.reference!r}, where each "
        f"needs {groups.min_group_size:,}. Give more rows, merge small groups, or lower --min-group-size."
    )
