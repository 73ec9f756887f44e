"""Telling a row that the model refuses from a model that is down."""

import json
import threading

import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError, UpstreamError
from evenscore.core.kafka.reader import Record
from evenscore.core.models.upstream.endpoint import RowsRefusedError
from evenscore.service.deployment.loaded import LoadedBundle
from evenscore.service.deployment.metrics import Metrics
from evenscore.service.options import ServiceSettings
from evenscore.service.streaming.messages import MessageFormat
from evenscore.service.streaming.pipeline import BundleReplacedError, MicroBatch
from evenscore.service.streaming.progress import StreamProgress
from support.streaming import ROWS

POISON = 123_456.75


class Rig:
    """A micro-batch whose model first calls ``fault(values)``, and whose waits only call ``on_wait``."""

    def __init__(self, bundle_path, *, remote):
        bundle = Bundle.load(bundle_path)
        working, self.fault, self.waits = bundle.model.margins, lambda _: None, 0
        self.on_wait = lambda: None
        bundle.model.margins = lambda values, unseen=(): self.fault(values) or working(values, unseen)
        bundle.model.remote = remote
        self.loaded = LoadedBundle("model", bundle, ServiceSettings())
        self.progress = StreamProgress(Metrics(), threading.Event())
        self.progress.pause = self._pause

    def _pause(self, seconds):
        self.waits += seconds > 0
        self.on_wait()

    def score(self, rows):
        batch = MicroBatch(lambda: self.loaded, MessageFormat(None, "results"), self.progress)
        batch.score([Record("t", 0, n, 0, None, json.dumps(row).encode()) for n, row in enumerate(rows)])
        scores = {record.offset: json.loads(value)["score"] for record, value in batch.results}
        assert sum(len(scored.rows) for scored in batch.decided(())) == len(scores)
        return scores, {letter.record.offset: letter.reason for letter in batch.dead_letters}


def raising(error):
    raise error


@pytest.mark.parametrize(
    ("error", "remote", "reason"),
    [
        (RowsRefusedError("400"), True, "upstream"),
        (UpstreamError("500"), True, "upstream"),
        (ZeroDivisionError(POISON), False, "error"),
        (InputError("The model refuses these rows."), False, "invalid"),
    ],
)
def test_rows_that_the_model_cannot_score_are_found(error, remote, reason, bundle_path, expected, caplog):
    rig, bad = Rig(bundle_path, remote=remote), (0, 17, 18)
    rig.fault = lambda values: (values == POISON).any() and raising(error)
    scores, letters = rig.score([row | {"income": POISON} if n in bad else row for n, row in enumerate(ROWS)])
    assert letters == dict.fromkeys(bad, reason)
    assert list(scores.items()) == [(row, score) for row, score in enumerate(expected) if row not in bad]
    assert str(POISON) not in caplog.text


@pytest.mark.parametrize("count", [1, 50])
@pytest.mark.parametrize(
    ("error", "remote"),
    [
        (RowsRefusedError("400"), True),
        (UpstreamError("503"), True),
        (KeyError(), False),
        (InputError("The model refuses these rows."), False),
    ],
)
def test_a_model_that_refuses_its_canaries_too_is_an_outage(error, remote, count, bundle_path, expected):
    rig = Rig(bundle_path, remote=remote)
    rig.fault = lambda _: rig.waits < 100 and raising(error)
    assert rig.score(ROWS[:count]) == (dict(enumerate(expected[:count])), {})
    assert rig.waits >= 100


@pytest.mark.parametrize("errors", [[RowsRefusedError("400")], [UpstreamError("503")] * 4])
def test_a_failure_that_is_over_before_the_canaries_run_blames_no_row(errors, bundle_path):
    rig, left = Rig(bundle_path, remote=True), list(errors)
    rig.fault = lambda values: left and (values == POISON).any() and raising(left.pop())
    scores, letters = rig.score([ROWS[0] | {"income": POISON}])
    assert (list(scores), letters, left) == ([0], {}, [])


def test_a_reload_ends_the_wait_for_the_old_bundles_model(bundle_path):
    rig = Rig(bundle_path, remote=True)
    rig.fault = lambda _: raising(UpstreamError("gone"))
    rig.on_wait = lambda: rig.waits and setattr(rig, "loaded", None)
    with pytest.raises(BundleReplacedError):
        rig.score(ROWS[:2])
