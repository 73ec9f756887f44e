"""Model servers to stand in front of: a small one made here, and the real MLflow and MLServer."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from support import needs
from support.processes import eventually, free_port, running
from support.user_models import FUNCTION

MLSERVER_RUNTIME = """
import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, PandasCodec
from mlserver.types import InferenceResponse

from scoring import score


class Runtime(MLModel):
    async def predict(self, request):
        scores = score(self.decode_request(request, PandasCodec)).to_numpy()
        known = {"predict": (scores > 0.5).astype("int64"), "predict_proba": np.c_[1 - scores, scores]}
        names = [output.name for output in request.outputs or ()] or ["predict"]
        outputs = [NumpyCodec.encode_output(name, known[name]) for name in names]
        return InferenceResponse(model_name=self.name, outputs=outputs)
"""

MLFLOW_SAVING = """
import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from scoring import score


class Model(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        scores = score(model_input).to_numpy()
        return np.c_[1 - scores, scores]


columns = [ColSpec("long", "income"), ColSpec("string", "occupation"), ColSpec("double", "debt_to_income")]
signature = ModelSignature(Schema(columns))
mlflow.pyfunc.save_model("saved", python_model=Model(), signature=signature, pip_requirements=[])
"""


@contextmanager
def json_server(answer):
    """Serve ``answer(request body, headers) -> (status, JSON)`` and yield its address."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, document = answer(json.loads(body) if body else None, self.headers)
            content = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def server_environment(folder):
    """Install the real servers apart from evenscore, and return the variables to run them with."""
    uv, programs = needs.program("uv"), folder / "servers" / "bin"
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, programs.parent], check=True)
    install = [
        uv,
        "pip",
        "install",
        "-q",
        "-p",
        programs.parent,
        "mlflow-skinny==3.18.2",
        "mlserver==1.7.1",
        "scipy",
    ]
    if (installed := subprocess.run(install, cwd=folder, capture_output=True, text=True)).returncode:
        needs.lacking(f"MLflow and MLServer could not be installed: {installed.stderr[-500:]}")
    (folder / "scoring.py").write_text(FUNCTION)
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONPATH": str(folder), "MLFLOW_DISABLE_TELEMETRY": "true"}


@contextmanager
def mlserver(folder, environment):
    ports = {name: free_port() for name in ("http_port", "grpc_port", "metrics_port")}
    (folder / "runtime.py").write_text(MLSERVER_RUNTIME)
    (folder / "settings.json").write_text(json.dumps({"host": "127.0.0.1", "parallel_workers": 0, **ports}))
    (folder / "model-settings.json").write_text(
        json.dumps({"name": "risk", "implementation": "runtime.Runtime"})
    )
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models/risk"
    with running(["mlserver", "start", "."], cwd=folder, env=environment):
        eventually(lambda: httpx.get(f"{url}/ready").is_success, 180)
        yield f"{url}/infer"


@contextmanager
def mlflow_server(folder, environment):
    subprocess.run(["python", "-c", MLFLOW_SAVING], cwd=folder, env=environment, check=True)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        "saved",
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        port,
    ]
    with running(command, cwd=folder, env=environment, start_new_session=True) as process:
        try:
            eventually(lambda: httpx.get(f"{url}/ping").is_success, 180)
            yield f"{url}/invocations"
        finally:
            os.killpg(process.pid, signal.SIGTERM)  # MLflow leaves the serving to a child.
