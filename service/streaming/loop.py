"""Streaming inference: requests from one topic, results to another, at least once."""

import logging
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from kafka.errors import KafkaError

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError
from evenscore.core.kafka.avro import RegistryUnavailableError, SchemaRegistry
from evenscore.core.kafka.settings import parse_events_url, parse_topic_url
from evenscore.core.telemetry.tracing import start_tracing, stop_tracing

from ..deployment.canaries import CANARY_SECONDS
from ..deployment.deployment import Deployment
from ..deployment.outputs.producer import TopicUnavailableError, TopicWriter
from ..deployment.settings import ServiceSettings
from .messages import MessageFormat
from .pipeline import StreamPipeline
from .probes import serving_probes
from .progress import STUCK_SECONDS, StoppedError, StreamProgress
from .source import RequestSource

_log = logging.getLogger(__name__)


class Stream:
    """Score a Kafka topic of requests into a topic of results, as ``evenscore stream`` does.

    Messages are scored in micro-batches. A micro-batch is committed only when its results, dead letters,
    score events and log entries are stored, so none is lost, and after a crash some may repeat.

    Parameters
    ----------
    bundle : Bundle, str or Path
        The bundle, or its folder. Only a folder can be reloaded.
    source : str
        The topic of requests, as ``kafka://host:port/topic``.
    target : str
        The topic of results.
    dead_letter : str, optional
        The topic for messages that cannot be scored. By default, ``source`` plus ``.dead-letter``.
    events : str, optional
        Where score events go, for the monitor: a topic, or ``file:PATH``.
    consumer_group : str, optional
        What replicas share. By default, ``evenscore-stream-`` plus the topic of results.
    batch_size : int, default 10000
        The most messages in a micro-batch.
    canary_seconds : float, default 60
        How often to check that an upstream model is unchanged.
    port : int, optional
        Serve ``/livez``, ``/readyz`` and ``/metrics`` on this port.
    host : str, default "127.0.0.1"
        The address that ``port`` listens on.
    schema_registry : str, optional
        A Schema Registry's URL. Requests may then be Avro, and results are.
    log : str or Path, optional
        The folder of the decision log.
    log_groups : bool, default False
        Keep the protected attributes in the decision log too.
    spool : str or Path, optional
        A folder for score events to wait in, so that scoring goes on while their topic is away.
    spool_mb : int, default 1024
        The most that the spool may hold, in megabytes.
    challenger : str or Path, optional
        A second bundle's folder. It scores the same rows for the monitor, and decides nothing.
    watch : bool, default False
        Reload when the files at the bundle's path change.
    upstream : str, optional
        A model server to call in place of the model in the bundle's folder.
    allow_pickle : bool, default False
        Load a pickled model, which runs code. Use it only for files that you trust.
    trace : bool, default False
        Export OpenTelemetry spans, to where the ``OTEL_*`` variables say.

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

    def __init__(
        self,
        bundle: Bundle | str | Path,
        *,
        source: str,
        target: str,
        dead_letter: str | None = None,
        events: str | None = None,
        consumer_group: str | None = None,
        batch_size: int = 10_000,
        canary_seconds: float = CANARY_SECONDS,
        port: int | None = None,
        host: str = "127.0.0.1",
        schema_registry: str | None = None,
        log: str | Path | None = None,
        log_groups: bool = False,
        spool: str | Path | None = None,
        spool_mb: int = 1024,
        challenger: str | Path | None = None,
        watch: bool = False,
        upstream: str | None = None,
        allow_pickle: bool = False,
        trace: bool = False,
    ) -> None:
        self._source, self._target = parse_topic_url(source, "--from"), parse_topic_url(target, "--to")
        self._dead_letter = parse_topic_url(dead_letter or f"{self._source}.dead-letter", "--dead-letter")
        if len({self._source, self._target, self._dead_letter, events and parse_events_url(events)}) < 4:
            raise InputError("--from, --to, --dead-letter and --events must be different topics.")
        if batch_size < 1:
            raise InputError("--batch-size must be 1 or more.")
        if spool_mb < 1:
            raise InputError("--spool-mb must be 1 or more.")
        if isinstance(bundle, Bundle) and (watch or upstream):
            raise InputError("--watch and --upstream need the bundle's folder, and not a loaded bundle.")
        self._source.client_settings()
        self._registry = SchemaRegistry(schema_registry) if schema_registry else None
        self._settings = ServiceSettings(
            bundle=None if isinstance(bundle, Bundle) else str(bundle),
            events=events,
            canary_seconds=canary_seconds,
            log=str(log) if log else None,
            log_groups=log_groups,
            spool=str(spool) if spool else None,
            spool_mb=spool_mb,
            challenger=str(challenger) if challenger else None,
            watch=watch,
            upstream=upstream,
            allow_pickle=allow_pickle,
            trace=trace,
        )
        if not isinstance(bundle, Bundle):
            bundle = Bundle.load(bundle, allow_pickle=allow_pickle, upstream=upstream)
        self._bundle: Bundle | None = bundle
        self._group = consumer_group or f"evenscore-stream-{self._target.topic}"
        self._batch_size, self._host, self._port = batch_size, host, port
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

        Examples
        --------
        >>> stream.run()  # doctest: +SKIP
        """
        with ExitStack() as stack, suppress(StoppedError):
            source, pipeline = self._open(stack)
            _log.info("Scoring %s into %s, in the group %s.", self._source, self._target.topic, self._group)
            while not self._stopping.is_set():
                pipeline.progress.stirred()
                pipeline.handle(source.poll())
            source.commit()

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
        progress.meanwhile = source.show_lag
        results, dead_letters = (
            stack.enter_context(closing(TopicWriter(topic))) for topic in (self._target, self._dead_letter)
        )
        form = self._connect(source, results)
        if self._port is not None:
            stuck = f"The stream has not stirred for {STUCK_SECONDS} s."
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
        except KafkaError as error:
            raise InputError(
                f"Cannot use {self._source}: {error}. Check it, and EVENSCORE_KAFKA_* for TLS or SASL."
            ) from error
        except RegistryUnavailableError as error:
            raise InputError(
                f"Cannot register the results' schema as '{self._target.topic}-value' at {error}. "
                "Check --schema-registry, EVENSCORE_SCHEMA_REGISTRY_*, and what that subject already holds."
            ) from error
