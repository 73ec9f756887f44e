"""From a table to a model with its rows, split."""

from collections.abc import Collection

import numpy as np

from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.models.links import Link, to_score
from evenscore.core.models.model import Model
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import warn_about
from evenscore.offline.inputs.split import Split, searchable, split_rows
from evenscore.offline.inputs.training import train_model
from evenscore.offline.progress import Progress
from evenscore.offline.search import Sample, SearchSettings

_HINT_ROWS = 20_000


def prepare(
    table: Table,
    columns: Columns,
    model: Model | None,
    not_features: Collection[str],
    settings: SearchSettings,
    *,
    seed: int,
    progress: Progress,
) -> tuple[Sample, Split, tuple[str, ...]]:
    """Read and split the rows, warn about likely mistakes, and train a model if none is given.

    The warnings are also returned, for the report.
    """
    labels, groups, segments = columns.read(table, model)
    reads_labels = settings.reads_labels or columns.criterion != "parity"
    split = split_rows(groups, labels, trains=model is None, search_reads_labels=reads_labels, seed=seed)
    searchable(groups, segments, split)  # Refuses too little data before any is trained on.
    features = table.infer_features(without=not_features) if model is None else model.features
    rows = table.encode(features)

    some = np.sort(np.random.default_rng(seed).permutation(len(table))[:_HINT_ROWS])
    hints = warn_about(
        table.take(some),
        columns,
        features=features,
        values=rows.values[some],
        labels=None if labels is None else labels[some],
        scores=None if model is None else to_score(model.margins(rows.values[some], rows.unseen), model.link),
        model=model,
    )
    if model is None:
        if labels is None:
            raise InputError("Give --model, or give --label so that a model can be trained.")
        progress("Training a model", 0)
        link: Link = "identity" if columns.positive is None else "logit"
        weights = groups.sample_weights
        model = train_model(features, rows.values, labels, weights, rows=split.training, link=link, seed=seed)
    return Sample(model, rows, groups, columns.favorable, labels, segments), split, hints
