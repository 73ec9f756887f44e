"""A bundle's ``search.json``: what a fit writes, and how that of any bundle format is read."""

from typing import Any

import msgspec
from msgspec import Struct

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import TableFile
from evenscore.core.policy.effects import Effect
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.explanations import Driver, Explanation
from evenscore.offline.options import FitOptions
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.frontier import Correction, Frontier
from evenscore.offline.search.target import Target

SEARCH_FILE, SPLIT_FILE, REPORT_FILE = "search.json", "split.json", "report.json"

_OF_THE_RUN = ("model", "allow_pickle", "test", "note")  # These say nothing of how to fit again.


class SavedSearch(Struct, frozen=True, kw_only=True):
    """All that it takes to select again from the same rows. ``options`` are those that the user declared."""

    data_hash: str
    columns: Columns
    options: dict[str, Any]
    explanations: tuple[Explanation, ...]
    drivers: tuple[Driver, ...]
    frontier: Frontier
    warnings: tuple[str, ...] = ()
    reading: dict[str, Any] = {}


def saved_reading(data: object) -> dict[str, Any]:
    """Give the options that say what a file's cells mean. Its layout, such as the encoding, is its own."""
    given = data.stored() if isinstance(data, TableFile) else {}
    return {name: given[name] for name in ("missing", "percent", "categorical") if given.get(name)}


def saved_options(options: FitOptions) -> dict[str, Any]:
    """Give the options that differ from their defaults, as JSON values in a fixed order."""
    declared = options.declared()
    return {
        name: value
        for name, value in sorted(options.stored().items())
        if name not in _OF_THE_RUN and (() if value == [] else value) != declared[name].default
    }


class _Candidate(Correction, frozen=True, kw_only=True):
    family: str = ""


class _Frontier(Struct, frozen=True):
    comparisons: tuple[str, ...]
    parts: tuple[Effect, ...]
    candidates: tuple[_Candidate, ...]
    constraints: Constraints | None = None


class StoredSearch(Struct, frozen=True, kw_only=True):
    """What is read of a stored search. Formats 1 and 2 have the last four fields in place of ``options``."""

    data_hash: str
    columns: Columns
    explanations: tuple[Explanation, ...]
    drivers: tuple[Driver, ...]
    frontier: _Frontier
    warnings: tuple[str, ...] = ()
    reading: dict[str, Any] = {}
    options: dict[str, Any] | None = None
    seed: int = 0
    settings: dict[str, Any] = {}
    driver_choice: dict[str, Any] = {}
    rule: dict[str, Any] = {}

    @classmethod
    def read(cls, bundle: Bundle) -> "StoredSearch | None":
        return (
            msgspec.json.decode(bundle.evidence[SEARCH_FILE], type=cls)
            if SEARCH_FILE in bundle.evidence
            else None
        )

    @property
    def corrections(self) -> list[Correction]:
        """List what the search found, without the original and the old baselines."""
        return [
            Correction(
                transforms=each.transforms, multipliers=each.multipliers, scale=each.scale, omega=each.omega
            )
            for each in self.frontier.candidates
            if (each.transforms or each.multipliers) and each.family != "neutralize"
        ]

    def declared(self) -> dict[str, Any]:
        """Give the fit's options as keywords. Of formats 1 and 2 these leave out the target."""
        if self.options is not None:
            return self.options
        columns, groups, settings, choice = (
            self.columns,
            self.columns.groups,
            self.settings,
            self.driver_choice,
        )
        directions = self.frontier.constraints.directions if self.frontier.constraints else ()
        given = {each.feature: each.way for each in directions if each.source == "given"}
        roles = {columns.label, *groups.columns}
        declared = {
            **{name: getattr(columns, name) for name in _COLUMN_OPTIONS},
            "group": groups.group_columns,
            "reference": groups.references,
            "group_probabilities": groups.probability_columns,
            "bands": dict(groups.bands) or None,
            **{name: getattr(groups, name) for name in ("weight", "intersections", "min_group_size")},
            **self.rule,
            **{name: settings[name] for name in _SETTINGS if name in settings},
            "drop": [name for name in choice["barred"] if name not in roles],
            "freeze": choice["frozen"],
            "drivers": choice["most"],
            "top": choice["top"],
            "driver_thresholds": choice["thresholds"],
            "explainer": choice["explainer"],
            "explain_budget": choice["budget"],
            "monotone": given or settings.get("monotone", True),
            "seed": self.seed,
        }
        if settings["calibration"] != "linear":  # That was the default.
            declared["calibration"] = settings["calibration"]
        if settings["method"] == "paper":
            declared |= {name: settings[name] for name in ("transform", "focal_point", "thresholdout")}
        return declared


_COLUMN_OPTIONS = "label", "positive", "favorable", "criterion", "segment", "segment_weights"
_SETTINGS = "bounds", "calibrate_to", "shrink_only", "amplify_proxies"


def stored_target(bundle: Bundle, segments: set[str]) -> Target:
    """Give the limits that a bundle's report states, but those on W1 only for its own segments."""
    report = msgspec.json.decode(bundle.evidence.get(REPORT_FILE, b"{}"))
    if "selection" not in report:
        return Target()
    target = msgspec.convert(report["selection"]["target"], Target)
    if target == Target():  # The default of formats 1 and 2.
        return Target(max_loss_increase=0.05)
    if segments == {
        own["name"] for each in report["before"]["comparisons"] for own in each.get("segments", ())
    }:
        return target
    return msgspec.structs.replace(target, bias_cut=None, max_bias=None)
