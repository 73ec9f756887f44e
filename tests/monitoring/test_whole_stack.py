"""Traffic, the service, Kafka, the monitor, Prometheus, Alertmanager and a webhook, all real."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from evenscore.monitoring.outputs.provision import provision
from evenscore.offline.inputs.synthetic import lending
from support.monitoring import keyed, watched_bundle, watching
from support.processes import eventually
from support.prometheus import alertmanager, prometheus, webhook
from support.serving import served

ROWS = 3000


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    watched_bundle(igd=True).save(folder / "bundle")
    rules, *dashboards = provision(folder)
    rules.write_text(re.sub(r"for: \d+m", "for: 0s", rules.read_text()))
    scores, groups, labels = (broker.topic(2) for _ in range(3))

    with ExitStack() as servers:
        start = servers.enter_context
        monitor = start(
            watching(
                scores,
                folder / "bundle",
                "--group-events",
                groups,
                "--label-events",
                labels,
                "--window",
                "1h",
            )
        )
        service = start(served(folder / "bundle", "--events", scores))
        webhook_url, alerts = start(webhook())
        jobs = {"service": [service.url], "monitor": [monitor.url]}
        server = start(
            prometheus(folder, jobs, rules=rules, alertmanager=start(alertmanager(folder, webhook_url)))
        )

        def send(frame, name):
            ids = [f"{name}-{row}" for row in range(len(frame))]
            body = {"rows": frame.drop("sex", "default").to_dicts(), "ids": ids}
            httpx.post(f"{service.url}/v1/score", json=body, timeout=60).raise_for_status()
            for topic, field, column in ((groups, "group", "sex"), (labels, "label", "default")):
                broker.send(
                    topic,
                    keyed({"id": key, field: value} for key, value in zip(ids, frame[column], strict=True)),
                )

        yield SimpleNamespace(send=send, prometheus=server, alerts=alerts, dashboards=dashboards)


def test_shifted_traffic_reaches_the_webhook_and_usual_traffic_does_not(stack):
    def bias_alerts():
        return [alert for alert in stack.alerts if alert["labels"]["alertname"] == "EvenscoreBiasOverLimit"]

    stack.send(lending(ROWS, seed=1), "usual")
    eventually(lambda: stack.prometheus.query(f"sum(job:evenscore_group_rows:sum) == {ROWS}"))
    assert stack.prometheus.value("job:evenscore_bias_w1:lower - job:evenscore_bias_w1:limit") < 0
    assert bias_alerts() == []

    stack.send(lending(2 * ROWS, seed=2, shift=1.5), "shifted")

    alert = eventually(bias_alerts)[0]
    assert (alert["status"], alert["labels"]["group"]) == ("firing", "female")
    assert re.search("rose most is (debt_to_income|card_utilization)", alert["annotations"]["summary"])


def test_every_panel_s_query_has_data(stack):
    stack.prometheus.value('up{job="service"} == 1')
    for seed in (3, 4):  # A rate needs its counter to rise between two scrapes.
        stack.send(lending(500, seed=seed), f"more-{seed}")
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
            assert all(re.fullmatch(values[label], labels[label]) for labels, _ in query(series))
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            for labels, _ in query(target["expr"]):
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(labels), target
