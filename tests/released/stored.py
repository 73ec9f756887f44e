"""The bundles that the release wrote, the rows that go with them, and what evenscore makes of them now."""

import json
import math
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl

import evenscore

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in FIXTURES.glob("*.tar.xz"))


def read_json(name):
    return json.loads((FIXTURES / f"{name}.json").read_bytes())


def holdout():
    """The rows that every bundle was fitted on."""
    return pl.read_csv(FIXTURES / "holdout.csv")


def applicants():
    """The rows whose scores are stored. Some have a missing value or an unseen category."""
    return pl.read_csv(FIXTURES / "applicants.csv")


def unpack(name, folder):
    """Write a stored bundle's files into a new folder of its name."""
    (folder / name).mkdir()
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        for member in archive:
            (folder / name / member.name).write_bytes(archive.extractfile(member).read())
    return folder / name


def load(folder, upstream):
    """Load a bundle, with no more options than its kind of model needs."""
    if folder.name == "endpoint":
        return evenscore.Bundle.load(folder, upstream=upstream)
    return evenscore.Bundle.load(folder, allow_pickle=folder.name == "function")


def scored(bundle, rows=None, **options):
    return evenscore.score(bundle, applicants() if rows is None else rows, **options).to_dict(as_series=False)


def differences(released, now, name, path=""):
    """Say where plain data differs from what the bundle of this name gave. New keys are no difference."""
    if isinstance(released, dict) and isinstance(now, dict):
        pairs = [(f"{path}.{key}", item, now.get(key, "<gone>")) for key, item in released.items()]
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        pairs = [(f"{path}[{n}]", *pair) for n, pair in enumerate(zip(released, now, strict=True))]
    else:
        # These two compute in single precision, whose last bit may depend on the processor.
        tolerance = 1e-5 if name in ("onnx", "xgboost") else 1e-9
        if isinstance(released, float) and isinstance(now, float | int):
            same = math.isclose(released, now, rel_tol=tolerance, abs_tol=tolerance / 100)
        else:
            same = released == now
        return [] if same else [f"{name}: {path} was {released!r} and is {now!r}"]
    return [found for way, old, new in pairs for found in differences(old, new, name, way)]


def remote_model(row):
    margin = (
        -1.5
        - (row["income"] or 50_000) / 40_000
        + 2.5 * (row["card_utilization"] or 0)
        + 0.4 * (row["late_payments"] or 0)
        + 0.5 * (row["occupation"] == "retail")
    )
    return 1 / (1 + math.exp(-margin))


class _ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["rows"]
        answer = json.dumps([remote_model(row) for row in rows]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@contextmanager
def model_server():
    """Serve the model that the ``endpoint`` bundle was fitted to, and give its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ModelHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/score"
        finally:
            server.shutdown()
