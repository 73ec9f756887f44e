"""The bundles that made a log's decisions, and what each measured on its held-out rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.manifest import Manifest, read_manifest
from evenscore.core.bundle.reference import Baseline, Reference
from evenscore.core.data.names import fold_name, meaning
from evenscore.core.data.schema import Favorable
from evenscore.core.decision_log.layout import BUNDLES
from evenscore.core.errors import InputError, listing
from evenscore.offline.measure.periods import GroupPeriod

_REPORT_FILE = "report.json"


class FitRecord(Struct, frozen=True):
    """The little that is needed of a bundle's ``report.json``, which every format has."""

    rows: int = 0
    auc: float | None = None
    comparisons: tuple[dict[str, Any], ...] = ()
    calibration_error: float | None = None
    label: str | None = None
    positive: str | None = None

    @classmethod
    def read(cls, content: bytes) -> "FitRecord":
        report = msgspec.json.decode(content)
        fields = report.get("after", {}) | report.get("search", {}).get("columns", {})
        if calibration := report.get("calibration"):
            fields["calibration_error"] = calibration["after"]["error"]
        return msgspec.convert(fields, cls)


@dataclass(frozen=True)
class KnownBundle:
    """A bundle of the log. Without its ``manifest``, only the direction of its scores is known."""

    id: str
    favorable: Favorable
    manifest: Manifest | None = None
    fit: FitRecord = field(default_factory=FitRecord)

    @property
    def reference(self) -> Reference | None:
        return self.manifest.reference if self.manifest else None

    def threshold(self, *, shadow: bool) -> float | None:
        """Return the cut-off that decided, which in shadow mode is on the original score."""
        if self.manifest is None:
            return None
        return self.manifest.original_threshold if shadow else self.manifest.threshold

    def baselines(self, compared: GroupPeriod) -> tuple[Baseline | None, float | None]:
        """Find a group's held-out W1 and impact ratio, if it had the same reference group then."""

        def same(attribute: str, group: str, wanted: str) -> bool:
            return fold_name(attribute) == fold_name(compared.attribute) and meaning(group) == meaning(wanted)

        attributes = self.manifest.attributes if self.manifest else ()
        if not any(same(each.name, each.reference, compared.reference) for each in attributes):
            return None, None
        biases = self.reference.baselines if self.reference else ()
        impacts = (
            one for one in self.fit.comparisons if same(one["attribute"], one["group"], compared.group)
        )
        baseline = next((one for one in biases if same(one.attribute, one.group, compared.group)), None)
        return baseline, next(impacts, {}).get("threshold_impact_ratio")


def find_bundles(
    log: Path, ids: Iterable[str], given: Sequence[Bundle | str | Path], favorable: Favorable | None
) -> dict[str, KnownBundle]:
    """Find each id among the given bundles, or else among the log's copies. No model is loaded."""
    copies = {folder.name: folder for folder in (log / BUNDLES).glob("*")}
    offered = {bundle.id: bundle for bundle in map(_known, given)}
    ids = list(ids)
    found = {name: offered.get(name) or (_known(copies[name]) if name in copies else None) for name in ids}
    if not favorable and (absent := [name for name in ids if not found[name]]):
        raise InputError(
            f"The log has decisions of {listing(absent, most=5)}, and no copy of that bundle. Give its "
            "folder as --bundle, or give --favorable to report without a baseline."
        )
    for bundle in filter(None, found.values()):
        if favorable and favorable != bundle.favorable:
            raise InputError(
                f"--favorable is {favorable}, and in the bundle {bundle.id} it is {bundle.favorable}. "
                "Leave it out, or report on one model's log at a time."
            )
    return {name: bundle or KnownBundle(name, favorable or "high") for name, bundle in found.items()}


def _known(source: Bundle | str | Path) -> KnownBundle:
    if isinstance(source, Bundle):
        manifest, report = source.manifest, source.evidence.get(_REPORT_FILE, b"{}")
    else:
        manifest, path = read_manifest(Path(source)), Path(source, _REPORT_FILE)
        report = path.read_bytes() if path.exists() else b"{}"
    return KnownBundle(manifest.id, manifest.schema.favorable, manifest, FitRecord.read(report))
