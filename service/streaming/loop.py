"""Streaming inference: requests from one topic, results to another, at least once."""

import gc
import logging
import math
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from kafka import TopicPartition, errors
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError, as_written
from evenscore.core.kafka.avro import RegistryUnavailableError, SchemaRegistry
from evenscore.core.kafka.reader import TIMEOUT_MS, Record, TopicReader
from evenscore.core.kafka.settings import KafkaTopic, parse_events_url, parse_topic_url
from evenscore.core.options import takes
from evenscore.core.telemetry import start_tracing, stop_tracing
from evenscore.core.wsgi_server import PageServer, page, probe

from ..deployment.deployment import Deployment
from ..deployment.outputs.producer import TopicUnavailableError, TopicWriter
from ..options import DeploymentOptions, ServiceSettings, StreamOptions
from .messages import MessageFormat
from .pipeline import StreamPipeline
from .progress import StoppedError, StreamProgress

_CHECK_SECONDS = 2.0
_PATIENCE_SECONDS = 20.0
_SLOW_SECONDS = 60.0
_REBALANCED = (errors.CommitFailedError, errors.RebalanceInProgressError)

_log = logging.getLogger(__name__)


@takes(StreamOptions)
class Stream:
    """Score a Kafka topic of requests into a topic of results, as ``evenscore stream`` does.

    Messages are scored in micro-batches. A micro-batch is committed only when its results, dead letters,
    score events and log entries are stored, so none is lost, and after a crash some may repeat.

    Parameters
    ----------
    bundle : Bundle, str or Path
        The bundle, or its folder. Only a folder can be reloaded.

    Examples
    --------
    ``run`` blocks, so another thread or a signal handler calls ``stop``.

    >>> stream = evenscore.Stream(
    ...     "bundle",
    ...     source="kafka://broker:9092/requests",
    ...     target="kafka://broker:9092/results",
    ... )  # doctest: +SKIP
    >>> stream.run()  # doctest: +SKIP

    Settings are checked before anything is loaded or read:

    >>> evenscore.Stream("bundle", source="requests", target="results")
    Traceback (most recent call last):
    evenscore.core.errors.InputError: `source` is 'requests'. Write a topic as kafka://host:port/topic.
    """

    def __init__(self, bundle: Bundle | str | Path, **keywords: Any) -> None:
        options = StreamOptions.of(keywords)
        self._source = parse_topic_url(options.source, "--from")
        self._target = parse_topic_url(options.target, "--to")
        dead_letter = options.dead_letter or f"{self._source}.dead-letter"
        self._dead_letter = parse_topic_url(dead_letter, "--dead-letter")
        events = options.events and parse_events_url(options.events)
        if len({self._source, self._target, self._dead_letter, events}) < 4:
            raise InputError("--from, --to, --dead-letter and --events must be different topics.")
        if isinstance(bundle, Bundle) and (options.watch or options.upstream):
            raise InputError("--watch and --upstream need the bundle's folder, and not a loaded bundle.")
        self._source.client_settings()
        self._registry = SchemaRegistry(options.schema_registry) if options.schema_registry else None
        folder = None if isinstance(bundle, Bundle) else bundle
        self._settings = ServiceSettings().changed(bundle=folder, **options.given_for(DeploymentOptions))
        if not isinstance(bundle, Bundle):
            bundle = Bundle.load(bundle, allow_pickle=options.allow_pickle, upstream=options.upstream)
        self._bundle: Bundle | None = bundle
        self._group = options.consumer_group or f"evenscore-stream-{self._target.topic}"
        self._batch_size, self._host, self._port = options.batch_size, options.host, options.port
        self._deployment: Deployment | None = None
        self._stopping, self._reload_wanted = threading.Event(), False

    def run(self) -> None:
        """Score until ``stop`` is called.

        After a good start, a broker, topic, registry or upstream model that fails is waited for.

        Raises
        ------
        InputError
            If the broker or the registry cannot be used at the start.
        UpstreamError
            If the upstream model is not the one that the bundle was fitted to.
        OSError
            If it was stopped while decisions still waited for the log.
        """
        with ExitStack() as stack, suppress(StoppedError):
            source, pipeline = self._open(stack)
            gc.freeze()  # Or each full collection walks every imported library, for a quarter of the time.
            stack.callback(gc.unfreeze)
            _log.info("Scoring %s into %s, in the group %s.", self._source, self._target.topic, self._group)
            while not self._stopping.is_set():
                pipeline.progress.mark_alive()
                pipeline.handle(source.poll())
            source.commit()
        if self._deployment and (unwritten := self._deployment.outputs.unwritten):
            raise OSError(f"{unwritten:,} decisions never reached the log. The next run scores them again.")

    def stop(self) -> None:
        """Make ``run`` return once the current micro-batch is done."""
        self._stopping.set()

    def reload(self) -> None:
        """Have the bundle read again from its folder, in the background, as SIGHUP does.

        The stream switches between two micro-batches. A bundle that fails its checks changes nothing.
        """
        self._reload_wanted = True
        if self._deployment:
            self._deployment.request_reload()

    def _open(self, stack: ExitStack) -> tuple["RequestSource", StreamPipeline]:
        if self._settings.trace:
            start_tracing("evenscore-stream")
            stack.callback(stop_tracing)
        self._deployment = deployment = Deployment(self._bundle, self._settings, lossless=True)
        stack.callback(deployment.close)
        if self._settings.bundle:
            self._bundle = None  # Or it would stay in memory after a reload.
        if self._reload_wanted:
            deployment.request_reload()
        progress = StreamProgress(deployment.metrics, self._stopping)
        source = RequestSource(self._source, self._group, self._batch_size, progress)
        stack.callback(source.close)
        progress.between_attempts = source.show_lag
        results, dead_letters = (
            stack.enter_context(closing(TopicWriter(topic))) for topic in (self._target, self._dead_letter)
        )
        form = self._connect(source, results)
        if self._port is not None:
            pages = {
                "/livez": probe(lambda: progress.fault or deployment.liveness_fault),
                "/readyz": probe(lambda: deployment.fault),
                "/metrics": page(lambda _: (200, progress.exposition()), CONTENT_TYPE_PLAIN_0_0_4),
            }
            stack.enter_context(PageServer(self._host, self._port, pages))
        return source, StreamPipeline(deployment, form, results, dead_letters, progress)

    def _connect(self, source: "RequestSource", results: TopicWriter) -> MessageFormat:
        try:
            results.partitions()
            source.connect()
            return MessageFormat(self._registry, self._target.topic)
        except TopicUnavailableError as error:
            raise InputError(f"Cannot use {error}") from error
        except ConnectionError as error:
            raise InputError(f"Cannot use {self._source}: {error}") from error
        except RegistryUnavailableError as error:
            raise InputError(
                f"Cannot register the results' schema as '{self._target.topic}-value' at {error}. "
                "Check --schema-registry, EVENSCORE_SCHEMA_REGISTRY_*, and what that subject already holds."
            ) from error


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
            try:
                polled = self._reader.poll(self._most)
            except Exception:
                self.close()  # It may have moved past records that it did not hand over.
                raise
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

    def _check(self) -> None:
        """Count having nothing to do as progress, provided that the topic and the group can be used."""
        consumer = self._reader.consumer
        is_member = consumer.group_metadata().generation_id > 0 and not self._reader.is_rebalancing
        is_quiet = time.monotonic() - self._failed_at > _CHECK_SECONDS
        # The client raises the last two when a rebalance takes a partition away between two calls.
        with suppress(*_REBALANCED, KeyError, ValueError):
            if self._lag() == 0 and is_member and is_quiet and not self._is_uncommitted:
                consumer.commit(timeout_ms=TIMEOUT_MS)  # A refused heartbeat would go unseen.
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
