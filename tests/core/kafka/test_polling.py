from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer

from evenscore.core.kafka.polling import poll_records
from support.processes import eventually


def test_a_rejoin_that_outlasts_a_poll_ends_in_an_assignment_with_no_second_rebalance(broker):
    name = broker.topic().topic
    with (
        closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin,
        closing(
            KafkaConsumer(name, bootstrap_servers=broker.address, group_id=name, enable_auto_commit=False)
        ) as consumer,
    ):

        def partitions():
            poll_records(consumer)
            return len(consumer.assignment())

        eventually(lambda: partitions() == 1)
        admin.create_partitions({name: 2})
        eventually(lambda: consumer.topics() and len(consumer.partitions_for_topic(name)) == 2)
        before = consumer.group_metadata().generation_id
        consumer.poll(0)  # Starts the rejoin, and does not wait for it.
        eventually(lambda: consumer.group_metadata().generation_id > before)
        eventually(lambda: (join := consumer._coordinator._join_task) is None or join.is_done)
        eventually(lambda: partitions() == 2)
        assert consumer.group_metadata().generation_id == before + 1
