"""Polling a consumer that is in a group, without losing a rebalance."""

from typing import Any

from kafka.coordinator.consumer import ConsumerCoordinator

_POLL_MS = 200


def poll_records(consumer: Any, most: int | None = None) -> dict[Any, list[Any]]:
    """Return a kafka-python consumer's next records by partition, after a short wait at most."""
    consumer._coordinator.__class__ = _Coordinator
    if consumer._coordinator.rejoining:
        # When a topic appears or gains partitions, kafka-python 3.0 rejoins without noting that it must. If a
        # poll times out meanwhile, no later one finishes the job, and the consumer has no partitions.
        consumer._coordinator.request_rejoin()
    records: dict[Any, list[Any]] = consumer.poll(_POLL_MS, most)
    return records


class _Coordinator(ConsumerCoordinator):  # type: ignore[misc]
    """Keeps the outcome of a join that ends between two polls.

    kafka-python 3.0 throws it away and joins again, so two busy members can unsettle each other for ever.
    """

    _unclaimed: tuple[Any, bytes] | None = None

    async def _do_join_and_sync_async(self) -> bytes:
        if self._unclaimed is None or self._unclaimed[0] is not self._generation:
            assignment = await super()._do_join_and_sync_async()
            self._unclaimed = (self._generation, assignment)
        return self._unclaimed[1]

    async def _on_join_complete_async(self, *arguments: Any) -> None:
        self._unclaimed = None
        await super()._on_join_complete_async(*arguments)
