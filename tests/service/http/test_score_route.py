import json

import msgspec
import numpy as np
import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.groups import Attribute
from evenscore.core.data.tables import as_table
from evenscore.offline.inputs.synthetic import lending
from support.igd import flagging_bundle
from support.lending import applications, handmade_bundle
from support.serving import in_process, recorded


def with_manifest(bundle, **fields):
    return Bundle(msgspec.structs.replace(bundle.manifest, **fields), bundle.model)


def test_scores_are_those_of_the_table_path(client, bundle, rows, expected):
    assert client.post("/v1/score", json={"rows": rows}).json() == {
        "scores": expected.score.tolist(),
        "original_scores": expected.original_score.tolist(),
        "decisions": expected.decision.astype(int).tolist(),
        "bundle": bundle.manifest.id,
    }


def test_a_row_scores_the_same_bit_for_bit_alone_in_a_batch_and_before_saving(rows, expected):
    with in_process(handmade_bundle()) as unsaved:
        alone = [unsaved.post("/v1/score", json={"rows": [row]}).json()["scores"][0] for row in rows]
    assert alone == expected.score.tolist()


def each_row(change):
    return lambda rows: json.dumps({"rows": [change(row) for row in rows]}).encode()


@pytest.mark.parametrize(
    "spell",
    [
        each_row(lambda row: {key: str(value) for key, value in row.items()}),
        each_row(lambda row: {f" {key.upper().replace('_', ' ')} ": value for key, value in row.items()}),
        each_row(lambda row: dict(reversed(row.items()))),
        each_row(lambda row: row | {"sex": "female", "address": {"lines": ["1 High Street"]}}),
        lambda rows: json.dumps({"rows": rows}).encode("utf-8-sig"),
        lambda rows: json.dumps({"rows": rows}, indent=2).encode("utf-16"),
        lambda rows: json.dumps({"Rows ": rows, "IDs": list(range(40)), "groups": None}).encode(),
    ],
)
def test_requests_as_people_send_them_score_as_the_clean_ones_do(client, rows, expected, spell):
    assert client.post("/v1/score", content=spell(rows)).json()["scores"] == expected.score.tolist()


def test_nan_and_null_are_both_missing(client, bundle, rows):
    values = as_table(lending(40, 1)).encode(bundle.model.features).take(slice(1))
    values.values[0, 0] = np.nan
    body = json.dumps({"rows": [rows[0] | {"income": missing} for missing in (None, float("nan"))]})
    assert client.post("/v1/score", content=body).json()["scores"] == [bundle.scorer.mitigated(values)[0]] * 2


def test_an_unknown_category_and_a_misspelt_field_are_scored_with_warnings(client, rows):
    rows[3]["occupation"] = "astronaut"
    answer = client.post("/v1/score", json={"rows": rows, "group": ["male"] * 40}).json()
    assert answer["warnings"] == [
        "These fields were ignored: 'group'.",
        "Row 3, column 'occupation' is not a known category.",
    ]


def test_feature_names_that_json_must_escape_bind_too(bundle, rows, expected):
    first, *others = bundle.manifest.schema.features
    features = (msgspec.structs.replace(first, name='"pay"\\year'), *others)
    renamed = with_manifest(bundle, schema=msgspec.structs.replace(bundle.manifest.schema, features=features))
    rows[0]['"pay"\\year'] = rows[0].pop("income")
    with in_process(renamed) as client:
        assert client.post("/v1/score", json={"rows": rows[:1]}).json()["scores"] == [expected.score[0]]


