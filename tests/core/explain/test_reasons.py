from dataclasses import replace

import msgspec
import numpy as np
import pytest
import shap

from evenscore.core.data.schema import Feature, Rows, Schema
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.explain.reasons import Reason, reasons
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.models.upstream.endpoint import Endpoint
from evenscore.core.policy.effects import CategoryEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import GlobalTransform
from evenscore.offline.inputs.synthetic import lending
from support.igd import Formula, flagging_bundle
from support.upstreams import json_server

FEATURES = (Feature("debt"), Feature("income"), Feature("job", ("clerk", "pilot")), Feature("unused"))


def reasons_of(bundle, rows, count=4):
    return reasons(bundle.scorer, bundle.manifest.background_values, rows, count)


def changed(bundle, **fields):
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **fields))


def linear(favorable="low", policy=None):
    """A bundle whose contributions are its coefficients times the values."""
    model = Formula(FEATURES, lambda x: np.nan_to_num(np.abs(x), nan=4.0) @ [3.0, -2.0, 1.0, 0.0], "identity")
    schema, background = Schema(FEATURES, favorable), ((0.0, 0.0, 0.0, 0.0),)
    bundle = replace(flagging_bundle(), model=model)
    return changed(bundle, schema=schema, policy=policy or Policy(), background=background)


def rounded(found):
    return [Reason(each.feature, each.value, round(each.contribution, 9)) for each in found]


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
