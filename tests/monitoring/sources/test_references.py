import msgspec
import numpy as np
import pytest

from evenscore import InputError
from evenscore.core.data.groups import Attribute
from evenscore.monitoring.settings import configure
from support.monitoring import InProcess, plain_events, watched_bundle


def people(first, second):
    random = np.random.default_rng(0)
    return [
        {"score": random.random(), "groups": {"disabled": disabled, "citizen": citizen}}
        for disabled in (first, second)
        for citizen in (first, second) * 40
    ]


def compared(metrics):
    return {tuple(map(one.labels.get, ("attribute", "group", "reference"))) for one in metrics.all("bias_w1")}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "reference",
    [["disabled=no", "Citizen = yes"], {"disabled": "no", "citizen": "yes"}, ["no", "citizen=yes"]],
)
def test_each_attribute_has_its_own_reference_in_any_order(reference, order):
    metrics = InProcess(reference=reference).send(people("yes", "no")[::order]).scrape()
    assert compared(metrics) == {("disabled", "yes", "no"), ("citizen", "no", "yes")}
    assert metrics("monitor_references_clear") == 1


@pytest.mark.parametrize("order", [1, -1])
def test_two_references_in_one_attribute_measure_nothing_and_say_so(order, caplog):
    metrics = InProcess(reference=["0", "1"]).send(people(0, 1)[::order]).scrape()
    assert (compared(metrics), metrics("monitor_references_clear")) == (set(), 0)
    assert "--reference disabled=no" in caplog.text


def test_yes_and_no_together_are_refused_at_once():
    with pytest.raises(InputError, match="ambiguous"):
        configure(reference=["no", "yes"], favorable="high")


@pytest.mark.parametrize("order", [1, -1])
def test_a_group_s_spelling_does_not_follow_the_first_event(order):
    events = [{"score": 0.5, "group": group} for group in ("FEMALE", "Female", "a", "a") * 30]
    assert compared(InProcess().send(events[::order]).scrape()) == {("group", "Female", "a")}


def test_a_named_reference_names_the_attribute_of_group_and_a_value_may_hold_an_equals_sign():
    assert compared(InProcess(reference="sex=a").send(plain_events(200)).scrape()) == {("sex", "b", "a")}
    events = [{"score": 0.5, "group": group} for group in ("age<40", "age>=40") * 30]
    assert compared(InProcess(reference="age>=40").send(events).scrape()) == {("group", "age<40", "age>=40")}


def test_with_a_bundle_a_reference_must_be_its_own_for_that_attribute():
    configure(watched_bundle().manifest, reference="sex=male")
    with pytest.raises(InputError, match="the bundle's is 'sex=male'"):
        configure(watched_bundle().manifest, reference="race=male")


def test_a_number_falls_in_its_band_and_each_attribute_has_its_coverage():
    bands = Attribute("age", ("under 40", "40 and over"), "under 40", edges=(40.0,))
    manifest = watched_bundle().manifest
    manifest = msgspec.structs.replace(manifest, attributes=(*manifest.attributes, bands))
    events = [{"score": 0.5, "group": "male", "groups": {"age": age}} for age in (39.5, 40, "71", None)]
    metrics = InProcess(manifest).send(events).scrape()
    assert [metrics("group_rows", group=band) for band in bands.values] == [1, 2]
    assert [metrics("attribute_coverage_ratio", attribute=name) for name in ("sex", "age")] == [1, 0.75]