ROW = applications(1)[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"rows": [{"income": 1,}]}', "line 1 column 2"),
        (b'{"rows": "\xff"}', "UTF-8"),
        (b'{"rows": [], "ids": ["\\ud800"]}', "UTF-8"),
        (b'{"rows": [' + b"9" * 5000 + b"]}", "too many digits"),
        ([ROW], "has no 'rows'"),
        ({"rows": []}, "at least one row"),
        ({"rows": [ROW], "Rows": [ROW]}, "differ only in case"),
        ({"rows": [ROW, 5]}, "Row 1 is not an object"),
        ({"rows": [ROW, {}]}, "Row 1 has no column 'income'"),
        ({"rows": [ROW, ROW | {"income": "high"}]}, "Row 1, column 'income' must be a number"),
        ({"rows": [ROW | {"occupation": ["trades"]}]}, "Row 0, column 'occupation'"),
        ({"rows": [ROW], "ids": [1, 2]}, "'ids' must be a list with one entry for each row"),
        ({"rows": [ROW], "ids": [None]}, "Row 0 has an empty id"),
        ({"rows": [ROW], "ids": ["x" * 257]}, "Row 0 of 'ids'"),
        ({"rows": [ROW], "groups": "male"}, "'groups' must be a list"),
        ({"rows": [ROW], "groups": [{"race": "x"}]}, "none of the attributes 'sex'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_400_with_its_cause(client, body, cause):
    response = client.post("/v1/score", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 400
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    "groups",
    [
        ["female", None, "other"],
        [{"sex": "female"}, None, {" Sex": "other"}],
        {"SEX": ["female", None, "other"]},
    ],
)
def test_ids_and_groups_reach_the_event_and_change_no_score(bundle, rows, expected, tmp_path, groups):
    with in_process(bundle, events=f"file:{tmp_path / 'events'}") as client:
        answer = client.post(
            "/v1/score", json={"rows": rows[:3], "ids": [7, 8.0, "x"], "groups": groups}
        ).json()
    (event,) = recorded(tmp_path / "events")
    assert answer["scores"] == event["scores"] == expected.score[:3].tolist()
    assert (event["ids"], event["groups"]) == (["7", "8", "x"], {"sex": ["female", None, "other"]})


def test_with_two_attributes_a_plain_list_of_groups_is_ambiguous(bundle, rows):
    attributes = (*bundle.manifest.attributes, Attribute("race", ("a", "b"), "a"))
    with in_process(with_manifest(bundle, attributes=attributes)) as client:
        response = client.post("/v1/score", json={"rows": rows[:1], "groups": ["female"]})
    assert "[{attribute: value}]" in response.json()["error"]


@pytest.mark.filterwarnings("ignore::evenscore.core.errors.EvenscoreWarning")
@pytest.mark.parametrize("mode", ["audit", "enforce"])
def test_answers_carry_the_flags_and_the_decisions_before_and_after(mode):
    request = {"rows": applications(1000), "groups": lending(1000, 1)["sex"].to_list()}
    with in_process(flagging_bundle(mode)) as client:
        answer = client.post("/v1/score", json=request).json()
    flagged, changed = (
        np.array(answer["flagged"]),
        np.not_equal(answer["decisions"], answer["decisions_before"]),
    )
    assert answer["decisions_before"] == [int(score <= 0.1) for score in answer["scores"]]
    assert flagged.any()
    assert changed.any() == (mode == "enforce")
    assert flagged[changed].all()


def test_shadow_mode_answers_with_the_original_and_records_both(bundle, rows, expected, tmp_path):
    with in_process(bundle, shadow=True, events=f"file:{tmp_path / 'events'}") as client:
        answer = client.post("/v1/score", json={"rows": rows}).json()
    (event,) = recorded(tmp_path / "events")
    assert answer["shadow"]
    assert answer["scores"] == event["original_scores"] == expected.original_score.tolist()
    assert answer["decisions"] == (expected.original_score <= 0.5).tolist()
    assert event["scores"] == expected.score.tolist()


@pytest.mark.parametrize("shadow", [False, True])
def test_reasons_explain_the_served_score_in_the_clients_own_values(bundle, rows, tmp_path, shadow):
    # Against a background that differs in one feature, that feature is the whole of the difference.
    applicant, typical = (
        rows[0] | {"late_payments": 5, "occupation": "trades"},
        rows[0] | {"occupation": "trades"},
    )
    typical["late_payments"] = 0
    background = tuple(
        map(
            tuple,
            as_table({key: [value] for key, value in typical.items()})
            .encode(bundle.model.features)
            .values.tolist(),
        )
    )
    with in_process(
        with_manifest(bundle, background=background), shadow=shadow, events=f"file:{tmp_path / 'events'}"
    ) as client:
        answer = client.post("/v1/explain", json={"rows": [applicant, typical], "reasons": "2"}).json()
    rise = pytest.approx(answer["scores"][0] - answer["scores"][1])
    assert answer["reasons"] == [[{"feature": "late_payments", "value": 5, "contribution": rise}], []]
    assert recorded(tmp_path / "events") == []


def test_explain_refuses_too_many_rows_and_a_bad_count(client, rows):
    assert client.post("/v1/explain", json={"rows": rows * 3}).status_code == 413
    assert "'reasons'" in client.post("/v1/explain", json={"rows": rows, "reasons": 0}).json()["error"]
