import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from evenscore.core.bundle.bundle import Bundle
from evenscore.offline.api.score import score
from evenscore.offline.inputs.synthetic import lending
from support.lending import applications
from support.needs import ROOT
from support.processes import EVENSCORE, cli
from support.serving import started


@pytest.fixture(scope="module")
def bentoml_alone(tmp_path_factory):
    """The ``bentoml`` command of an environment that has every library but evenscore."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "evenscore" not in entry.name:
            (site / entry.name).symlink_to(entry)
    python = folder / "bin" / "python"
    assert subprocess.run([python, "-c", "import evenscore"], cwd=folder, capture_output=True).returncode
    return [python, "-m", "bentoml"]


def run(command, home, cwd):
    variables = os.environ | {"BENTOML_HOME": str(home), "BENTOML_DO_NOT_TRACK": "true"}
    result = subprocess.run(command, env=variables, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def assert_serves_the_same_scores(command, bundle_path, folder, **variables):
    with started(command, variables=variables, cwd=folder) as server:
        answer = httpx.post(f"{server.url}/v1/score", json={"rows": applications(20)}).json()
        sockets = psutil.Process(server.process.pid).net_connections()
    assert answer["scores"] == score(Bundle.load(bundle_path), lending(20, 1))["score"].to_list()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_an_exported_bento_serves_from_an_empty_home_without_evenscore(bundle_path, bentoml_alone, tmp_path):
    (tmp_path / "service.py").write_text("raise SystemExit('the wrong service')")
    exported, home = tmp_path / "credit.bento", tmp_path / "empty"
    tag = run(
        [*EVENSCORE, "package", bundle_path, "--name", "credit", "--out", exported],
        tmp_path / "first",
        tmp_path,
    )
    run([*bentoml_alone, "import", exported], home, tmp_path)

    assert_serves_the_same_scores(
        [*bentoml_alone, "serve", tag], bundle_path, tmp_path, BENTOML_HOME=str(home)
    )
    (requirements,) = home.glob("bentos/credit/*/env/python/requirements.txt")
    assert f"lightgbm=={metadata.version('lightgbm')}" in requirements.read_text().split()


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
