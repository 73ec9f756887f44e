"""``evenscore monitor`` as Python calls, whose keywords are the command's options."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from evenscore.core.bundle.manifest import Manifest
from evenscore.monitoring.replay import Replay, replay_windows
from evenscore.monitoring.server import MonitorServer
from evenscore.monitoring.sources.bundles import WatchedBundles
from evenscore.monitoring.sources.streams import Sources


class _Bundle(Protocol):
    """All that the monitor needs of a ``Bundle``, whose own module would load the models."""

    @property
    def manifest(self) -> Manifest: ...


_Bundles: TypeAlias = _Bundle | str | Path | Sequence[_Bundle | str | Path] | None


def monitor(
    bundle: _Bundles = None,
    *,
    events: str,
    group_events: str | None = None,
    label_events: str | None = None,
    consumer_group: str | None = None,
    host: str = "127.0.0.1",
    port: int = 9464,
    receive: bool = False,
    **options: Any,
) -> MonitorServer:
    """Make a monitor, which watches a stream of scores for bias and drift and serves Prometheus metrics.

    Parameters
    ----------
    bundle : Bundle, path or list of them, optional
        Gives the groups, limits and baselines. Each bundle's scores are judged by its own. A path is read
        again when it changes. Without a bundle, give ``reference`` and ``favorable``.
    events : str
        The scores: ``kafka://host:port/topic`` or ``file:PATH``.
    group_events, label_events : str, optional
        Groups and outcomes that come apart from the scores, and are joined to them by id.
    consumer_group : str, optional
        Split the topics' partitions with the other monitors that give this name.
    host : str, default "127.0.0.1"
        The address to listen on.
    port : int, default 9464
        The port for the status page and the metrics. 0 takes any free one.
    receive : bool, default False
        Take CloudEvents, such as KServe's inference log, at ``/events``, and add their scores to the file.
    **options
        ``reference``: the group that the others are compared with, or a dict with one for each attribute.
        ``favorable``: ``"high"`` or ``"low"``. ``window``: one or more lengths, by default
        ``["10m", "1h"]``. ``limit``: the W1 that should raise an alert. ``threshold``: decides events that
        carry no decision. ``score_range``: the lowest and highest score. ``min_group_size``: the rows that
        a group needs, by default 30. ``field``: a dict of other keys for the events' fields. ``remember``:
        how many ids to keep for joins. ``schema_registry``: the URL of the registry, for Avro.

    Returns
    -------
    MonitorServer
        It runs in the background of a ``with`` block, or in the foreground by ``run()``.

    Examples
    --------
    >>> import urllib.request
    >>> options = dict(events="file:scores.jsonl", reference="male", favorable="high", limit=0.05)
    >>> with evenscore.monitor(**options, port=0) as server:
    ...     b"evenscore_monitor_ready" in urllib.request.urlopen(f"{server.url}/metrics").read()
    True
    """
    bundles = _watched(bundle, options)
    sources = Sources.of(
        events, group_events=group_events, label_events=label_events, consumer_group=consumer_group
    )
    return MonitorServer(bundles, sources, host=host, port=port, receive=receive)


def replay(
    bundle: _Bundles = None,
    *,
    events: str,
    group_events: str | None = None,
    label_events: str | None = None,
    **options: Any,
) -> Replay:
    """Run the limits over consecutive windows of a saved stream, to see how often they would have alerted.

    It warns of every event that it leaves out, and refuses a stream that is mostly unreadable.

    Parameters
    ----------
    bundle : Bundle, path or list of them, optional
        Gives the groups and limits. Without one, give ``reference`` and ``favorable``.
    events : str
        The scores: ``kafka://host:port/topic`` or ``file:PATH``.
    group_events, label_events : str, optional
        Groups and outcomes that came apart from the scores, and are joined to them by id.
    **options
        As for ``monitor``: ``reference``, ``favorable``, ``window``, ``limit``, ``threshold``,
        ``score_range``, ``min_group_size``, ``field``, ``remember`` and ``schema_registry``.

    Returns
    -------
    Replay
        A list of ``Verdict``, one for each bundle, window length and group. ``to_frame()`` gives a table.

    Examples
    --------
    >>> import json, pathlib
    >>> events = [{"time": 0, "score": score, "group": sex} for score, sex in [(0.75, "m"), (0.5, "f")] * 30]
    >>> _ = pathlib.Path("scores.jsonl").write_text("\\n".join(map(json.dumps, events)))
    >>> options = dict(events="file:scores.jsonl", reference="m", favorable="high", window="1h")
    >>> [(verdict.group, len(verdict.alerts)) for verdict in evenscore.replay(**options, limit=0.1)]
    [('f', 1)]
    """
    settings = _watched(bundle, options).settings
    return replay_windows(settings, Sources.of(events, group_events=group_events, label_events=label_events))


def _watched(bundle: _Bundles, options: Mapping[str, Any]) -> WatchedBundles:
    given: Sequence[Any] = bundle if isinstance(bundle, list | tuple) else [] if bundle is None else [bundle]
    return WatchedBundles(
        [Path(one).absolute() if isinstance(one, str | os.PathLike) else one.manifest for one in given],
        options,
    )
