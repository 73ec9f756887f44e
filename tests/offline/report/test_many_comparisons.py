import numpy as np

from evenscore import audit

TEAMS = np.arange(3000) % 50


def audit_teams(seed, handicap=0.0):
    scores = np.random.default_rng(seed).beta(2, 3, 3000) - handicap * (TEAMS == 7)
    return audit({"score": scores, "team": TEAMS}, score="score", group="team", reference=0, favorable="high")


def test_chance_findings_among_50_equal_groups_are_neither_headline_nor_caution():
    audits = [audit_teams(seed) for seed in range(12)]
    claims = [
        not each.report.headline.startswith("No bias") or any(one.caution for one in each.report.findings)
        for each in audits
    ]
    assert sum(any(one.detected for one in each.comparisons) for each in audits) >= 3
    assert sum(claims) <= 1


def test_one_real_bias_among_them_is_still_found():
    found = audit_teams(0, handicap=0.25)
    assert found.report.headline == "The scores favour “0” over “7”."
    assert [each.group for each in found.comparisons if each.significant] == ["7"]
    assert len(repr(found)) < 200
