"""Traffic, the service, Kafka, the monitor, Prometheus, Alertmanager and a webhook, all real."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
import yaml

from evenscore.monitoring.outputs.collector import METRICS
from evenscore.monitoring.outputs.provision import provision
from evenscore.offline.inputs.synthetic import lending
from support.monitoring import Upstream, keyed, watched_bundle, watching, with_limit
from support.processes import EVENSCORE, eventually
from support.prometheus import alertmanager, prometheus, webhook
from support.serving import served, started
from support.upstreams import json_server

ROWS = 3000
pytestmark = pytest.mark.timeout(900)  # The first test waits for seven servers to start.


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (bundle := watched_bundle(igd=True)).save(folder / "bundle")
    with_limit(0.0, threshold=0.3).save(folder / "challenger")
    rules, *dashboards = provision(folder)
    rules.write_text(re.sub(r"for: \d+m", "for: 0s", rules.read_text()))
    scores, groups, labels, requests, results = (broker.topic(2) for _ in range(5))

    with ExitStack() as servers:
        start = servers.enter_context
        monitor = start(
            watching(
                scores,
                folder / "bundle",
                folder / "challenger",
                "--group-events",
                groups,
                "--label-events",
                labels,
                "--window",
                "1h",
            )
        )
        outputs = "--events", scores, "--log", folder / "log", "--spool", folder / "spool"
        service = start(served(folder / "bundle", *outputs, "--challenger", folder / "challenger"))
        topics, upstream = ("--from", requests, "--to", results), start(json_server(Upstream(bundle).answer))
        stream = start(started([*EVENSCORE, "stream", folder / "bundle", *topics, "--upstream", upstream]))
        webhook_url, alerts = start(webhook())
        jobs = {"service": [service.url], "stream": [stream.url], "monitor": [monitor.url]}
        server = start(
            prometheus(folder, jobs, rules=rules, alertmanager=start(alertmanager(folder, webhook_url)))
        )

        def send(frame, name, *, probabilities=False):
            ids = [f"{name}-{row}" for row in range(len(frame))]
            body = {"rows": frame.drop("sex", "default").to_dicts(), "ids": ids}
            httpx.post(f"{service.url}/v1/score", json=body, timeout=60).raise_for_status()
            sexes = [
                {"female": 0.1, "male": 0.1} | {sex: 0.9} if probabilities else sex for sex in frame["sex"]
            ]
            for topic, field, column in ((groups, "group", sexes), (labels, "label", frame["default"])):
                broker.send(
                    topic,
                    keyed({"id": key, field: value} for key, value in zip(ids, column, strict=True)),
                )

        yield SimpleNamespace(send=send, prometheus=server, alerts=alerts, rules=rules, dashboards=dashboards)


def test_shifted_traffic_reaches_the_webhook_and_usual_traffic_does_not(stack):
    def bias_alerts():
        return [alert for alert in stack.alerts if alert["labels"]["alertname"] == "EvenscoreBiasOverLimit"]

    def limit_is(sign, mode):
        compared = f"job:evenscore_bias_w1:limit {sign} job:evenscore_bias_w1:lower"
        return f"{compared} and on (bundle) evenscore_bundle_info{{mode='{mode}'}}"

    stack.send(lending(ROWS, seed=1), "usual")
    eventually(lambda: stack.prometheus.query(f"sum(job:evenscore_group_rows:sum) == {2 * ROWS}"))
    stack.prometheus.value(limit_is(">", "live"))
    assert stack.prometheus.query("ALERTS{alertname='EvenscoreBiasOverLimit'}") == []
    assert bias_alerts() == []

    stack.send(lending(2 * ROWS, seed=2, shift=1.5), "shifted")

    alert = eventually(bias_alerts)[0]
    assert (alert["status"], alert["labels"]["group"]) == ("firing", "female")
    cause = r"widened by .* (debt_to_income|card_utilization) accounts for .*, as its values rose for female"
    eventually(lambda: re.search(cause, stack.prometheus.alerts()["EvenscoreBiasOverLimit"]))
    stack.prometheus.value(limit_is("<", "challenger"))
    alerted = stack.prometheus.query("ALERTS{alertname='EvenscoreBiasOverLimit'}")
    assert {labels["bundle"] for labels, _ in alerted} == {watched_bundle(igd=True).manifest.id}


def test_every_metric_that_a_rule_reads_is_exported_with_the_labels_that_it_names(stack):
    stack.send(lending(500, seed=5), "exported")
    rules = [rule for group in yaml.safe_load(stack.rules.read_text())["groups"] for rule in group["rules"]]
    selectors = set(
        re.findall(r"(?<![:\w])evenscore_\w+(?:{[^}]*})?", " ".join(one["expr"] for one in rules))
    )
    selectors.remove('evenscore_requests_total{status=~"5.."}')
    selectors -= {
        f"evenscore_{name}" for name in METRICS if name.startswith("fleet_")
    }  # Only replicas have these.

    def all_exported():
        assert [selector for selector in selectors if not stack.prometheus.query(selector)] == []
        return True

    assert len(selectors) > 35
    eventually(all_exported)
    recorded = {rule.get("record") for rule in rules}
    assert set(re.findall(r"\b(?:job|evenscore):[\w:]+", stack.rules.read_text())) <= recorded


def test_every_panel_s_query_has_data(stack):
    stack.prometheus.value('up{job="service"} == 1')
    for seed in (3, 4):  # A rate needs its counter to rise between two scrapes.
        stack.send(lending(500, seed=seed), f"more-{seed}", probabilities=True)
        stack.prometheus.value("sum(evenscore_requests_total)")

    for path, job in zip(stack.dashboards, ("monitor", "service"), strict=True):
        dashboard = json.loads(path.read_text())
        values = {"job": job, "window": "1h", "bundle": ".*", "__rate_interval": "5m"}

        def query(expression, values=values):
            return eventually(
                lambda: stack.prometheus.query(re.sub(r"\$(\w+)", lambda name: values[name[1]], expression)),
                60,
            )

        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert any(re.fullmatch(values[label], labels[label]) for labels, _ in query(series))
        for target in (target for panel in dashboard["panels"] for target in panel.get("targets", ())):
            for labels, _ in query(target["expr"]):
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(labels), target
