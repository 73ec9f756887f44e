"""Dividing the rows, so that none judges a correction that it helped to find."""

from dataclasses import dataclass

import msgspec
import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Groups

FOLDS = 5


@dataclass(frozen=True)
class Split:
    """Positions of rows in the data, counted from 0. ``training`` is empty when a model was given.

    The ``selection`` rows choose the correction, and the ``held_out`` rows report on it. With ``folds``,
    those are the same rows, and each fold is scored by a search of the ``search`` rows without it.
    """

    training: Indices
    search: Indices
    selection: Indices
    held_out: Indices
    folds: tuple[Indices, ...] = ()

    def for_detector(self) -> tuple[Indices, Indices]:
        """Give the rows that fit IGD's detector, and about a fifth of all rows to judge it."""
        judging = (
            np.concatenate(self.folds[: 3 if len(self.training) else 1]) if self.folds else self.held_out
        )
        return np.setdiff1d(np.union1d(self.search, self.selection), judging), np.sort(judging)

    def to_json(self) -> bytes:
        return msgspec.json.encode(vars(self), enc_hook=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: bytes) -> "Split":
        lists = msgspec.json.decode(text)
        folds = tuple(np.array(rows, np.intp) for rows in lists.pop("folds", ()))
        return cls(**{name: np.array(rows, np.intp) for name, rows in lists.items()}, folds=folds)


def split_rows(
    groups: Groups, labels: Vector | None, *, trains: bool, cross_fits: bool, reads_labels: bool, seed: int
) -> Split:
    """Deal the rows into folds, or else give a fifth to selection and hold out a fifth.

    If a model is to be trained, three fifths train it and never judge. They also search, unless the search
    ``reads_labels``, which the model has seen: then only two fifths train.
    """
    random = np.random.default_rng(seed)
    everyone = np.arange(len(groups.membership))
    fifths = _deal(everyone, groups, labels, random)
    training = np.flatnonzero(fifths < ((2 if reads_labels else 3) if trains else 0))
    unseen = np.setdiff1d(everyone, training)
    searching = unseen if reads_labels else everyone
    if not cross_fits:
        selection, held_out = (np.flatnonzero(fifths == own) for own in (3, 4))
        return Split(training, searching[fifths[searching] < 3], selection, held_out)
    folds = _deal(unseen, groups, labels, random) if trains else fifths
    return Split(training, searching, unseen, unseen, tuple(unseen[folds == own] for own in range(FOLDS)))


def _deal(rows: Indices, groups: Groups, labels: Vector | None, random: np.random.Generator) -> Indices:
    """Give each row one of five numbers, evenly across groups and labels. A person's rows get the same."""
    people = rows if groups.people is None else groups.people[rows]
    _, firsts, person = np.unique(people, return_index=True, return_inverse=True)
    rows = rows[firsts]
    strata = [] if labels is None else [labels[rows]]
    strata += [
        groups.membership[rows, groups.columns(each.name)].argmax(axis=1) for each in groups.attributes
    ]
    order = np.lexsort([random.random(len(rows)), *strata])
    # Each run of five similar people is dealt out at random.
    runs = np.tile(np.arange(FOLDS), (len(order) // FOLDS + 1, 1))
    numbers = np.empty(len(order), np.intp)
    numbers[order] = random.permuted(runs, axis=1).ravel()[: len(order)]
    return np.asarray(numbers[person])
