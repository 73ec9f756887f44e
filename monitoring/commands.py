"""``evenscore monitor`` as Python calls, whose keywords are the command's options."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.options import takes
from evenscore.monitoring.options import MonitorOptions, ReplayOptions, WatchOptions
from evenscore.monitoring.replay import Replay, replay_windows
from evenscore.monitoring.server import MonitorServer
from evenscore.monitoring.sources.bundles import WatchedBundles
from evenscore.monitoring.sources.streams import Sources


class _Bundle(Protocol):
    """All that the monitor needs of a ``Bundle``, whose own module would load the models."""

    @property
    def manifest(self) -> Manifest: ...


_Bundles: TypeAlias = _Bundle | str | Path | Sequence[_Bundle | str | Path] | None


@takes(MonitorOptions)
def monitor(bundle: _Bundles = None, **keywords: Any) -> MonitorServer:
    """Make a monitor, which watches a stream of scores for bias and drift and serves Prometheus metrics.

    Parameters
    ----------
    bundle : Bundle, path or list of them, optional
        Gives the groups, limits and baselines. Each bundle's scores are judged by its own. A path is read
        again when it changes. Without a bundle, give ``reference`` and ``favorable``.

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
    options = MonitorOptions.of(keywords)
    bundles = _watched(bundle, options.given_for(WatchOptions))
    sources = Sources.of(
        options.events,
        group_events=options.group_events,
        label_events=options.label_events,
        consumer_group=options.consumer_group,
    )
    return MonitorServer(bundles, sources, host=options.host, port=options.port, receive=options.receive)


@takes(ReplayOptions)
def replay(bundle: _Bundles = None, **keywords: Any) -> Replay:
    """Run the limits over consecutive windows of a saved stream, to see how often they would have alerted.

    It warns of every event that it leaves out, and refuses a stream that is mostly unreadable.

    Parameters
    ----------
    bundle : Bundle, path or list of them, optional
        Gives the groups and limits. Without one, give ``reference`` and ``favorable``.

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
    options = ReplayOptions.of(keywords)
    settings = _watched(bundle, options.given_for(WatchOptions)).settings
    return replay_windows(
        settings,
        Sources.of(options.events, group_events=options.group_events, label_events=options.label_events),
    )


def _watched(bundle: _Bundles, options: Mapping[str, Any]) -> WatchedBundles:
    given: Sequence[Any] = bundle if isinstance(bundle, list | tuple) else [] if bundle is None else [bundle]
    return WatchedBundles(
        [Path(one).absolute() if isinstance(one, str | os.PathLike) else one.manifest for one in given],
        options,
    )
