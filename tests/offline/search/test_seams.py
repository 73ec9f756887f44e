"""A way to search, and a kind of correction, each take one file and one line in a table."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import evenscore
from evenscore.offline.search.frontier import Correction
from evenscore.offline.search.run import METHODS

ASKED = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}


def shrink_free_drivers(task):
    """Scale by one factor every part that may be subtracted."""
    for factor in np.linspace(0.9, 0, 10).tolist():
        multipliers = tuple(1.0 if task.constraints.sign(part.column) else factor for part in task.parts)
        yield Correction(multipliers=multipliers)


def test_a_new_way_to_search_is_measured_selected_and_checked(monkeypatch):
    monkeypatch.setitem(METHODS, "shrink", shrink_free_drivers)
    result = evenscore.fit(evenscore.lending(3000), **ASKED, search="shrink", bias_cut=0.1, igd="off")
    assert result.facts.frontier.method == "shrink"
    assert len(result.facts.frontier.candidates) == 11
    assert result.facts.chosen.family == "effects"
    assert result.facts.after.worst.w1 < result.facts.before.worst.w1


def test_a_new_kind_of_correction_is_applied_described_stored_and_exported(tmp_path):
    # The table is a type, which the stored formats read when they are imported. So this needs a new process.
    script = Path(__file__).with_name("capping.py")
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path)
    assert '"cap"' in (tmp_path / "bundle" / "manifest.json").read_text()
