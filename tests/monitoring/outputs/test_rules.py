import re
import runpy
import subprocess
from pathlib import Path

import yaml

from evenscore.cli import main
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


def test_the_dashboards_are_those_that_the_sdk_builds():
    built = runpy.run_path(str(DEPLOY / "grafana" / "build_dashboards.py"))["dashboards"]()
    stale = [name for name, text in built.items() if RULES.with_name(name).read_text() != text]
    assert stale == [], "run: python deploy/grafana/build_dashboards.py"


def test_the_deployments_use_only_options_and_variables_that_exist():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    commands = [(one["command"].split(), one.get("environment", ())) for one in compose if "build" in one]
    for deployment in yaml.safe_load_all((DEPLOY / "kubernetes-kafka.yaml").read_text()):
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        commands.append((container["args"], [variable["name"] for variable in container["env"]]))

    assert len(commands) == 6
    for (name, *arguments), variables in commands:
        parameters = main.get_command(None, name).params
        flags = {argument.partition("=")[0] for argument in arguments if argument.startswith("--")}
        assert flags <= {flag for parameter in parameters for flag in parameter.opts}
        assert set(variables) <= {parameter.envvar for parameter in parameters}


def test_the_compose_stack_s_settings_are_valid_and_its_mounts_exist():
    passes(needs.program("promtool"), "check", "config", "--syntax-only", DEPLOY / "prometheus.yaml")
    passes(needs.program("amtool"), "check-config", DEPLOY / "alertmanager.yaml")

    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    mounts = [mount.split(":")[0] for service in services for mount in service.get("volumes", ())]
    assert [mount for mount in mounts if mount.startswith("./") and not (DEPLOY / mount).exists()] == []
    assert all(port.startswith("127.0.0.1:") for service in services for port in service.get("ports", ()))
