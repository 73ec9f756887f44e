import json
import shutil
from pathlib import Path

import msgspec
import polars as pl
import pytest

import evenscore
from evenscore import Bundle, InputError
from evenscore.core.bundle.manifest import BUNDLE_FORMAT
from evenscore.core.bundle.reference import NumericBins, Reference
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Feature, Schema
from evenscore.offline.options import FitOptions
from evenscore.offline.search.saved import StoredSearch
from support.serving import in_process

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def copy(bundle_path, tmp_path):
    return shutil.copytree(bundle_path, tmp_path / "bundle")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "number", sorted(int(path.stem[-1]) for path in FIXTURES.glob("bundle-format-*.csv"))
)
def test_a_bundle_of_every_format_gives_the_scores_that_it_always_gave(number):
    stored = pl.read_csv(FIXTURES / f"bundle-format-{number}.csv")
    scored = evenscore.score(FIXTURES / f"bundle-format-{number}", stored)
    assert scored["score"].to_list() == pytest.approx(stored["score"].to_list(), abs=1e-12)
    assert scored["decision", "flagged"].rows() == stored["decision", "flagged"].rows()
    if "bundle" in stored:
        assert Bundle.load(FIXTURES / f"bundle-format-{number}").manifest.id == stored["bundle"][0]
    search = StoredSearch.read(Bundle.load(FIXTURES / f"bundle-format-{number}"))
    assert search.corrections
    assert FitOptions.of(search.declared()).favorable == "low"


def test_a_bundle_of_format_2_gives_the_reasons_that_it_always_gave():
    stored = pl.read_csv(FIXTURES / "bundle-format-2.csv")
    scored = evenscore.score(FIXTURES / "bundle-format-2", stored, reasons=2)
    assert scored["reason_1", "reason_2"].rows() == stored["reason_1", "reason_2"].rows()


def test_a_bundle_of_format_2_keeps_its_missing_value_codes_for_files_and_requests():
    bundle = Bundle.load(FIXTURES / "bundle-format-2")
    row = (
        pl.read_csv(FIXTURES / "bundle-format-2.csv").select(bundle.manifest.schema.names).row(0, named=True)
    )
    rows = [row | {"years_employed": code} for code in (None, "-9", "-9.0", "Unknown", "9")]
    scores = evenscore.score(bundle, rows)["score"].to_list()
    assert scores[:4] == [scores[0]] * 4 != [scores[4]] * 4
    with in_process(bundle) as client:
        answer = client.post("/v1/score", json={"rows": [*rows, row | {"years_employed": -9}]})
    assert answer.json()["scores"] == pytest.approx([*scores, scores[0]], abs=1e-12)


def test_loading_and_saving_changes_nothing(bundle_path, tmp_path):
    Bundle.load(bundle_path).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(bundle_path)


@pytest.mark.parametrize("name", ["manifest.json", "model.txt", "checksums.json"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9] + b"\xff")]
)
def test_a_damaged_bundle_is_refused_and_the_file_named(name, damage, copy):
    damage(copy / name)
    with pytest.raises(InputError, match=name):
        Bundle.load(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy / "checksums.json").write_text(json.dumps({"format": BUNDLE_FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade evenscore"):
        Bundle.load(copy)


def test_a_save_that_fails_leaves_the_old_bundle_and_nothing_else(copy, monkeypatch):
    before, bundle = contents(copy), Bundle.load(copy)
    monkeypatch.setattr(type(bundle.model), "save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bundle.save(copy)
    assert contents(copy) == before
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize("other_files", [["notes.txt"], ["notes.txt", "checksums.json"]])
def test_a_folder_of_other_files_is_never_replaced(other_files, bundle_path, tmp_path):
    for name in other_files:
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="left as it is"):
        Bundle.load(bundle_path).save(tmp_path)
    assert contents(tmp_path) == dict.fromkeys(other_files, b"mine")


def test_a_users_own_file_in_a_bundle_survives_a_new_fit(copy):
    (copy / "sign-off.txt").write_text("approved")
    with pytest.raises(InputError, match=r"sign-off\.txt"):
        Bundle.load(copy).save(copy)
    assert (copy / "sign-off.txt").exists()


@pytest.mark.parametrize(("number", "known_as"), [(1, "f637465f214d"), (2, "0c85aa0c3426")])
def test_a_stored_bundle_keeps_its_id_and_cut_off_when_it_is_saved_again(number, known_as, tmp_path):
    stored = Bundle.load(FIXTURES / f"bundle-format-{number}")
    stored.save(tmp_path)
    assert json.loads((tmp_path / "checksums.json").read_text())["format"] == BUNDLE_FORMAT
    for manifest in (stored.manifest, Bundle.load(tmp_path).manifest):
        assert manifest.id == known_as
        assert manifest.original_threshold == manifest.threshold
        assert manifest.tiers == manifest.original_tiers == ()


def test_the_id_changes_with_all_that_a_decision_the_log_or_the_monitor_depends_on(bundle_path):
    manifest, replace = Bundle.load(bundle_path).manifest, msgspec.structs.replace
    changes = {
        "attributes": (replace(manifest.attributes[0], name="other"),),
        "reference": Reference((0, 2), NumericBins(()), (), (), ()),
        "model": replace(manifest.model, settings={"scored_class": "other"}),
        "background": manifest.background[1:],
        "threshold": 0.123,
        "original_threshold": 0.123,
        "tiers": (0.1,),
        "original_tiers": (0.1,),
    }
    ids = {replace(manifest, **{name: value}).id for name, value in changes.items()}
    assert len(ids - {manifest.id}) == len(changes)
    assert replace(manifest, provenance={}, canaries=()).id == manifest.id


def test_an_attribute_and_its_indicators_are_known_to_give_it_away(bundle_path):
    row = {
        "Sex": 1,
        "sex_F": 0,
        "cat__sex_female": 1,
        "is_female": 1,
        "age": 40,
        "age_of_loan": 7,
        "owner": 1,
    }
    manifest = msgspec.structs.replace(
        Bundle.load(bundle_path).manifest,
        schema=Schema(tuple(map(Feature, row)), "low"),
        attributes=(Attribute("sex", ("female", "male"), "male"), Attribute("age", ("<40", "≥40"), "<40")),
        background=(tuple(row.values()),),
    )
    assert manifest.protected_features == ("Sex", "sex_F", "cat__sex_female", "is_female", "age")


def test_a_bundle_predicts_from_a_file_or_a_frame_as_an_estimator_does():
    bundle, path = Bundle.load(FIXTURES / "bundle-format-1"), FIXTURES / "bundle-format-1.csv"
    stored = pl.read_csv(path)
    for data in (path, stored, stored.to_pandas()):
        assert bundle.predict_proba(data)[:, 1] == pytest.approx(stored["score"].to_numpy(), abs=1e-12)
        assert bundle.predict_proba(data).sum(axis=1) == pytest.approx(1)
        assert bundle.predict(data).tolist() == (stored["score"] > bundle.manifest.threshold).to_list()
    assert repr(bundle).startswith(f"<Bundle {bundle.manifest.id}: lightgbm model")
