import json
import subprocess
import sys

import pytest

from evenscore import lending
from support.processes import cli

HEAVY = {
    "bentoml",
    "kafka",
    "lightgbm",
    "matplotlib",
    "numba",
    "numpy",
    "optuna",
    "pandas",
    "polars",
    "scipy",
}


def test_help_imports_nothing_heavy():
    program = "import sys, evenscore.cli as c; c.main(['-h'], standalone_mode=False); print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "demo" in printed
    assert not HEAVY & set(printed.splitlines()[-1].split())


@pytest.fixture
def audit_with(tmp_path):
    lending(500).write_csv(tmp_path / "people.csv")

    def audit(config, *flags, status=0):
        (tmp_path / "options.toml").write_bytes(config.encode())
        return cli(
            "audit", tmp_path / "people.csv", "--config", tmp_path / "options.toml", *flags, status=status
        )

    return audit


CONFIG = """\
group = ["sex"]
reference = "male"
bias_cut = 0.5  # For another command.

[audit]
score = "debt_to_income"
favorable = "low"
json = true
"""


@pytest.mark.parametrize(
    "config", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n"), CONFIG.replace("score", "Score")]
)
def test_options_come_from_a_config_file(config, audit_with):
    (comparison,) = json.loads(audit_with(config).stdout)["comparisons"]
    assert (comparison["group"], comparison["reference"]) == ("female", "male")


def test_a_toml_table_gives_pairs(audit_with):
    config = CONFIG + 'segment = "default"\nsegment-weights = {0 = 3, 1 = 1}\n'
    (comparison,) = json.loads(audit_with(config).stdout)["comparisons"]
    assert [segment["weight"] for segment in comparison["segments"]] == [0.75, 0.25]


def test_the_command_line_overrides_the_config_file(audit_with):
    assert json.loads(audit_with(CONFIG, "--reference", "female").stdout)["comparisons"][0]["group"] == "male"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("referense = 'male'", "'referense', which is no option"),
        (CONFIG + "bias-cut = 0.5", "'bias-cut', which is no option"),
        ("group = sex", "line 1"),
        (CONFIG.replace('"low"', '"down"'), "'down' is not one of"),
    ],
)
def test_a_wrong_config_file_is_refused(config, message, audit_with):
    assert message in audit_with(config, status=2).output
