import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Schema
from evenscore.core.errors import InputError
from evenscore.core.policy.policy import Policy
from evenscore.service.deployment import deployment as deployment_module
from evenscore.service.deployment.deployment import Deployment
from evenscore.service.deployment.slot import breaking_change
from evenscore.service.options import ServiceSettings
from support.processes import eventually
from support.serving import in_process, recorded, shown, variant


@pytest.fixture(autouse=True)
def _quick_watch(monkeypatch):
    monkeypatch.setattr(deployment_module, "WATCH_SECONDS", 0.02)


@pytest.fixture(scope="module")
def plain(bundle):
    """Its scores are the model's own."""
    return variant(bundle, policy=Policy())


@pytest.fixture
def live(bundle_path, tmp_path):
    return shutil.copytree(bundle_path, tmp_path / "live")


@pytest.fixture
def serving(live):
    return lambda **settings: in_process(None, bundle=str(live), **settings)


def answering(client, rows, path="/v1/score"):
    return client.post(path, json={"rows": rows}).json()["bundle"]


def test_a_reload_that_hangs_is_given_up_and_the_next_one_works(
    serving, live, bundle, plain, rows, monkeypatch
):
    released = threading.Event()
    with serving() as client:
        plain.save(live)
        with monkeypatch.context() as patch:
            patch.setattr("evenscore.service.deployment.slot.RELOAD_SECONDS", 0.1)
            patch.setattr(type(bundle), "load", lambda *_, **__: released.wait(60) and plain)
            assert not client.app.deployment.reload()
        released.set()
        assert (shown(client, "reload_failed"), answering(client, rows)) == (1, bundle.manifest.id)
        assert client.app.deployment.reload()
        assert answering(client, rows) == plain.manifest.id


def test_under_load_no_request_fails_and_each_is_answered_by_one_bundle(
    serving, live, bundle, plain, rows, expected, tmp_path
):
    scores = {
        bundle.manifest.id: expected.score.tolist(),
        plain.manifest.id: expected.original_score.tolist(),
    }
    answers, done = [], threading.Event()
    with serving(events=f"file:{tmp_path}/events") as client, ThreadPoolExecutor() as pool:

        def ask():
            while not done.is_set():
                answers.append(client.post("/v1/score", json={"rows": rows}).json())

        askers = [pool.submit(ask) for _ in range(3)]
        try:
            for new in (plain, bundle, plain):
                new.save(live)
                assert client.app.deployment.reload()
                eventually(lambda new=new: answers and answers[-1]["bundle"] == new.manifest.id)
        finally:
            done.set()
        assert [asker.result() for asker in askers] == [None] * 3
        page = client.get("/metrics").text
        assert shown(client, "reloads_total", outcome="switched") == 3
        assert client.get("/docs.json").json()["info"]["version"] == plain.manifest.id
    for answer in answers:
        np.testing.assert_allclose(answer["scores"], scores[answer["bundle"]], atol=1e-12)
    assert (plain.manifest.id in page, bundle.manifest.id in page) == (True, False)
    published = [event["bundle"] for event in recorded(tmp_path / "events") for _ in event["scores"]]
    assert sorted(published) == sorted(answer["bundle"] for answer in answers for _ in rows)


@pytest.mark.parametrize("watch", [True, False])
def test_a_moved_link_is_followed_when_watched_and_otherwise_on_request(
    bundle_path, plain, rows, tmp_path, watch
):
    link, moved = tmp_path / "current", tmp_path / "moved"
    link.symlink_to(bundle_path)
    plain.save(tmp_path / "next")
    with in_process(None, bundle=str(link), watch=watch) as client:
        moved.symlink_to(tmp_path / "next")
        moved.replace(link)
        if not watch:
            slot = client.app.deployment._first
            assert not any(slot.is_due() for _ in range(3))
            client.app.deployment.request_reload()
        eventually(lambda: answering(client, rows) == plain.manifest.id)


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda folder: (folder / "model.txt").write_text("cut")])
def test_a_damaged_bundle_changes_nothing_and_is_shown_until_it_is_mended(
    serving, live, bundle, rows, damage, caplog
):
    with serving(watch=True) as client:
        damage(live)
        eventually(lambda: shown(client, "reload_failed") == 1)
        assert answering(client, rows) == bundle.manifest.id
        assert client.get("/readyz").is_success
        assert f"was not reloaded, and {bundle.manifest.id} stays" in caplog.text

        bundle.save(live)
        eventually(lambda: shown(client, "reloads_total", outcome="unchanged"))
        assert shown(client, "reload_failed") == 0


