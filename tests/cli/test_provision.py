import json

from support.processes import cli


def test_rules_and_dashboards_are_written_with_the_runbook_s_address(tmp_path):
    result = cli("provision", tmp_path / "out", "--runbook-url", "https://example.com/run book")

    assert len(result.stdout.splitlines()) == 3
    assert (
        '"https://example.com/run book#evenscorebiasoverlimit"' in (tmp_path / "out/rules.yaml").read_text()
    )
    assert json.loads((tmp_path / "out/dashboards/fairness.json").read_text())["uid"] == "evenscore-fairness"


def test_edited_rules_are_replaced_only_when_forced(tmp_path):
    cli("provision", tmp_path)
    cli("provision", tmp_path)
    (tmp_path / "rules.yaml").write_text("mine")

    assert "--force" in cli("provision", tmp_path, status=2).stderr
    assert (tmp_path / "rules.yaml").read_text() == "mine"
    cli("provision", tmp_path, "--force")
    assert "EvenscoreDrift" in (tmp_path / "rules.yaml").read_text()
