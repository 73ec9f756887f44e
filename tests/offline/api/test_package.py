import json
import os
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import cloudpickle
import psutil
import pytest
import yaml
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evenscore
from evenscore.offline.api.package import _pinned_requirements
from evenscore.offline.inputs.synthetic import lending
from support import needs
from support.lending import applications
from support.needs import ROOT
from support.processes import EVENSCORE, cli, free_port
from support.serving import started


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A Bento whose model has XGBoost inside a pipeline, in a new BentoML home, and its bundle."""
    needs.module("xgboost")
    from xgboost import XGBClassifier

    folder, rows = tmp_path_factory.mktemp("exported"), lending(1000).to_pandas()
    numbers = make_column_transformer((StandardScaler(), ["income", "debt_to_income"]))
    model = make_pipeline(numbers, XGBClassifier(n_estimators=5, n_jobs=1))
    model.fit(rows.drop(columns=["sex", "default"]), rows["default"])
    columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
    evenscore.fit(rows, model=model, bias_cut=0, igd="off", **columns).bundle.save(folder / "bundle")
    (folder / "service.py").write_text("raise SystemExit('the wrong service')")
    run(
        [*EVENSCORE, "package", "bundle", "--name", "credit", "--out", "credit.bento"],
        folder / "first",
        folder,
    )
    run([sys.executable, "-m", "bentoml", "import", folder / "credit.bento"], folder / "home", folder)
    return folder


@pytest.fixture(scope="module")
def bentoml_alone(exported):
    """The ``bentoml`` command of an empty environment, into which only the Bento's requirements went."""
    uv, environment = needs.program("uv"), exported / "environment"
    (requirements,) = exported.glob("home/bentos/credit/*/env/python/requirements.txt")
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, environment], check=True)
    install = [uv, "pip", "install", "-q", "-p", environment, "-r", requirements]
    if (installed := subprocess.run(install, cwd=exported, capture_output=True, text=True)).returncode:
        needs.lacking(f"The Bento's requirements could not be installed: {installed.stderr[-500:]}")
    return [environment / "bin" / "python", "-m", "bentoml"]


def run(command, home, cwd, status=0, **variables):
    variables |= {"BENTOML_HOME": str(home), "BENTOML_DO_NOT_TRACK": "true"}
    result = subprocess.run(command, env=os.environ | variables, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def assert_serves_the_same_scores(command, bundle_path, folder, **variables):
    """``curl --http2`` offers HTTP/2 as Java's client does."""
    with started(command, variables=variables | {"PYTHONPATH": ""}, cwd=folder) as server:
        request = [f"{server.url}/v1/score", "-d", json.dumps({"rows": applications(20)})]
        answer = json.loads(subprocess.check_output([needs.program("curl"), "-s", "--http2", *request]))
        sockets = psutil.Process(server.process.pid).net_connections()
    bundle = evenscore.Bundle.load(bundle_path, allow_pickle=True)
    assert answer["scores"] == evenscore.score(bundle, lending(20, 1))["score"].to_list()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_an_exported_bento_serves_from_an_empty_environment(exported, bentoml_alone):
    variables = {"BENTOML_HOME": str(exported / "home"), "EVENSCORE_ALLOW_PICKLE": "true"}
    command = [*bentoml_alone, "serve", "credit:latest"]
    assert_serves_the_same_scores(command, exported / "bundle", exported, **variables)


def test_a_relative_path_that_would_land_in_the_bento_stops_the_start(exported):
    command = [sys.executable, "-m", "bentoml", "serve", "credit:latest", "--port", str(free_port())]
    said = run(command, exported / "home", exported, status=1, EVENSCORE_LOG="decisions")
    assert "EVENSCORE_LOG would keep records inside the Bento" in said


def test_what_a_pickled_function_imports_is_pinned(tmp_path):
    def score(rows):
        import statsmodels.api

        return statsmodels.api.families.links.Logit().inverse(rows["income"])

    (tmp_path / "model.pickle").write_bytes(cloudpickle.dumps(score))
    needs.module("statsmodels")
    assert f"statsmodels=={metadata.version('statsmodels')}" in _pinned_requirements(tmp_path, "function")


def test_the_manifests_run_evenscore_as_one_user_who_is_not_root():
    users = set()
    for path in ROOT.glob("deploy/kubernetes*.yaml"):
        for item in yaml.safe_load_all(path.read_text()):
            pod = item["spec"].get("template", {}).get("spec", {})
            for container in pod.get("containers", ()):
                if "evenscore" in container["image"]:
                    context = pod["securityContext"] | container["securityContext"]
                    users.add((context["runAsNonRoot"], context["runAsUser"], context["runAsGroup"]))
    assert users == {(True, 1034, 1034)}


def test_the_root_bentofile_builds_a_bento_that_serves_without_evenscore(
    bundle_path, bentoml_alone, tmp_path
):
    run([sys.executable, "-m", "bentoml", "build"], tmp_path, ROOT)
    variables = {"BENTOML_HOME": str(tmp_path), "EVENSCORE_BUNDLE": str(bundle_path)}
    assert_serves_the_same_scores(
        [*bentoml_alone, "serve", "evenscore_sidecar:latest"], bundle_path, tmp_path, **variables
    )


def test_the_root_bentofile_asks_only_for_libraries_that_the_project_depends_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    packages = yaml.safe_load((ROOT / "bentofile.yaml").read_text())["python"]["packages"]
    asked, declared = ({re.split(r"[^\w-]", each)[0] for each in names} for names in (packages, project))
    assert asked <= declared


@pytest.mark.parametrize("name", ["evenscore", "My Bento", "a:b"])
def test_a_name_that_bentoml_cannot_serve_is_refused(bundle_path, name):
    assert "--name" in cli("package", bundle_path, "--name", name, status=2).output
