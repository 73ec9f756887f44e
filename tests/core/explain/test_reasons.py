from dataclasses import replace

import msgspec
import numpy as np
import pytest
import shap

from evenscore.core.data.groups import Attribute, protected_features
from evenscore.core.data.schema import Feature, Rows, Schema
from evenscore.core.data.tables import as_table
from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.explain.explainer import BASELINE_FILE, Explainer, measure_baseline
from evenscore.core.explain.reasons import Reason, ReasonCodes, ReasonFinder
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.models.upstream.endpoint import Endpoint
from evenscore.core.policy.effects import CategoryEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.core.policy.transforms import GlobalTransform
from evenscore.offline.api.score import score
from evenscore.offline.inputs.synthetic import lending
from support.igd import Formula, flagging_bundle
from support.upstreams import json_server

FEATURES = (Feature("debt"), Feature("income"), Feature("job", ("clerk", "pilot")), Feature("unused"))


def reasons_of(bundle, rows, count=4, codes=None):
    return ReasonFinder(bundle.explainer, codes=codes).find(rows, count).by_row()


def changed(bundle, **fields):
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **fields))


def linear(favorable="low", policy=None):
    """A bundle whose contributions are its coefficients times the values."""
    model = Formula(FEATURES, lambda x: np.nan_to_num(np.abs(x), nan=4.0) @ [3.0, -2.0, 1.0, 0.0], "identity")
    schema, background = Schema(FEATURES, favorable), ((0.0, 0.0, 0.0, 0.0),)
    bundle = replace(flagging_bundle(), model=model)
    return changed(bundle, schema=schema, policy=policy or Policy(), background=background)


def with_baseline(bundle):
    rows = Rows(bundle.manifest.background_values)
    return replace(
        bundle, evidence={BASELINE_FILE: measure_baseline(bundle.scorer, rows, np.ones(len(rows)))}
    )


def rounded(found):
    return [msgspec.structs.replace(each, contribution=round(each.contribution, 9)) for each in found]


@pytest.fixture(scope="module")
def applications():
    return as_table(lending(12, seed=3)).encode(flagging_bundle().model.features)


def test_reasons_are_the_harmful_features_strongest_first():
    rows = Rows(np.array([[2.0, 1, 1, 7]]))
    assert rounded(reasons_of(linear("low"), rows)[0]) == [
        Reason("debt", 2.0, 6.0),
        Reason("job", "pilot", 1.0),
    ]
    assert rounded(reasons_of(linear("low"), rows, 1)[0]) == [Reason("debt", 2.0, 6.0)]
    assert rounded(reasons_of(linear("high"), rows)[0]) == [Reason("income", 1.0, -2.0)]


def test_reasons_come_from_the_mitigated_model_and_quote_the_untransformed_value():
    policy = Policy((GlobalTransform(0, 0.0, 12.0),), (CategoryEffect(2, (0.0, 0.5)),))
    (found,) = reasons_of(linear(policy=policy), Rows(np.array([[2.0, 1, 1, 7]])))
    assert rounded(found) == [Reason("job", "pilot", 1.5), Reason("debt", 2.0, 0.5)]


def test_a_missing_value_and_an_unseen_category_are_quoted_as_given():
    (found,) = reasons_of(linear(), Rows(np.array([[np.nan, 0, -1, 0]]), ("diver",)))
    assert [(each.feature, each.value) for each in found] == [("debt", None), ("job", "diver")]


def test_a_remote_model_gives_reasons_in_one_batch():
    requests = []

    def answer(request, _):
        requests.append(request)
        return 200, [3 * row["debt"] - 2 * row["income"] + (row["job"] == "pilot") for row in request["rows"]]

    rows = Rows(np.array([[2.0, 1, 1, 7], [1, 3, 0, 0]]))
    with json_server(answer) as url:
        remote = replace(linear(), model=RemoteModel(Endpoint(url), FEATURES, "identity"))
        assert reasons_of(remote, rows) == reasons_of(linear(), rows)
    assert len(requests) == 1


def test_a_refusal_above_the_average_is_measured_against_those_just_approved():
    background = tuple((debt, income, 0.0, 0.0) for debt, income in [(9, 0), (9, 0), (1, 3), (1, 5)])
    bundle = changed(linear(), background=background, threshold=0.0, detector=None)
    refused, approved = reasons_of(bundle, Rows(np.array([[3.0, 3, 0, 0], [1.0, 3, 0, 0]])))
    assert rounded(refused) == [Reason("debt", 3, 3 * (3 - 1)), Reason("income", 3, -2 * (3 - 4))]
    assert approved == []
    nobody_approved = changed(bundle, threshold=-10.0)
    assert rounded(reasons_of(nobody_approved, Rows(np.array([[1.0, 3, 0, 0]])))[0]) == [
        Reason("income", 3, 4)
    ]


def test_no_rows_and_no_harm_give_no_reasons():
    assert reasons_of(linear(), Rows(np.empty((0, 4)))) == []
    assert reasons_of(linear(), Rows(np.array([[0.0, 5, 0, 0]]))) == [[]]


