"""The files that a bundle keeps as evidence for its policy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from evenscore.core.explain.explainer import BASELINE_FILE
from evenscore.offline.checks.run import SEARCH_FILE as SEARCH_FILE
from evenscore.offline.inputs.split import Split
from evenscore.offline.report.fit_report import FitReport

SPLIT_FILE = "split.json"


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
