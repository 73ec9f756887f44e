"""Reading the requests topic as a member of a consumer group."""

import logging
import math
import time
from contextlib import suppress
from itertools import chain
from typing import Any

from kafka import TopicPartition, errors

from evenscore.core.errors import as_written
from evenscore.core.kafka.consumer import open_consumer
from evenscore.core.kafka.polling import poll_records
from evenscore.core.kafka.records import Record
from evenscore.core.kafka.settings import KafkaTopic

from .progress import StreamProgress

_CHECK_SECONDS = 2.0
_PATIENCE_SECONDS = 20.0
_TIMEOUT_MS = 3000
_SLOW_SECONDS = 60.0
_REBALANCED = (errors.CommitFailedError, errors.RebalanceInProgressError)

_log = logging.getLogger(__name__)


class RequestSource:
    """Its failures are shown and waited out. None is raised, except by ``connect``."""

    def __init__(self, topic: KafkaTopic, group: str, batch_size: int, progress: StreamProgress) -> None:
        self._topic, self._group, self._batch_size, self._progress = topic, group, batch_size, progress
        self._outage = progress.outages["source"]
        self._consumer: Any = None
        self._unfinished: dict[TopicPartition, int] = {}
        self._is_uncommitted = False
        self._checked_at = self._failed_at = -math.inf
        self._replace_at = math.inf
        self._most, self._taken, self._taken_at = batch_size, 0, 0.0

    def connect(self) -> None:
        self._consumer = open_consumer(
            self._topic.topic,
            **self._topic.client_settings(),
            client_id="evenscore-stream",
            group_id=self._group,
            fetch_max_bytes=16 * 2**20,
            max_partition_fetch_bytes=4 * 2**20,
            fetch_max_wait_ms=100,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=5000,
            bootstrap_timeout_ms=10_000,
            reconnect_backoff_max_ms=1000,
            metrics_enabled=False,
        )

    def poll(self) -> list[Record]:
        """Commit what was taken before, which the caller has finished, and take the next records."""
        self._unfinished = {}
        self._resize()
        self.commit()
        try:
            if self._consumer is None:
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
        if not self._is_uncommitted:
            return
        try:
            self._consumer.commit(timeout_ms=_TIMEOUT_MS)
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
        consumer, self._consumer, self._is_uncommitted = self._consumer, None, False
        if consumer is not None:
            with suppress(Exception):
                consumer.close(timeout_ms=1000)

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
            return poll_records(self._consumer, self._most)
        except Exception:
            self.close()  # It may have moved past records that it did not hand over.
            raise

    def _check(self) -> None:
        """Count having nothing to do as progress, provided that the topic and the group can be used."""
        is_member = self._consumer.group_metadata().generation_id > 0
        is_quiet = time.monotonic() - self._failed_at > _CHECK_SECONDS
        # The client raises the last two when a rebalance takes a partition away between two calls.
        with suppress(*_REBALANCED, KeyError, ValueError):
            if self._lag() == 0 and is_member and is_quiet and not self._is_uncommitted:
                self._consumer.commit(timeout_ms=_TIMEOUT_MS)  # A refused heartbeat would go unseen.
                self._succeeded()

    def _lag(self) -> int:
        self._checked_at = time.monotonic()
        own = list(self._consumer.assignment())
        # A spare replica has no partition, and still must know that the topic can be read.
        ends = self._consumer.end_offsets(own or [TopicPartition(self._topic.topic, 0)], _TIMEOUT_MS)
        lag = 0
        for partition in own:
            done = self._unfinished.get(partition)
            if done is None:
                done = self._consumer.position(partition, _TIMEOUT_MS) or 0
            lag += max(ends[partition] - done, 0)
        self._progress.lag.set(lag)
        return lag

    def _succeeded(self) -> None:
        self._progress.advanced()
        self._outage.ended()
        self._replace_at = math.inf

    def _failed(self, error: Exception) -> None:
        remedy = "Check the broker, the login, and that the topic exists."
        if isinstance(error, errors.AuthorizationError):
            remedy = f"Allow this account to read the topic, and the group {self._group}."
        self._outage.noted(f"{self._topic}: {as_written(error).rstrip('. ')}. {remedy}")
        self._failed_at = now = time.monotonic()
        self._replace_at = min(self._replace_at, now + _PATIENCE_SECONDS)
        # A new client reads the secrets afresh, and forgets a refusal that the old one would keep.
        if now >= self._replace_at or not isinstance(error, errors.RetriableError | errors.KafkaTimeoutError):
            self.close()
            self._replace_at = math.inf
