"""The options of ``monitor``, ``archive``, ``erase`` and ``provision``, as ``core.options`` describes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evenscore.core.options import (
    MIN_GROUP_SIZE,
    REQUIRED,
    Favorable,
    Names,
    Options,
    comma_list,
    name_value_pairs,
    number_pair,
    option,
)


def _lengths(texts: Sequence[str]) -> tuple[str, ...]:
    return comma_list(word for text in texts for word in text.split())


class FormatOptions(Options, heading="Events from other services", environment=True):
    field: Mapping[str, str] | None = option(
        None, "A plain event's own key for a field.", "score=probability,…", parse=name_value_pairs
    )
    schema_registry: str | None = option(None, "The registry that has the schemas of Avro events.", "URL")


class WatchOptions(FormatOptions, heading="What to measure", environment=True):
    reference: Any = option(
        (),
        "Without a bundle: the group to compare the others with, for each attribute.",
        "[ATTRIBUTE=]VALUE",
        repeat=True,
    )
    favorable: Favorable | None = option(None, "Without a bundle: which scores are good for the person.")
    window: Names = option(("10m", "1h"), "Rolling windows, such as 30s,1h,7d.", "LENGTH", parse=_lengths)
    limit: float | None = option(None, "The W1 that should raise an alert, if not the bundle's.", "W1")
    threshold: float | None = option(
        None, "Decides events that carry no decision. By default the bundle's, or else 0.5.", "SCORE"
    )
    score_range: tuple[float, float] | None = option(
        None,
        "The lowest and highest score. By default the bundle's, or else 0 and 1.",
        "LOW,HIGH",
        parse=number_pair,
    )
    min_group_size: int = option(MIN_GROUP_SIZE, "The rows that a group needs to be measured.", low=2)
    remember: int = option(
        500_000,
        "Ids to keep for joins and repeats, for each bundle and joined stream.",
        low=1,
        high=20_000_000,
    )


class ReplayOptions(WatchOptions, environment=True):
    events: str = option(REQUIRED, "The scores: kafka://host:port/topic or file:PATH.", "URL")
    group_events: str | None = option(None, "Groups, to join to the scores by id.", "URL")
    label_events: str | None = option(None, "Outcomes, to join to the scores by id.", "URL")


class MonitorOptions(ReplayOptions, heading="The server", environment=True):
    host: str = option("127.0.0.1", "The address to listen on.", "ADDRESS")
    port: int = option(
        9464,
        "The port for the metrics and the status page. 0 takes any free one.",
        low=0,
        high=65_535,
        variable="EVENSCORE_MONITOR_PORT",
    )
    consumer_group: str | None = option(
        None, "Split the partitions with replicas that give this name.", "NAME"
    )
    receive: bool = option(False, "Take KServe's CloudEvents at /events, and add their scores to the file.")


class ArchiveOptions(FormatOptions, environment=True):
    source: str = option(
        REQUIRED, "The score events: kafka://host:port/topic or file:PATH.", "URL", flag="--from"
    )
    out: str | Path = option(REQUIRED, "The decision log to add to.", "FOLDER")
    follow: bool = option(
        False, "Keep reading until stopped, through any outage of the broker. Rows appear within 15 minutes."
    )
    log_groups: bool = option(False, "Keep the protected attributes that the events carry.")


class EraseOptions(Options):
    id: Sequence[str] = option(REQUIRED, "The id that the person's requests had.", "ID", repeat=True)


class ProvisionOptions(Options):
    runbook_url: str | None = option(None, "Where your copy of the runbook is, for the alerts' links.", "URL")
    force: bool = option(False, "Replace rules and dashboards that differ from these.")
