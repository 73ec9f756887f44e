"""Reading the requests topic as a member of a consumer group."""

import logging
import math
import time
from contextlib import suppress
from itertools import chain
from typing import Any

from kafka import TopicPartition, errors

from evenscore.core.errors import as_written
from evenscore.core.kafka.reader import TIMEOUT_MS, Record, TopicReader
from evenscore.core.kafka.settings import KafkaTopic

from .progress import StreamProgress

_CHECK_SECONDS = 2.0
_PATIENCE_SECONDS = 20.0
_SLOW_SECONDS = 60.0
_REBALANCED = (errors.CommitFailedError, errors.RebalanceInProgressError)

_log = logging.getLogger(__name__)


class RequestSource:
    """Its failures are shown and waited out. None is raised, except by ``connect``."""

    def __init__(self, topic: KafkaTopic, group: str, batch_size: int, progress: StreamProgress) -> None:
        self._topic, self._group, self._batch_size, self._progress = topic, group, batch_size, progress
        self._outage = progress.outages["source"]
        self._reader: Any = None
        self._unfinished: dict[TopicPartition, int] = {}
        self._is_uncommitted = False
        self._checked_at = self._failed_at = -math.inf
        self._replace_at = math.inf
        self._most, self._taken, self._taken_at = batch_size, 0, 0.0

    def connect(self) -> None:
        self._reader = TopicReader(
            self._topic, client_id="evenscore-stream", group=self._group, on_expired=self._count_expired
        )
        self._reader.subscribe([self._topic.topic])

    def poll(self) -> list[Record]:
        """Commit what was taken before, which the caller has finished, and take the next records."""
        self._unfinished = {}
        self._resize()
        self.commit()
        try:
            if self._reader is None:
                self.connect()
            if time.monotonic() - self._checked_at > _CHECK_SECONDS:
                self._check()
            polled = self._fetch()
        except Exception as error:
            self._failed(error)
            self._progress.pause(0.5)
            return []
        self._unfinished = {partition: records[0].offset for partition, records in polled.items() if records}
        self._is_uncommitted |= bool(self._unfinished)
        taken = list(chain.from_iterable(polled.values()))
        self._taken, self._taken_at = len(taken), time.monotonic()
        return taken

    def commit(self) -> None:
        if not self._is_uncommitted or self._reader.is_rebalancing:
            return
        try:
            self._reader.consumer.commit(timeout_ms=TIMEOUT_MS)
        except _REBALANCED:
            _log.warning("The group was rebalanced before a commit, so some results may repeat.")
            self._is_uncommitted = False
        except Exception as error:
            self._failed(error)
        else:
            self._is_uncommitted = False
            self._succeeded()

    def show_lag(self) -> None:
        """Keep the lag up to date while a micro-batch is held up."""
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            with suppress(Exception):
                self._lag()

    def close(self) -> None:
        reader, self._reader, self._is_uncommitted = self._reader, None, False
        if reader is not None:
            reader.close()

    def _count_expired(self, _partition: TopicPartition, count: int) -> None:
        self._progress.expired.inc(count)
        self._is_uncommitted = True  # Or a restart would count them again.

    def _resize(self) -> None:
        """Take fewer records after a slow micro-batch, and more again after quick ones.

        The group drops a member that does not poll for five minutes, and refuses its commit. A micro-batch
        that always took so long, as with a slow upstream, would be scored over and over.
        """
        taken, self._taken = self._taken, 0
        if taken and time.monotonic() - self._taken_at > _SLOW_SECONDS:
            self._most = max(taken // 8, 1)
        elif taken:
            self._most = min(max(self._most, 2 * taken), self._batch_size)

    def _fetch(self) -> dict[TopicPartition, list[Record]]:
        try:
            polled: dict[TopicPartition, list[Record]] = self._reader.poll(self._most)
        except Exception:
            self.close()  # It may have moved past records that it did not hand over.
            raise
        return polled

    def _check(self) -> None:
        """Count having nothing to do as progress, provided that the topic and the group can be used."""
        is_member = (
            self._reader.consumer.group_metadata().generation_id > 0 and not self._reader.is_rebalancing
        )
        is_quiet = time.monotonic() - self._failed_at > _CHECK_SECONDS
        # The client raises the last two when a rebalance takes a partition away between two calls.
        with suppress(*_REBALANCED, KeyError, ValueError):
            if self._lag() == 0 and is_member and is_quiet and not self._is_uncommitted:
                self._reader.consumer.commit(timeout_ms=TIMEOUT_MS)  # A refused heartbeat would go unseen.
                self._succeeded()

    def _lag(self) -> int:
        self._checked_at = time.monotonic()
        own = [] if self._reader.is_rebalancing else list(self._reader.consumer.assignment())
        # A spare replica has no partition, and still must know that the topic can be read.
        ends = self._reader.consumer.end_offsets(own or [TopicPartition(self._topic.topic, 0)], TIMEOUT_MS)
        lag = 0
        for partition in own:
            done = self._unfinished.get(partition)
            if done is None:
                done = self._reader.position(partition)
            lag += max(ends[partition] - done, 0)
        if not self._reader.is_rebalancing:
            self._progress.lag.set(lag)
        return lag

    def _succeeded(self) -> None:
        self._progress.mark_progress()
        self._outage.ended()
        self._replace_at = math.inf

    def _failed(self, error: Exception) -> None:
        remedy = "Check the broker, the login, and that the topic exists."
        if isinstance(error, errors.AuthorizationError):
            remedy = f"Allow this account to read the topic, and the group {self._group}."
        elif isinstance(error, ConnectionError):
            remedy = ""  # It names its own.
        self._outage.noted(f"{self._topic}: {as_written(error).rstrip('. ')}. {remedy}".strip())
        self._failed_at = now = time.monotonic()
        self._replace_at = min(self._replace_at, now + _PATIENCE_SECONDS)
        # A new client reads the secrets afresh, and forgets a refusal that the old one would keep.
        if now >= self._replace_at or not isinstance(error, errors.RetriableError | errors.KafkaTimeoutError):
            self.close()
            self._replace_at = math.inf
