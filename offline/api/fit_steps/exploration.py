"""From a model with its rows to a saved search."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np

from evenscore.core.errors import EvenscoreWarning, listing
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.split import Split, searchable
from evenscore.offline.progress import Progress
from evenscore.offline.results.fit import SavedSearch
from evenscore.offline.search import DecisionRule, Sample, SearchSettings, search
from evenscore.offline.search.constraints import find_constraints
from evenscore.offline.search.driver_choice import DriverChoice
from evenscore.offline.search.run import search_cut_off
from evenscore.offline.search.selection import Target


def explore(
    sample: Sample,
    split: Split,
    columns: Columns,
    choice: DriverChoice,
    settings: SearchSettings,
    rule: DecisionRule,
    directions: Mapping[str, str],
    hints: tuple[str, ...],
    seed: int,
    progress: Progress,
) -> SavedSearch:
    """Find what is to be kept, explain the bias, and search. ``sample`` has every row of the data."""
    progress("Examining the model", 0)
    seen = sample.take(np.setdiff1d(np.arange(len(sample)), split.held_out))
    constraints = find_constraints(seen.model, seen.rows.values, seen.groups, given=directions, seed=seed)
    del seen
    if broken := [each.feature for each in constraints.directions if not each.holds]:
        hints += (
            f"The original model is not monotone in {listing(broken)}. The correction adds no reversal of "
            "its own, but cannot remove the model's. Retrain it with monotone constraints for that.",
        )
        warnings.warn(hints[-1], EvenscoreWarning, stacklevel=3)

    progress("Explaining the bias", 0)
    searching, selecting = _samples(sample, split)
    explanations, drivers = choice.rank(searching, seed=seed)
    frontier = search(
        searching,
        selecting,
        drivers=[driver.column for driver in drivers],
        restorable=choice.restorable(sample.model.features),
        constraints=constraints,
        settings=settings,
        rule=rule,
        seed=seed,
        progress=progress,
    )
    return SavedSearch(
        data_hash=sample.data_hash(),
        seed=seed,
        columns=columns,
        settings=settings,
        driver_choice=choice,
        rule=rule,
        explanations=explanations,
        drivers=drivers,
        frontier=frontier,
        warnings=hints,
    )


def aim_at(
    target: Target, saved: SavedSearch, sample: Sample, split: Split, progress: Progress
) -> SavedSearch:
    """Give a search the candidates for the cut-off if the target is about decisions, and otherwise none.

    They are found only on demand, and in the same way by ``fit`` and ``select``. A search by release 0.1.0
    gets none, so that it selects as it did.
    """
    frontier = saved.frontier
    general = tuple(candidate for candidate in frontier.candidates if not candidate.at_cut_off)
    if target.min_impact_ratio is None:
        frontier = msgspec.structs.replace(frontier, candidates=general)
    elif general == frontier.candidates and frontier.constraints is not None and frontier.method == "default":
        frontier = search_cut_off(
            frontier,
            *_samples(sample, split),
            settings=saved.settings,
            rule=saved.rule,
            seed=saved.seed,
            progress=progress,
        )
    return msgspec.structs.replace(saved, frontier=frontier)


def _samples(sample: Sample, split: Split) -> tuple[Sample, Sample]:
    compared = replace(sample, groups=searchable(sample.groups, sample.segments, split))
    return compared.take(split.search), compared.take(split.selection)
