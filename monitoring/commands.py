"""``evenscore monitor`` as Python calls, whose keywords are the command's options."""

from pathlib import Path
from typing import Any, Protocol

from evenscore.core.bundle.manifest import Manifest, read_manifest
from evenscore.monitoring.replay import Verdict, replay_windows
from evenscore.monitoring.server import MonitorServer
from evenscore.monitoring.settings import configure
from evenscore.monitoring.sources.streams import Sources


class _Bundle(Protocol):
    """All that the monitor needs of a ``Bundle``, whose own module would load the models."""

    @property
    def manifest(self) -> Manifest: ...


def monitor(
    bundle: _Bundle | str | Path | None = None,
    *,
    events: str,
    group_events: str | None = None,
    label_events: str | None = None,
    consumer_group: str | None = None,
    host: str = "127.0.0.1",
    port: int = 9464,
    **options: Any,
) -> MonitorServer:
    """Make a monitor. It runs in the background of a ``with`` block, or in the foreground by ``run()``.

    The other options are ``reference``, ``favorable``, ``window``, ``limit``, ``threshold``, ``score_range``,
    ``min_group_size``, ``field`` (a mapping) and ``remember``.
    """
    settings = configure(_manifest(bundle), **options)
    sources = Sources.of(
        events, group_events=group_events, label_events=label_events, consumer_group=consumer_group
    )
    return MonitorServer(settings, sources, host=host, port=port)


def replay(
    bundle: _Bundle | str | Path | None = None,
    *,
    events: str,
    group_events: str | None = None,
    label_events: str | None = None,
    **options: Any,
) -> list[Verdict]:
    """Run the limits over consecutive windows of a saved stream. The options are those of ``monitor``."""
    settings = configure(_manifest(bundle), **options)
    return replay_windows(settings, Sources.of(events, group_events=group_events, label_events=label_events))


def _manifest(bundle: _Bundle | str | Path | None) -> Manifest | None:
    if isinstance(bundle, str | Path):
        return read_manifest(Path(bundle))
    return bundle.manifest if bundle else None