def test_reasons_agree_with_exact_shapley_values(applications):
    bundle = flagging_bundle()
    background = np.array(bundle.manifest.background, dtype=float)
    explainer = shap.KernelExplainer(
        lambda x: bundle.scorer.mitigated(Rows(np.ascontiguousarray(x))), background
    )
    exact = explainer.shap_values(applications.values, l1_reg=False, silent=True)
    names = bundle.manifest.schema.names
    for values, found in zip(exact, reasons_of(bundle, applications, 7), strict=True):
        assert found
        for reason in found:
            assert reason.contribution == pytest.approx(values[names.index(reason.feature)], abs=0.01)


def test_a_row_has_the_same_reasons_alone_and_in_a_batch(applications):
    bundle = flagging_bundle()
    alone = [reasons_of(bundle, applications.take([row]))[0] for row in range(len(applications))]
    assert alone == reasons_of(bundle, applications)


def test_a_count_of_zero_and_a_bundle_with_no_background_are_refused(applications):
    with pytest.raises(InputError, match="at least 1"):
        reasons_of(flagging_bundle(), applications, 0)
    with pytest.raises(InputError, match="no background"):
        reasons_of(changed(flagging_bundle(), background=()), applications)


def codes_in(tmp_path, *lines):
    (tmp_path / "codes.csv").write_text("\n".join(["Feature,Code,Wording", *lines]))
    return ReasonCodes.read(tmp_path / "codes.csv")


def test_features_that_share_a_code_are_added_up_before_ranking(tmp_path):
    codes = codes_in(
        tmp_path, "debt,07,Too much debt", "INCOME,07,", "job,12,Occupation", "unused,12,", "other,99,"
    )
    rows = Rows(np.array([[2.0, 1, 1, 7], [2, 2.75, 1, 7], [2, 4, 1, 7]]))
    debt, job = ("07", "Too much debt"), Reason("job", "pilot", 1.0, "12", "Occupation")
    assert [rounded(each) for each in reasons_of(linear(), rows, codes=codes)] == [
        [Reason("debt", 2.0, 4.0, *debt), job],
        [job, Reason("debt", 2.0, 0.5, *debt)],
        [job],
    ]


def test_a_feature_with_no_code_keeps_its_name_with_a_warning(tmp_path):
    with pytest.warns(EvenscoreWarning, match="no code for 'income', 'job', 'unused'"):
        (found,) = reasons_of(linear(), Rows(np.array([[2.0, 1, 1, 7]])), codes=codes_in(tmp_path, "debt,A,"))
    assert [reason.code for reason in found] == ["A", "job"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["debt,A,", "debt,B,"], r"row 2 \(line 3\) gives 'debt' a second code"),
        (["debt,A,one", "job,A,two"], "gives the code 'A' a second wording"),
        (["debt,,words"], "has no code"),
        (["dept,A,"], "names 'dept', which the model does not take"),
    ],
)
def test_codes_that_could_mislead_are_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        ReasonFinder(linear().explainer, codes=codes_in(tmp_path, *lines))


def test_indicators_and_probabilities_of_a_group_are_protected_too():
    attributes = [Attribute("sex", ("f", "m"), "m"), Attribute("group", ("p_black", "p_white"), "p_white")]
    assert protected_features(["Sex_F", "f", "p_black", "income"], attributes) == ["Sex_F", "p_black"]


def test_a_reason_that_is_named_like_a_protected_attribute_is_warned_of_though_no_fit_declared_it():
    features = (Feature("Applicant Race"), Feature("grace_days"))
    scorer = Scorer(Formula(features, lambda x: x.sum(axis=1), "identity"), Policy(), "low")
    found = ReasonFinder(Explainer(scorer, np.zeros((1, 2)))).find(Rows(np.ones((1, 2))))
    assert found.protected == {"Applicant Race": 1}


def test_a_protected_reason_is_warned_of_even_behind_a_code(tmp_path):
    attributes, rows = [Attribute("Job", ("clerk", "pilot"), "clerk")], Rows(np.array([[2.0, 1, 1, 7]]))
    finder = ReasonFinder(with_baseline(linear()).explainer, attributes)
    assert finder.find(rows, 1).warnings() == []
    assert "'job' is among the reasons for 1 of the rows" in finder.find(rows, 2).warnings()[0]
    codes = codes_in(tmp_path, *(f"{feature.name},A," for feature in FEATURES))
    assert ReasonFinder(linear().explainer, attributes, codes).find(rows, 1).protected == {"job": 1}


def test_reasons_without_a_baseline_come_with_a_warning(applications, recwarn):
    bundle = replace(flagging_bundle(), evidence={})
    assert "often ranked wrongly" in ReasonFinder(bundle.explainer).find(applications).warnings()[0]
    with pytest.warns(EvenscoreWarning, match="often ranked wrongly"):
        score(bundle, lending(5), reasons=2)
    recwarn.clear()
    score(bundle, lending(5))
    score(with_baseline(bundle), lending(5), reasons=2)
    assert not recwarn
