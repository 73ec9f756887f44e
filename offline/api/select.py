"""Choosing another target for the rows and the model of a bundle."""

from pathlib import Path
from typing import Any

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.options import takes
from evenscore.offline.api.fit import Fit, correct
from evenscore.offline.api.fit_rows import check_options, read_rows
from evenscore.offline.inputs.split import Split
from evenscore.offline.options import FitOptions, IgdChoices, SelectOptions, TargetOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.provenance import record_run
from evenscore.offline.search.saved import SPLIT_FILE, StoredSearch


@takes(SelectOptions)
def select(bundle: Bundle | str | Path, data: Any, *, progress: Progress = silent, **keywords: Any) -> Fit:
    """Return what ``fit`` would have for another target, with a bundle's model, options and rows.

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
    >>> milder.facts.chosen.outcome.gini_loss <= first.facts.chosen.outcome.gini_loss
    True
    """
    asked = SelectOptions.of(keywords)
    run = record_run("select", asked, bundle=bundle, data=data)
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle, allow_pickle=asked.allow_pickle)
    if (stored := StoredSearch.read(bundle)) is None:
        raise InputError("The bundle holds no search to select from. Make one with `evenscore fit`.")
    replaced = {*TargetOptions.declared(), *IgdChoices.declared()}
    kept = {name: value for name, value in stored.declared().items() if name not in replaced}
    options = FitOptions.of(kept | asked.given)
    check_options(options)

    progress("Reading the data", 0)
    rows, _ = read_rows(as_table(data), stored.columns, options, bundle.model, progress)
    if rows.data_hash != stored.data_hash:
        raise InputError(
            "These are not the rows that the bundle was fitted on. Give the same data in the same order, "
            "or run `evenscore fit` on the new data."
        )
    # A cross-fitted search is quick, and aims at its target, so it is run again on the same folds.
    split = Split.from_json(bundle.evidence[SPLIT_FILE])
    result: Fit = correct(
        rows, split, options, run, progress, stored=None if split.folds else stored, reading=stored.reading
    )
    return result
