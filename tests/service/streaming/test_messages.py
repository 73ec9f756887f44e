"""What a message means, and the keys that released programs read from results and dead letters."""

import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.core.kafka.reader import Record
from evenscore.service.deployment.loaded import LoadedBundle
from evenscore.service.deployment.metrics import Metrics
from evenscore.service.options import ServiceSettings
from evenscore.service.streaming.messages import MessageBinder, MessageFormat
from evenscore.service.streaming.pipeline import MicroBatch
from evenscore.service.streaming.progress import StreamProgress
from support.igd import flagging_bundle
from support.streaming import ROWS

CELLS = st.sampled_from([None, 7, 2**70, 1.5, True, "12", "NA", "female", "", "x" * 300, [1], {"a": 1}])
KEYS = st.sampled_from(["id", "sex", "group", "income", "occupation", "Income", "note"])
BARE_ROWS = st.builds(dict.__or__, st.sampled_from(ROWS[:5]), st.dictionaries(KEYS, CELLS, max_size=3))
LISTS = st.sampled_from(
    [{"rows": ROWS[:2]}, {"rows": ROWS[2:4], "ids": ["p", "q"], "groups": [None, "male"]}]
)


@pytest.fixture(scope="module")
def loaded(bundle):
    return LoadedBundle("model", bundle, ServiceSettings())


def handled(loaded, messages):
    batch = MicroBatch(
        lambda: loaded, MessageFormat(None, "out"), StreamProgress(Metrics(), threading.Event())
    )
    batch.score([Record("in", 2, n, 0, b"key", json.dumps(one).encode()) for n, one in enumerate(messages)])
    return batch


def outcomes(batch):
    rows = [
        (row_id, (scored.groups or {}).get("sex", [None] * len(scored.ids))[row])
        for scored in batch.decided(())
        for row, row_id in enumerate(scored.ids)
    ]
    return batch.results, rows, sorted((letter.record.offset, *letter[1:]) for letter in batch.dead_letters)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(BARE_ROWS, min_size=1, max_size=4) | st.lists(BARE_ROWS | LISTS, min_size=1, max_size=4))
def test_the_quick_reader_agrees_with_the_general_one(loaded, messages):
    quickly = outcomes(handled(loaded, messages))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MessageBinder, "usual_request", lambda *_: None)
        assert outcomes(handled(loaded, messages)) == quickly


def test_the_usual_message_is_read_quickly_whatever_else_it_holds(loaded):
    value = json.dumps(ROWS[0] | {"id": 7, "sex": "male", "sent": {"at": 1}}).encode()
    assert MessageBinder(loaded).usual_request(Record("in", 0, 0, 0, None, value))


def test_each_row_keeps_its_own_id_and_group(loaded):
    messages = [
        ROWS[0] | {"id": 7, "group": "female"},
        {"rows": ROWS[1:3], "groups": ["male", None]},
        ROWS[3] | {"sex": None, "group": "female"},
        ROWS[4] | {"id": None, "sex": "male"},
    ]
    rows = [("7", "female"), ("in-2-1-0", "male"), ("in-2-1-1", None), ("in-2-2", None), ("in-2-3", "male")]
    assert outcomes(handled(loaded, messages))[1] == rows


def test_results_and_dead_letters_have_the_released_keys(loaded, expected):
    batch = handled(loaded, [ROWS[0] | {"id": "a"}, {"rows": ROWS[:1], "ids": ["a"]}, []])
    one, many = (json.loads(value) for _, value in batch.results)
    original, decision, bundle = one["original_score"], int(expected[0] < 0.5), loaded.manifest.id
    assert one == {
        "id": "a",
        "score": expected[0],
        "original_score": original,
        "decision": decision,
        "bundle": bundle,
    }
    assert many == {
        "ids": ["a"],
        "scores": expected[:1],
        "original_scores": [original],
        "decisions": [decision],
        "bundle": bundle,
    }
    letter = batch.dead_letters[0].whole()
    assert (letter.key, letter.value, dict(letter.headers)["evenscore-origin"]) == (b"key", b"[]", b"in-2-2")
    assert dict(letter.headers)["evenscore-error"].startswith(b"The message is not an object")


def test_a_detector_adds_its_released_keys():
    batch = handled(
        LoadedBundle("model", flagging_bundle(), ServiceSettings()), [ROWS[0], {"rows": ROWS[:1]}]
    )
    assert [" ".join(json.loads(value)) for _, value in batch.results] == [
        "id score original_score decision decision_before flagged bundle",
        "ids scores original_scores decisions decisions_before flagged bundle",
    ]
