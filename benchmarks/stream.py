"""Messages a second through ``evenscore stream``, against a plain consume, predict, produce loop."""

import json
import multiprocessing
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from harness import parser, show
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

import evenscore

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.broker import running_broker
from support.processes import EVENSCORE, running


def as_frame(row, occupations):
    columns = {name: [np.nan if value is None else value] for name, value in row.items()}
    return pd.DataFrame(columns | {"occupation": pd.Categorical(columns["occupation"], occupations)})


def as_array(row, occupations):
    return np.array(
        [list((row | {"occupation": occupations.index(row["occupation"])}).values())], dtype=float
    )


def plain_loop(model, prepare, source, target):
    """What one would write first. It makes no score events, and does not wait for acknowledgements."""
    consumer = KafkaConsumer(
        source.topic, bootstrap_servers=source.servers[0], group_id=target.topic, auto_offset_reset="earliest"
    )
    producer = KafkaProducer(bootstrap_servers=source.servers[0])
    with closing(consumer), closing(producer):
        for message in consumer:
            row = prepare(json.loads(message.value), model.pandas_categorical[0])
            score = model.predict(row, num_threads=1)[0]
            producer.send(target.topic, json.dumps({"score": score}).encode(), message.key)


@contextmanager
def in_process(loop, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=loop, args=arguments)
    process.start()
    try:
        yield
    finally:
        process.terminate()
        process.join()


def rate(broker, target, count):
    """Time the results from the first tenth to the last, which leaves out start-up."""
    with closing(KafkaConsumer(bootstrap_servers=broker.address)) as watcher:

        def reach(goal):
            while (done := sum(watcher.end_offsets([TopicPartition(target.topic, 0)]).values())) < goal:
                time.sleep(0.05)
            return done, time.perf_counter()

        (first, start), (last, end) = reach(count // 10), reach(count * 9 // 10)
    return (last - first) / (end - start)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--messages", type=int, default=300_000)
    count = arguments.parse_args().messages

    people = evenscore.lending(30_000)
    rows = people.drop("sex", "default")
    types = dict.fromkeys(rows.columns, float) | {"occupation": "category"}
    data = lightgbm.Dataset(rows.to_pandas().astype(types), people["default"].to_numpy())
    model = lightgbm.train(
        {"objective": "binary", "num_leaves": 16, "learning_rate": 0.07, "verbose": -1}, data, 150
    )
    options = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
    bundle = evenscore.fit(evenscore.lending(30_000, 1), model=model, bias_cut=0.5, **options).bundle
    values = [json.dumps(row).encode() for row in rows.to_dicts()]

    with tempfile.TemporaryDirectory() as folder, running_broker(folder) as broker:
        source, target, events = (broker.topic() for _ in range(3))
        broker.send(source, ((b"%d" % key, values[key % len(values)]) for key in range(count)))
        bundle.save(saved := Path(folder) / "bundle")
        with running([*EVENSCORE, "stream", saved, "--from", source, "--to", target, "--events", events]):
            ours = rate(broker, target, count)
        table = []
        for name, prepare, share in (("a DataFrame", as_frame, 30), ("a hand-encoded array", as_array, 5)):
            target = broker.topic()
            with in_process(plain_loop, model, prepare, source, target):
                plain = rate(broker, target, count // share)
            table.append([name, f"{plain:,.0f}", f"{ours:,.0f}", f"{ours / plain:.1f}×", "10×"])
    show(["The plain loop predicts on", "Its messages/s", "evenscore stream", "Ratio", "Target"], table)


if __name__ == "__main__":
    main()
