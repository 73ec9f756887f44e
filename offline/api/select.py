"""Choosing another point from the search that a bundle holds."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.offline.api.fit_steps.conclusion import Fit, conclude
from evenscore.offline.api.fit_steps.evidence import SEARCH_FILE, SPLIT_FILE
from evenscore.offline.api.fit_steps.guards import check_request
from evenscore.offline.igd import IgdOptions
from evenscore.offline.inputs.split import Split
from evenscore.offline.progress import Progress, silent
from evenscore.offline.results.fit import SavedSearch
from evenscore.offline.search import Sample
from evenscore.offline.search.selection import Target


def select(
    bundle: Bundle | str | Path,
    data: Any,
    *,
    bias_cut: float | None = None,
    max_bias: float | None = None,
    min_impact_ratio: float | None = None,
    max_loss_increase: float | None = None,
    omega: float | None = None,
    igd: Literal["off", "audit", "enforce"] = "audit",
    impact_target: float = 0.8,
    detector: Any = None,
    allow_pickle: bool = False,
    progress: Progress = silent,
) -> Fit:
    """Return what ``fit`` would have for another target, without searching again.

    ``data`` must hold the rows that the bundle was fitted on. The bundle does not keep them, and the chosen
    model's report, IGD detector and monitoring reference are measured on them.
    """
    target = Target(
        bias_cut=bias_cut,
        max_bias=max_bias,
        min_impact_ratio=min_impact_ratio,
        max_loss_increase=max_loss_increase,
        omega=omega,
    )
    igd_options = IgdOptions(mode=igd, target=impact_target, classifier=detector)
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle, allow_pickle=allow_pickle)
    if SEARCH_FILE not in bundle.evidence:
        raise InputError("The bundle holds no search to select from. Make one with `evenscore fit`.")
    saved = msgspec.json.decode(bundle.evidence[SEARCH_FILE], type=SavedSearch)

    progress("Reading the data", 0)
    table, model = as_table(data), bundle.model
    labels, groups, segments = saved.columns.read(table, model.link)
    sample = Sample(model, table.encode(model.features), groups, saved.columns.favorable, labels, segments)
    if sample.data_hash() != saved.data_hash:
        raise InputError(
            "These are not the rows that the bundle was fitted on. Give the same data in the same order, "
            "or run `evenscore fit` on the new data."
        )
    check_request(sample, saved.settings, target, saved.rule, igd_options)
    return conclude(
        saved, sample, Split.from_json(bundle.evidence[SPLIT_FILE]), target, igd_options, progress
    )
