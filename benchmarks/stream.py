"""CPU time for a message in ``evenscore stream``, against a plain consume, predict, produce loop."""

import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import confluent_kafka
import lightgbm
import numpy as np
import polars as pl
import psutil
from harness import parser, show
from http_load import ADULT, adult_bundle
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from evenscore.core.bundle.manifest import read_manifest
from support.broker import running_broker
from support.processes import EVENSCORE, running

MESSAGES, PLAIN_MESSAGES, PARTITIONS, ROUNDS = 200_000, 15_000, 3, 3


def plain_loop(bundle, source, target):
    """Encode each row by hand, with no DataFrame. It makes no events, and waits for no acknowledgement."""
    features = read_manifest(bundle).schema.features
    model = lightgbm.Booster(model_file=next(bundle.glob("model*")))
    codes = [
        (one.name, one.categories and {text: n for n, text in enumerate(one.categories)}) for one in features
    ]
    consumer = KafkaConsumer(
        source.topic, bootstrap_servers=source.servers[0], group_id=target.topic, auto_offset_reset="earliest"
    )
    producer = KafkaProducer(bootstrap_servers=source.servers[0])
    with closing(consumer), closing(producer):
        for message in consumer:
            row = json.loads(message.value)
            cells = [known.get(row[name]) if known else row[name] for name, known in codes]
            score = model.predict(np.array([cells], dtype=float), num_threads=1)[0]
            producer.send(target.topic, json.dumps({"id": row["id"], "score": score}).encode(), message.key)


@contextmanager
def in_process(loop, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=loop, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.terminate()
        process.join()


def measure(broker, process, target, count):
    """Give CPU seconds a message, messages a second and megabytes, from a tenth of the way to the end."""
    process = psutil.Process(process.pid)
    with closing(KafkaConsumer(bootstrap_servers=broker.address)) as watcher:
        partitions = [TopicPartition(target.topic, n) for n in watcher.partitions_for_topic(target.topic)]

        def reach(goal):
            while (done := sum(watcher.end_offsets(partitions).values())) < goal:
                assert process.status() != psutil.STATUS_ZOMBIE
                time.sleep(0.02)
            return np.array([done, sum(process.cpu_times()[:2]), time.perf_counter()])

        start = reach(count // 10)
        messages, cpu, seconds = reach(count) - start
    return cpu / messages, messages / seconds, process.memory_info().rss / 1e6


def fill(topic, rows):
    """Send a row a message, keyed by its id, in batches of the size that Kafka's Java client makes."""
    producer = confluent_kafka.Producer({"bootstrap.servers": topic.servers[0], "batch.size": 16_384})
    for number in range(MESSAGES):
        key = f"application-{number}"
        producer.produce(topic.topic, json.dumps(rows[number % len(rows)] | {"id": key}), key)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def main():
    options = parser(__doc__, data=True)
    options.add_argument("--bundle", type=Path, help="a bundle for Adult, to save fitting one")
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as folder, running_broker(folder) as broker:
        bundle, names = adult_bundle(arguments, Path(folder))
        rows = pl.read_csv(arguments.data / ADULT.file).select(*names, ADULT.group).to_dicts()
        source = broker.topic(PARTITIONS)
        fill(source, rows)

        rounds = []
        for _ in range(ROUNDS):
            # One partition is the cheapest to write to, and only the plain loop gets that.
            theirs, ours, events = broker.topic(), broker.topic(PARTITIONS), broker.topic(PARTITIONS)
            with in_process(plain_loop, bundle, source, theirs) as process:
                plain = measure(broker, process, theirs, PLAIN_MESSAGES)
            command = [*EVENSCORE, "stream", bundle, "--from", source, "--to", ours, "--events", events]
            with running(command) as process:
                rounds.append([plain, measure(broker, process, ours, MESSAGES)])
        original = {
            (one := json.loads(record.value))["id"]: one["original_score"] for record in broker.read(ours)
        }
        for record in broker.read(theirs):
            result = json.loads(record.value)
            assert abs(result["score"] - original[result["id"]]) < 1e-9, "both ran the same model"

    ratio = statistics.median(plain[0] / stream[0] for plain, stream in rounds)
    cases = [("The plain loop", "1×"), ("evenscore stream, with events", f"{ratio:.1f}×")]
    table = [
        [name, f"{cpu * 1e6:,.1f}", speed, f"{rate:,.0f}", f"{megabytes:.0f}"]
        for (name, speed), (cpu, rate, megabytes) in zip(cases, np.median(rounds, axis=0), strict=True)
    ]
    show(["Scorer", "CPU µs a message", "Speed", "Messages/s", "MB"], table)


if __name__ == "__main__":
    main()
