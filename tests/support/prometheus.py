"""A real Prometheus and Alertmanager on loopback, and a webhook for them to call."""

import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

from support import needs
from support.processes import eventually, free_port, running

CLIENT = httpx.Client(timeout=120, limits=httpx.Limits(max_keepalive_connections=0))
"""For polling. A new client for each call would spend most of its time loading certificates."""


@dataclass
class Prometheus:
    url: str

    def query(self, expression):
        """Return each series of an instant query, as its labels and its value."""
        response = CLIENT.post(f"{self.url}/api/v1/query", data={"query": expression})
        assert response.status_code == 200, response.text
        return [(series["metric"], float(series["value"][1])) for series in response.json()["data"]["result"]]

    def alerts(self):
        """Return the present summary of each active alert, by its name."""
        found = CLIENT.get(f"{self.url}/api/v1/alerts").json()["data"]["alerts"]
        return {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in found}

    def value(self, expression):
        """Wait for a query to have a result, which must be one series."""
        ((_, value),) = eventually(lambda: self.query(expression))
        return value


@contextmanager
def prometheus(folder, jobs, *, rules=None, alertmanager=None, seconds=1):
    """Scrape each job's URLs, and evaluate the rules, every so many seconds."""
    settings = {
        "global": {"scrape_interval": f"{seconds}s", "evaluation_interval": f"{seconds}s"},
        "rule_files": [str(rules)] if rules else [],
        "alerting": {"alertmanagers": [_targets([alertmanager])] if alertmanager else []},
        "scrape_configs": [{"job_name": job, **_targets(urls)} for job, urls in jobs.items()],
    }
    storage = f"--storage.tsdb.path={folder / 'prometheus-data'}"
    with _server(needs.program("prometheus"), folder / "prometheus.yaml", settings, storage) as url:
        yield Prometheus(url)


@contextmanager
def alertmanager(folder, webhook_url):
    settings = {
        "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": webhook_url}]}],
    }
    program = shutil.which("alertmanager") or needs.program("prometheus-alertmanager")
    flags = f"--storage.path={folder / 'alertmanager-data'}", "--cluster.listen-address="
    with _server(program, folder / "alertmanager.yaml", settings, *flags) as url:
        yield url


@contextmanager
def webhook():
    """Yield a URL, and the list to which the alerts that are posted there are added."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", alerts
        finally:
            server.shutdown()


def _targets(urls):
    return {"static_configs": [{"targets": [url.removeprefix("http://") for url in urls]}]}


@contextmanager
def _server(program, settings_file, settings, *flags):
    settings_file.write_text(json.dumps(settings))  # JSON is YAML.
    address = f"127.0.0.1:{free_port()}"
    flags = f"--config.file={settings_file}", f"--web.listen-address={address}", "--log.level=warn", *flags
    with running([program, *flags]):
        eventually(lambda: CLIENT.get(f"http://{address}/-/ready").is_success)
        yield f"http://{address}"
