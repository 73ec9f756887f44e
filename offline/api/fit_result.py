"""What ``fit`` and ``select`` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError
from evenscore.core.explain.explainer import BASELINE_FILE
from evenscore.offline.api.audit import Audit
from evenscore.offline.checks import frames
from evenscore.offline.checks.fit_facts import FitFacts
from evenscore.offline.checks.frames import business_frame, checks_frame, points_columns
from evenscore.offline.inputs.split import Split
from evenscore.offline.report.fit import FitReport
from evenscore.offline.search.saved import SEARCH_FILE, SPLIT_FILE

if TYPE_CHECKING:
    import pandas as pd

_BRIEFLY = ["attribute", "group", "stage", "w1", "rank_w1", "impact_ratio", "auc"]


@dataclass(frozen=True, repr=False)
class Fit:
    """A fairer model, and the evidence for it.

    ``bundle`` is the corrected model: serve it only if ``target_met`` and ``checks_passed`` are both true.
    ``facts`` has every figure, ``report`` the words and the page, and ``split`` the positions of the rows
    that trained, searched and reported. After a fit on a Spark DataFrame those are positions in its sample,
    and ``all_rows`` is an audit of the whole frame.

    Examples
    --------
    >>> columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male"}
    >>> fitted = evenscore.fit(evenscore.lending(3000), favorable="low", bias_cut=0.3, **columns)
    >>> fitted.target_met
    True
    >>> fitted.before_after_frame().stage.tolist()
    ['before', 'after']
    >>> fitted.checks_frame().check.tolist()[3:6]
    ['Calibration', 'Share approved', 'Target']
    >>> int(fitted.candidates_frame().selected.sum())
    1
    """

    bundle: Bundle
    facts: FitFacts
    split: Split
    report: FitReport
    all_rows: Audit | None = None

    @property
    def target_met(self) -> bool:
        """Say whether the declared target was met. If not, the bundle holds the closest candidate."""
        return self.facts.target_met

    @property
    def checks_passed(self) -> bool:
        """Say whether no check failed, on these rows or those of ``test``."""
        return self.facts.checks_passed

    def before_after_frame(self) -> "pd.DataFrame":
        """Give two rows for each group, whose ``stage`` is "before" and "after"."""
        return frames.before_after_frame(self.facts.before, self.facts.after)

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give the corrected model's bias."""
        return frames.comparisons_frame(self.facts.after)

    def checks_frame(self) -> "pd.DataFrame":
        """Give a row for each check, whose ``result`` is "pass", "fail", "waived" or "not tested"."""
        return checks_frame(self.facts.validation)

    def business_frame(self) -> "pd.DataFrame":
        """Give what the correction costs in approvals, bad rates and money."""
        return business_frame(self.facts.validation)

    def candidates_frame(self) -> "pd.DataFrame":
        """Give every candidate that the search tried, as measured on rows that did not find it."""
        chosen = self.facts.selection.index
        return frames.data_frame(
            each | {"selected": each["number"] == chosen} for each in self.report.candidates()
        )

    def explanations_frame(self) -> "pd.DataFrame":
        """Give each feature's part in the original model's bias, on the search rows."""
        return frames.explanations_frame(self.facts.search.explanations)

    def points_frame(self) -> "pd.DataFrame":
        """Give the new points table of a scorecard, or of any model that adds up its features."""
        if (points := self.facts.validation.points) is None:
            raise InputError(
                "There is no points table. That takes a model that adds up its features, each in steps or "
                "straight lines, and --calibration linear."
            )
        return frames.data_frame(points_columns(points).to_dicts())

    def __repr__(self) -> str:
        return f"<Fit: {self.report.headline} {self.facts.validation.tally()}>"

    def _repr_html_(self) -> str:
        validation = self.facts.validation
        checks = self.checks_frame().drop(columns="detail")
        return frames.summary_html(
            self.report.headline, self.before_after_frame()[_BRIEFLY]
        ) + frames.summary_html(validation.tally(), checks)


@dataclass(frozen=True, eq=False)
class Evidence(Mapping[str, bytes]):
    """The search, the split, the report and the reasons' baseline, by file name.

    They are made when first read, since drawing the report can take longer than the search.
    """

    report: FitReport
    split: Split
    baseline: bytes

    @cached_property
    def _files(self) -> dict[str, bytes]:
        search = msgspec.json.encode(self.report.fit.search)
        return {SEARCH_FILE: search, SPLIT_FILE: self.split.to_json(), **self.report.files()}

    def __getitem__(self, name: str) -> bytes:
        return self.baseline if name == BASELINE_FILE else self._files[name]

    def __iter__(self) -> Iterator[str]:
        return iter([BASELINE_FILE, *self._files])

    def __len__(self) -> int:
        return 1 + len(self._files)
