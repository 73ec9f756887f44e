"""What a fit says, on the terminal and on the page."""

import hashlib
import json
import shlex
from html import unescape

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import evenscore
from evenscore.offline.checks.results import Check
from evenscore.offline.options import FitOptions
from evenscore.offline.provenance import record_run
from evenscore.offline.report.fit import FitReport
from support.processes import cli


def report_of(fitted, **changes):
    return FitReport.of(replace(fitted.facts, **changes), fitted.bundle.manifest)


def cautions(report):
    return " ".join(finding.text for finding in report.findings if finding.caution)


def with_check(facts, **check):
    return replace(facts.validation, checks=(Check(name="Close proxies", detail="One grows.", **check),))


def test_the_headline_says_what_changes_for_people(halved, loans):
    scored, women = evenscore.score(halved.bundle, loans), (loans["sex"] == "female").to_numpy()
    [was], [now], cut_off = (
        halved.facts.before.measured,
        halved.facts.after.measured,
        halved.facts.cut_offs[0],
    )
    judged = halved.split.held_out
    approved = np.asarray(scored["original_score"])[judged] <= cut_off.original
    assert was.group_approval == pytest.approx(approved[women[judged]].mean(), abs=0.002)
    before, after = halved.facts.before.auc, halved.facts.after.auc
    assert halved.report.headline == (
        f"With {cut_off.share:.0%} approved as before, approval of “sex: female” goes from "
        f"{was.group_approval:.1%} to {now.group_approval:.1%}, and AUC from {before:.3f} to {after:.3f}. "
        f"That changes {cut_off.changed_rows} decisions ({cut_off.changed:.1%})."
    )


def test_the_most_disadvantaged_leads_and_is_drawn_though_a_favoured_group_has_more_bias():
    even = np.linspace(0, 1, 2000)
    rows = {"score": np.r_[even, even + 0.4, even - 0.1], "team": np.repeat(["a", "ahead", "behind"], 2000)}
    report = evenscore.audit(rows, score="score", group="team", reference="a", favorable="high").report
    assert report.bias.worst.group == "ahead"
    assert report.headline == "The scores favour “a” over “behind”."
    assert report.plot_bias().axes[0].get_yticklabels()[0].get_text() == "team: behind"
    assert "Favours behind" in report.plot_distributions().svg()


def test_a_small_gain_is_called_one(halved):
    selection = replace(halved.facts.selection, target=type(halved.facts.selection.target)())
    assert report_of(halved, selection=selection, after=halved.facts.before).headline.startswith("Little can")
    assert report_of(halved, selection=selection).headline.startswith("With ")


def test_a_cut_off_of_ours_is_named_and_theirs_asked_for(halved):
    lead = halved.facts.cut_offs[0]
    ours = report_of(halved, cut_offs=(replace(lead, role="suggested", given=False, share=0.8),))
    assert "the one that approves 80%. Fit again with yours: --threshold" in cautions(ours)
    theirs = report_of(halved, cut_offs=(replace(lead, role="threshold", given=True),))
    assert "yours" not in cautions(theirs)
    assert any(f"{lead.original:.6g} becomes {lead.corrected:.6g}" in each.text for each in theirs.findings)


def test_a_failed_check_is_the_headline_and_a_waived_one_a_caution(halved):
    failed = report_of(halved, validation=with_check(halved.facts, passed=False))
    assert failed.headline == "Do not use this correction: it fails “Close proxies”."
    assert "would go from" in failed.findings[0].text
    waived = report_of(halved, validation=with_check(halved.facts, passed=False, waived=True))
    assert waived.headline == halved.report.headline
    assert "Waived: close proxies. One grows." in cautions(waived)


def test_with_group_probabilities_both_estimates_are_given(inferred):
    table, *findings = inferred.report.terminal()
    assert table.rows[1][3].text.endswith(f"{inferred.facts.after.worst.linear.impact_ratio:.3f}")
    said = " ".join(each.text for each in findings)
    assert all(words in said for words in ("two estimates", "amount lost", "better price tier"))


def test_the_reports_command_repeats_the_fit_byte_for_byte_in_another_folder(tmp_path, monkeypatch):
    data = tmp_path / "my loans.csv"
    evenscore.lending(2000).with_columns(pl.col("income").round(0)).write_csv(data, separator=";")
    options = "--label default --positive 1 --favorable low --group sex --reference male --igd off"
    note = ["--note", "owner=Risk, <retail> = us", "--separator", ";"]
    cli("fit", data, *options.split(), *note, "--out", tmp_path / "first")
    page = (tmp_path / "first" / "report.html").read_text()
    run = json.loads((tmp_path / "first" / "report.json").read_bytes())["run"]
    assert run["files"] == {"my loans.csv": hashlib.sha256(data.read_bytes()).hexdigest()}
    assert run["notes"] == {"owner": "Risk, <retail> = us"}
    assert all(text in unescape(page) for text in (run["command"], *run["files"].values(), "Signature"))
    assert str(tmp_path) not in page
    monkeypatch.chdir(tmp_path)
    cli(*shlex.split(run["command"])[1:])
    assert (tmp_path / "repeated" / "report.html").read_text() == page


def test_the_command_names_objects_in_capitals_and_no_key_of_an_endpoint(loans):
    endpoint = evenscore.Endpoint("http://localhost/score?key=secret", output="risk")
    command = record_run("fit", FitOptions.of({"favorable": "low", "model": endpoint}), data=loans).command
    assert command.startswith(
        "evenscore fit DATA --upstream 'http://localhost/score?...' --upstream-output risk"
    )
