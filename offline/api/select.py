"""Choosing another point from the search that a bundle holds."""

from pathlib import Path
from typing import Any

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.options import takes
from evenscore.offline.api.fit_steps.conclusion import Fit, conclude
from evenscore.offline.api.fit_steps.evidence import SEARCH_FILE, SPLIT_FILE
from evenscore.offline.api.fit_steps.exploration import aim_at
from evenscore.offline.api.fit_steps.guards import check_request
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.igd import IgdOptions
from evenscore.offline.inputs.split import Split
from evenscore.offline.options import SelectOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.results.fit import SavedSearch
from evenscore.offline.search import Sample
from evenscore.offline.search.selection import Target


@takes(SelectOptions)
def select(bundle: Bundle | str | Path, data: Any, *, progress: Progress = silent, **keywords: Any) -> Fit:
    """Return what ``fit`` would have for another target, from the search that a bundle holds.

    Parameters
    ----------
    bundle : Bundle or path
        A bundle that ``fit`` or ``select`` made.
    data : path, or pandas, Polars or NumPy data
        The rows that it was fitted on, in the same order. The bundle does not keep them, and the chosen
        model's report, detector and monitoring reference are measured on them.
    progress : callable, optional
        Called with the name of each step, and the share of it that is done.

    Returns
    -------
    Fit
        The new bundle, with its figures and report.

    Examples
    --------
    >>> loans = evenscore.lending(4000)
    >>> first = evenscore.fit(
    ...     loans, label="default", positive=1, favorable="low", group="sex", reference="male", bias_cut=0.5
    ... )
    >>> milder = evenscore.select(first.bundle, loans, bias_cut=0.1)
    >>> milder.facts.chosen.outcome.loss <= first.facts.chosen.outcome.loss
    True
    """
    options = SelectOptions.of(keywords)
    target = Target(
        bias_cut=options.bias_cut,
        max_bias=options.max_bias,
        min_impact_ratio=options.min_impact_ratio,
        max_loss_increase=options.max_loss_increase,
        omega=options.omega,
    )
    igd_options = IgdOptions(mode=options.igd, target=options.impact_target, classifier=options.detector)
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle, allow_pickle=options.allow_pickle)
    if SEARCH_FILE not in bundle.evidence:
        raise InputError("The bundle holds no search to select from. Make one with `evenscore fit`.")
    saved = msgspec.json.decode(bundle.evidence[SEARCH_FILE], type=SavedSearch)

    progress("Reading the data", 0)
    table, model = as_table(data), bundle.model
    labels, groups, segments = saved.columns.read(table, model)
    sample = Sample(model, table.encode(model.features), groups, saved.columns.favorable, labels, segments)
    if sample.data_hash() != saved.data_hash:
        raise InputError(
            "These are not the rows that the bundle was fitted on. Give the same data in the same order, "
            "or run `evenscore fit` on the new data."
        )
    check_request(sample, saved.settings, target, saved.rule, igd_options)
    terms, split = (
        LoanTerms.read(table, options.amount, options.tiers),
        Split.from_json(bundle.evidence[SPLIT_FILE]),
    )
    saved = aim_at(target, saved, sample, split, progress)
    return conclude(saved, sample, split, target, igd_options, progress, terms=terms)