def test_a_bundle_that_would_mislead_callers_is_refused(serving, live, bundle, rows, caplog):
    with serving() as client:
        variant(bundle, schema=Schema(bundle.manifest.schema.features, "high")).save(live)
        assert not client.app.deployment.reload()
        assert answering(client, rows) == bundle.manifest.id
    assert "takes a high score as favourable" in caplog.text


def test_a_feature_may_go_but_not_come_or_move_and_the_threshold_must_stay(bundle):
    whole, features = bundle.manifest, bundle.manifest.schema.features
    fewer, turned = (
        variant(bundle, schema=Schema(some, "low")).manifest for some in (features[1:], features[::-1])
    )
    assert breaking_change(whole, fewer) is None
    assert "needs 'income'" in breaking_change(fewer, whole)
    assert "another order" in breaking_change(whole, turned)
    assert "no threshold" in breaking_change(whole, variant(bundle, threshold=None).manifest)


def test_the_groups_that_callers_send_today_must_keep_their_meaning(bundle):
    def having(*names):
        return variant(bundle, attributes=tuple(Attribute(name, ("a", "b"), "a") for name in names)).manifest

    assert breaking_change(having("sex"), having("Sex")) is None
    assert breaking_change(having(), having("sex")) is None
    assert breaking_change(having("sex", "race"), having("race", "age", "sex")) is None
    assert "lacks the attribute 'sex'" in breaking_change(having("sex"), having("race"))
    assert "several attributes" in breaking_change(having("sex"), having("sex", "race"))


def test_a_replaced_bundle_is_freed(serving, rows):
    with serving() as client:
        answering(client, rows, "/v1/explain")
        model = weakref.ref(client.app.deployment.current().bundle.model)
        client.app.deployment.reload()
        gc.collect()
        assert model() is None


def test_a_new_worker_starts_with_what_the_others_serve_though_the_path_is_damaged(live, plain, tmp_path):
    settings, copies = ServiceSettings(bundle=str(live)), tmp_path / "copies"
    first = Deployment(None, settings, copies=copies)
    plain.save(live)
    first.reload()
    (live / "manifest.json").unlink()
    second = Deployment(None, settings, copies=copies)
    assert second.current().manifest.id == plain.manifest.id
    first.close()
    second.close()


@pytest.fixture(scope="module")
def two(bundle_path, plain, tmp_path_factory):
    plain.save(path := tmp_path_factory.mktemp("two") / "auto")
    with in_process(None, bundle=f"cards={bundle_path}", more_bundles=(str(path),)) as client:
        yield client


def test_each_of_several_bundles_answers_under_its_name_on_every_protocol(two, bundle, plain, rows):
    inference = two.get("/docs.json").json()["paths"]["/v2/models/{name}/infer"]["post"]["requestBody"]
    tensors = inference["content"]["application/json"]["example"]
    for name, own in (("cards", bundle), ("auto", plain)):
        assert {
            answering(two, rows, f"/models/{name}/v1/score"),
            answering(two, rows[:1], f"/models/{name}/v1/explain"),
            two.post(f"/models/{name}/invocations", json={"dataframe_records": rows}).json()["bundle"],
            two.post(f"/v2/models/{name}/infer", json=tensors).json()["model_version"],
            two.get(f"/v2/models/{name}").json()["versions"][0],
            two.get(f"/models/{name}/docs.json").json()["info"]["version"],
        } == {own.manifest.id}
    assert answering(two, rows) == bundle.manifest.id
    assert [model["name"] for model in two.get("/models").json()["models"]] == ["cards", "auto"]


def test_an_unknown_name_gets_404_and_never_another_bundles_scores(two, client, rows):
    refused = [
        two.post("/models/loans/v1/score", json={"rows": rows}),
        two.post("/v2/models/loans/infer", json={}),
        two.get("/v2/models/loans"),
        two.get("/v2/models/loans/ready"),
        client.post("/models/loans/v1/score", json={"rows": rows}),
    ]
    assert [answer.status_code for answer in refused] == [404] * 5
    assert "'cards', 'auto'" in refused[1].json()["error"]


def test_two_bundles_of_one_name_and_a_challenger_of_none_are_refused(bundle_path):
    path = str(bundle_path)
    with pytest.raises(InputError, match="NAME=PATH"):
        Deployment(None, ServiceSettings(bundle=path, more_bundles=(path,)))
    with pytest.raises(InputError, match="which of 'bundle', 'b' it challenges"):
        Deployment(None, ServiceSettings(bundle=path, more_bundles=(f"b={path}",), challenger=path))
