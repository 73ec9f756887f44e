"""The built package, in a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import needs
from support.needs import ROOT

PACKAGE_FOLDERS = ("src/evenscore/", "offline/", "service/", "monitoring/")


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A copy of the tracked files, without the symbolic links, as a checkout on Windows would have them."""
    if not (ROOT / ".git").exists():
        needs.lacking("this is not a git checkout")
    copy = tmp_path_factory.mktemp("sources")
    for name in run(needs.program("git"), "ls-files", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.fixture(scope="module")
def packaged_files(sources):
    names = (path.relative_to(sources).as_posix() for path in sources.rglob("*") if path.is_file())
    return {
        "evenscore/" + name.removeprefix("src/evenscore/")
        for name in names
        if name.startswith(PACKAGE_FOLDERS)
    }


@pytest.fixture(scope="module")
def wheel(sources, packaged_files, tmp_path_factory):
    built = tmp_path_factory.mktemp("dist")
    run(needs.program("uv"), "build", "--out-dir", built, cwd=sources)  # By way of the sdist.
    return next(built.glob("*.whl"))


def test_the_wheel_holds_every_tracked_source_file_under_one_name(wheel, packaged_files):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == packaged_files


def test_a_git_url_installs_all_three_parts(tmp_path, sources):
    run(
        needs.program("uv"),
        "pip",
        "install",
        "-p",
        sys.executable,
        "--no-deps",
        "--target",
        tmp_path,
        f"git+{ROOT.as_uri()}",
    )
    for module in ("offline/api/fit.py", "service/app.py", "monitoring/server.py"):
        assert (tmp_path / "evenscore" / module).is_file()


@pytest.mark.timeout(600)
def test_the_wheel_works_read_only_and_beside_a_users_own_service(wheel, sources, tmp_path):
    uv, environment, work = needs.program("uv"), tmp_path / "environment", tmp_path / "work"
    (tmp_path / "locked.txt").write_text(
        run(uv, "export", "--frozen", "--no-emit-project", "--no-hashes", cwd=sources)
    )
    run(uv, "venv", "-p", sys.executable, environment)
    run(uv, "pip", "install", "-p", environment, "-c", tmp_path / "locked.txt", wheel, cwd=tmp_path)
    work.mkdir()
    (work / "service.py").write_text("raise SystemExit('the service.py of the user was imported')")

    (site,) = environment.glob("lib/*/site-packages")
    folders = [site, site / "evenscore", *(path for path in (site / "evenscore").rglob("*") if path.is_dir())]
    # Root writes anywhere, unless it gives up that right.
    unprivileged = [needs.program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    variables = os.environ | {
        "BENTOML_HOME": str(tmp_path / "bentoml"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }

    variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def evenscore(*arguments):
        return run(*unprivileged, environment / "bin" / "evenscore", *arguments, cwd=work, env=variables)

    for folder in folders:
        folder.chmod(0o555)
    try:
        assert "back under its limit" in evenscore("demo", "--out", ".")
        evenscore("package", "demo-bundle", "--out", "sidecar.bento")
        evenscore("provision", "provisioned")
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert (work / "sidecar.bento").stat().st_size > 0
    assert list((work / "provisioned").rglob("*.json"))
    assert not list((site / "evenscore").rglob("__pycache__")), "the package was not read-only after all"
