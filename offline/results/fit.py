"""What a fit found, as plain data with no rows in it."""

from typing import Any

from msgspec import Struct

from evenscore.offline.checks.results import Validation
from evenscore.offline.igd import IgdSummary
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.explanations.drivers import Driver
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.search import DecisionRule, SearchSettings
from evenscore.offline.search.changes import DriverChange
from evenscore.offline.search.driver_choice import DriverChoice
from evenscore.offline.search.frontier import Candidate, Frontier
from evenscore.offline.search.selection import Selection

_BY_RANK = 1 / 3


class SavedSearch(Struct, frozen=True, kw_only=True):
    """The contents of ``search.json``: all that it takes to select again from the same rows."""

    data_hash: str
    seed: int
    columns: Columns
    settings: SearchSettings
    driver_choice: DriverChoice
    rule: DecisionRule
    explanations: tuple[Explanation, ...]
    drivers: tuple[Driver, ...]
    frontier: Frontier
    warnings: tuple[str, ...] = ()

    @property
    def frozen(self) -> tuple[str, ...]:
        return self.driver_choice.frozen


class FitFacts(Struct, frozen=True, kw_only=True):
    """The search, the choice, and the original and chosen models measured on the held-out rows.

    ``notes`` are sentences on what a reader must not miss, such as a failed check or a group worse off.
    """

    search: SavedSearch
    selection: Selection
    before: BiasReport
    after: BiasReport
    changes: tuple[DriverChange, ...]
    igd: IgdSummary | None
    validation: Validation
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    @property
    def frontier(self) -> Frontier:
        return self.search.frontier

    @property
    def chosen(self) -> Candidate:
        return self.frontier.candidates[self.selection.index]

    @property
    def amplified(self) -> tuple[str, ...]:
        """Name the features that have more effect than before, for some values, before calibration."""
        return tuple(change.feature for change in self.changes if change.amplified)

    @property
    def target_met(self) -> bool:
        return self.selection.met and not (self.igd is not None and self.igd.failed)


def mostly_bunches(before: BiasReport, after: BiasReport) -> bool:
    """Say whether the largest W1 falls mostly because scores draw together, with few ranks changed."""
    if (old := before.worst) is None:
        return False
    new = after.measured[before.measured.index(old)]
    cut, rank_cut = old.w1 - new.w1, old.rank_w1 - new.rank_w1
    return cut > 0 and rank_cut * old.w1 < _BY_RANK * cut * old.rank_w1
