"""Write the fixture of the newest bundle format. Run it once, just before that format is released."""

from pathlib import Path

import polars as pl

import evenscore
from evenscore.core.bundle.manifest import BUNDLE_FORMAT

if __name__ == "__main__":
    folder = Path(__file__).parent / "fixtures" / f"bundle-format-{BUNDLE_FORMAT}"
    if folder.exists():
        raise SystemExit(f"{folder} is there already. A released fixture is never written again.")
    rows = evenscore.lending(3000)
    groups = {"group": "sex", "reference": "male", "favorable": "low"}
    options = {"threshold": 0.3, "tiers": [0.1, 0.5], "calibration": "spline", "bias_cut": 0.4}
    bundle = evenscore.fit(rows, label="default", positive=1, **groups, **options).bundle
    kept = {name: content for name, content in bundle.evidence.items() if not name.startswith("report.")}
    evenscore.Bundle(bundle.manifest, bundle.model, kept).save(folder)
    scored = evenscore.score(folder, rows.head(50), reasons=2).select(
        "score", "decision", "flagged", "reason_1", "reason_2", bundle=pl.lit(bundle.manifest.id)
    )
    rows.head(50).hstack(scored).write_csv(folder.with_suffix(".csv"))
