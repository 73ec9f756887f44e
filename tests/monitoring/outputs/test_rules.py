import re
import subprocess
from pathlib import Path

import yaml

from evenscore.monitoring.outputs.collector import METRICS
from support import needs

CASES = Path(__file__).with_name("rule_cases.yaml")
RULES = needs.ROOT / "monitoring" / "outputs" / "rules.yaml"
DEPLOY = needs.ROOT / "deploy"


def passes(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_alerts_fire_and_keep_silent_when_they_should():
    passes(needs.program("promtool"), "test", "rules", CASES)


def test_every_alert_has_a_case_and_a_runbook_entry():
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    runbook = (needs.ROOT / "docs" / "runbook.md").read_text()

    assert alerts == set(re.findall(r"- alertname: (\w+)", CASES.read_text()))
    assert alerts == set(re.findall(r"^## (\w+)", runbook, re.MULTILINE))


def test_every_metric_is_documented():
    manual = (needs.ROOT / "docs" / "reference" / "monitoring.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in manual] == []


def test_the_compose_stack_s_settings_are_valid_and_its_mounts_exist():
    passes(needs.program("promtool"), "check", "config", "--syntax-only", DEPLOY / "prometheus.yaml")
    passes(needs.program("amtool"), "check-config", DEPLOY / "alertmanager.yaml")

    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    mounts = [mount.split(":")[0] for service in services for mount in service.get("volumes", ())]
    assert [mount for mount in mounts if mount.startswith("./") and not (DEPLOY / mount).exists()] == []
    assert all(port.startswith("127.0.0.1:") for service in services for port in service.get("ports", ()))
