"""IGD from ``evenscore fit`` to a scored file and an HTTP answer."""

import json

import polars as pl
import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.offline.inputs.synthetic import lending
from support.processes import cli
from support.serving import in_process

OPTIONS = (
    "--label default --positive 1 --favorable low --group sex --reference male --bias-cut 0 --threshold 0.1"
)


def fit(frame, folder, *flags, status=0):
    frame.write_csv(folder / "data.csv")
    return cli(
        "fit", folder / "data.csv", *OPTIONS.split(), "--out", folder / "bundle", *flags, status=status
    )


@pytest.mark.filterwarnings("ignore:IGD is in enforce mode")
def test_enforce_warns_and_reaches_the_target_in_files_and_over_http(tmp_path):
    result = fit(lending(12_000), tmp_path, "--igd", "enforce")
    assert "unlawful" in result.stderr
    assert "meets the target" in " ".join(result.stdout.split())

    new = lending(5000, seed=7)
    new.write_csv(tmp_path / "new.csv")
    cli("score", tmp_path / "bundle", tmp_path / "new.csv", "--out", tmp_path / "scored.csv")
    scored = pl.read_csv(tmp_path / "scored.csv").with_columns(new["sex"])
    women, men = scored.filter(sex="female"), scored.filter(sex="male")
    assert women["decision_before"].mean() < 0.8 * men["decision"].mean() <= women["decision"].mean()
    assert men["decision"].to_list() == men["decision_before"].to_list()

    rows = new.drop("sex", "default").to_dicts()
    with in_process(Bundle.load(tmp_path / "bundle")) as client:
        answer = client.post("/v1/score", json={"rows": rows, "groups": new["sex"].to_list()}).json()
        blind = client.post("/v1/score", json={"rows": rows}).json()
    assert answer["decisions"] == scored["decision"].to_list()
    assert answer["flagged"] == scored["flagged"].to_list()
    assert blind["decisions"] == answer["decisions_before"] == scored["decision_before"].to_list()


@pytest.mark.parametrize(("mode", "status"), [("enforce", 3), ("audit", 0)])
def test_a_target_out_of_reach_leaves_a_working_bundle_and_fails_only_when_enforced(tmp_path, mode, status):
    swapped = lending(3000, shift=1.0).with_columns(
        pl.col("sex").replace({"male": "female", "female": "male"})
    )
    printed = " ".join(fit(swapped, tmp_path, "--igd", mode, status=status).stdout.split())
    [outcome] = json.loads((tmp_path / "bundle" / "report.json").read_text())["igd"]["outcomes"]
    assert outcome["status"] == "out of reach"
    assert "favoured" in outcome["statement"]
    assert "ceiling" in outcome["statement"]
    assert (outcome["statement"] in printed) == (mode == "enforce")
    assert Bundle.load(tmp_path / "bundle").manifest.detector.mode == mode


def test_off_leaves_the_detector_out(tmp_path):
    fit(lending(2000), tmp_path, "--igd", "off")
    assert Bundle.load(tmp_path / "bundle").manifest.detector is None
