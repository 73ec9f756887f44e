"""Polling a consumer that is in a group, without losing a rebalance."""

from typing import Any

_POLL_MS = 200


def poll_records(consumer: Any) -> dict[Any, list[Any]]:
    """Return a kafka-python consumer's next records by partition, after a short wait at most.

    When a topic appears or gains partitions, kafka-python 3.0 rejoins the group without noting that it must.
    If a poll times out meanwhile, no later one finishes the job, and the consumer spins with no partitions.
    """
    if consumer._coordinator.rejoining:
        consumer._coordinator.request_rejoin()
    records: dict[Any, list[Any]] = consumer.poll(_POLL_MS)
    return records
