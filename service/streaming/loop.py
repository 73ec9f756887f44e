"""Streaming inference: requests from one topic, results to another, at least once."""

import gc
import logging
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError
from evenscore.core.kafka.avro import RegistryUnavailableError, SchemaRegistry
from evenscore.core.kafka.settings import parse_events_url, parse_topic_url
from evenscore.core.options import takes
from evenscore.core.telemetry import start_tracing, stop_tracing

from ..deployment.deployment import Deployment
from ..deployment.outputs.producer import TopicUnavailableError, TopicWriter
from ..options import DeploymentOptions, ServiceSettings, StreamOptions
from .messages import MessageFormat
from .pipeline import StreamPipeline
from .progress import STUCK_SECONDS, StoppedError, StreamProgress, serving_probes
from .source import RequestSource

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

        Examples
        --------
        >>> stream.run()  # doctest: +SKIP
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
        """Make ``run`` return once the current micro-batch is done.

        Examples
        --------
        >>> threading.Timer(60, stream.stop).start()  # doctest: +SKIP
        """
        self._stopping.set()

    def reload(self) -> None:
        """Have the bundle read again from its folder, in the background, as SIGHUP does.

        The stream switches between two micro-batches. A bundle that fails its checks changes nothing.

        Examples
        --------
        >>> signal.signal(signal.SIGHUP, lambda *_: stream.reload())  # doctest: +SKIP
        """
        self._reload_wanted = True
        if self._deployment:
            self._deployment.request_reload()

    def _open(self, stack: ExitStack) -> tuple[RequestSource, StreamPipeline]:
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
            stuck = f"The stream has hung for {STUCK_SECONDS} s."
            probes = serving_probes(
                self._host,
                self._port,
                live=lambda: stuck if progress.is_stuck else deployment.liveness_fault,
                ready=lambda: deployment.fault,
                metrics=progress.exposition,
            )
            stack.enter_context(probes)
        return source, StreamPipeline(deployment, form, results, dead_letters, progress)

    def _connect(self, source: RequestSource, results: TopicWriter) -> MessageFormat:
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
