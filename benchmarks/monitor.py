"""The monitor: accuracy, false and missed alerts, speed against a plain consumer, and memory.

Needs Java and Maven, for the broker that the tests use.
"""

import gc
import json
import pickle
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import PROBLEMS, fastest, parser, show
from kafka import KafkaConsumer
from lightgbm import LGBMClassifier
from prometheus_client import generate_latest
from scipy.stats import wasserstein_distance

from evenscore.core.metrics.histogram import Binned
from evenscore.core.metrics.tally import EVERYONE, Tally, count_scores
from evenscore.monitoring.outputs.collector import MonitorCollector
from evenscore.monitoring.settings import configure
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.sources.streams import follow_topics
from evenscore.monitoring.state.figures import WindowFigures
from evenscore.offline.inputs.synthetic import lending

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.broker import running_broker
from support.monitoring import InProcess, batches, encoded, scored, watched_bundle

RANDOM = np.random.default_rng(0)
HOUR = 1_700_002_800
EVENTS, BATCH = 600_000, 500
WINDOW_SECONDS, SCRAPE_SECONDS = 600, 15


def adult_scores(folder):
    """Return men's and women's held-out scores."""
    problem = PROBLEMS["Adult, sex"]
    table = pd.read_csv(folder / problem.file).sample(frac=1, random_state=0)
    features = pd.get_dummies(table.drop(columns=[problem.label, problem.group, *problem.drop])).to_numpy(
        float
    )
    half = len(table) // 2
    model = LGBMClassifier(n_estimators=150, num_leaves=16, learning_rate=0.07, verbose=-1)
    model.fit(features[:half], table[problem.label][:half] == problem.positive)
    scores = model.booster_.predict(features[half:])
    male = (table[problem.group][half:] == problem.reference).to_numpy()
    return scores[male], scores[~male]


def accuracy(men, women):
    levels = RANDOM.random(12)
    populations = {
        "Adult, sex": (men, women),
        "Equal groups": (men, men),
        "Scores near 0.002": (RANDOM.beta(1, 500, 10_000), RANDOM.beta(3, 1500, 10_000)),
        "12 distinct scores": (RANDOM.choice(levels, 100), RANDOM.choice(levels, 100)),
    }
    rows = []
    for name, groups in populations.items():
        monitor, errors, minutes = InProcess(), [], deque(maxlen=61)  # The oldest bucket is taken whole.
        for minute in range(180):
            minutes.append(
                [RANDOM.choice(scores, size) for scores, size in zip(groups, (45, 5), strict=True)]
            )
            events = [
                {"time": HOUR + 60 * minute + 1, "score": score, "group": group}
                for group, scores in zip("ab", minutes[-1], strict=True)
                for score in scores
            ]
            monitor.send(events, backlog=True)
            if minute % 10 == 9:
                exact = wasserstein_distance(*map(np.concatenate, zip(*minutes, strict=True)))
                errors.append(abs(monitor.scrape()("bias_w1") - exact))
        rows.append((name, len(errors), f"{max(errors):.1e}"))
    show(("Scores", "Windows", "Largest gap from SciPy"), rows)


def alert_rates(reference, group, size, excess, trials):
    """Draw windows with a 10% minority, and return how many the monitor and a bare threshold alert on."""
    limit = wasserstein_distance(reference, group) - excess
    settings = configure(reference=["a"], favorable="high", limit=limit)
    group_index = {1: Group("group", "a", True), 2: Group("group", "b", False)}
    alerts = np.zeros(2)
    for _ in range(trials):
        tallies = {("none", EVERYONE): Tally(weight=size)}
        for column, population, rows in ((1, reference, size - size // 10), (2, group, size // 10)):
            scores = Binned.on(settings.first.grid, RANDOM.choice(population, rows))
            tallies["none", column] = count_scores(scores, np.ones(rows))
        (compared,) = WindowFigures(
            "none", settings.windows[0], tallies, group_index, settings, {}
        ).comparisons
        alerts += compared.over_limit, compared.w1 > limit
    return f"{limit:.3f}", *(f"{share:.1%}" for share in alerts / trials)


def alerts(men, women, trials):
    mild = np.concatenate([women, RANDOM.choice(men, 5 * len(women))])
    wide, narrow = RANDOM.beta(2, 2, 50_000), RANDOM.beta(8, 8, 50_000)
    cases = {
        "Adult, no bias": (men, men),
        "Adult, mild bias": (men, mild),
        "Adult, sex": (men, women),
        "Crossing curves": (wide, narrow),
    }
    rows = [
        (name, f"{size:,}", 0, *alert_rates(*groups, size, 0, trials))
        for name, groups in cases.items()
        for size in (1000, 10_000)
    ]
    cases = {
        "Adult, moderate bias": (men, np.concatenate([women, RANDOM.choice(men, 2 * len(women))])),
        **dict(list(cases.items())[2:]),
    }
    rows += [
        (name, "10,000", 0.05, *alert_rates(*groups, 10_000, 0.05, trials // 4))
        for name, groups in cases.items()
    ]
    show(("Scores", "Rows", "Excess", "Limit", "Monitor alerts", "Bare threshold alerts"), rows)


def plain_consumer(topic, _):
    """Read the topic, and return the function that answers a scrape."""
    window = deque()
    with closing(
        KafkaConsumer(topic.topic, **topic.client_settings(), auto_offset_reset="earliest")
    ) as consumer:
        for message in islice(consumer, EVENTS):
            event = json.loads(message.value)
            window.append((event["time"], event["score"], event["group"]))
            while window[0][0] < event["time"] - WINDOW_SECONDS:
                window.popleft()
    return lambda: wasserstein_distance(
        *([score for _, score, group in window if group == sex] for sex in ("male", "female"))
    )


def our_consumer(topic, manifest):
    monitor = InProcess(manifest, window=[f"{WINDOW_SECONDS}s"]).monitor
    with closing(follow_topics({"scores": topic}, lookback=3600)) as polls:
        for poll in polls:
            monitor.take(poll)
            if poll.progress.ready:
                break
    assert monitor.snapshot(0).accepted["scores"] == EVENTS
    return lambda: generate_latest(MonitorCollector(monitor))


def send_traffic(broker, plain, batched):
    """Send one window of the same scored rows to both topics."""
    frame, start = lending(EVENTS), time.time() - WINDOW_SECONDS
    requests = [
        scored(
            frame[first : first + BATCH],
            ids=[f"application-{row:08}" for row in range(first, first + BATCH)],
            at=start + WINDOW_SECONDS * first / EVENTS,
        )
        for first in range(0, EVENTS, BATCH)
    ]
    events = (
        {"id": key, "time": request.time, "score": score, "group": sex}
        for request in requests
        for key, score, sex in zip(
            request.ids, request.scores.score.tolist(), request.groups["sex"], strict=True
        )
    )
    broker.send(plain, [(None, encoded(event)) for event in events])
    broker.send(batched, [(None, batches(request)[0]) for request in requests])


def cost_of(consume, topic, manifest):
    """In a process of its own, give the CPU time to read and to scrape, and the resident megabytes gained."""
    gc.freeze()
    start, resident = time.process_time(), psutil.Process().memory_info().rss
    scrape = consume(topic, manifest)
    reading = time.process_time() - start
    return np.array(
        [reading, fastest(scrape, repeats=3), (psutil.Process().memory_info().rss - resident) / 1e6]
    )


def speed():
    with tempfile.TemporaryDirectory() as folder, running_broker(folder) as broker:
        plain, batched = broker.topic(), broker.topic()
        send_traffic(broker, plain, batched)
        manifest = watched_bundle().manifest
        readers = (
            ("Plain consumer", plain_consumer, plain),
            ("Monitor, plain events", our_consumer, plain),
            (f"Monitor, batches of {BATCH} with ids and 7 drivers", our_consumer, batched),
        )
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            costs = [pool.submit(cost_of, consume, topic, manifest).result() for _, consume, topic in readers]

    # The same rows may fill a short window or a long one, which is scraped more often while they come.
    scrapes = {"Reading alone": 0, "10m window": 600 / SCRAPE_SECONDS, "1h window": 3600 / SCRAPE_SECONDS}
    rows = []
    for (name, _, _), cost in zip(readers, costs, strict=True):
        ratios = (f"{costs[0] @ (1, count, 0) / (cost @ (1, count, 0)):.1f}×" for count in scrapes.values())
        rows.append(
            (
                name,
                f"{1e6 * cost[0] / EVENTS:.2f}",
                f"{1000 * cost[1]:.1f}",
                *ratios,
                f"{cost[2]:.0f}",
            )
        )
    show(("Reader", "Reading, µs an event", "Scrape, ms", *scrapes, "Memory gained, MB"), rows)


def memory():
    """Fill every bucket of an hour, and weigh the monitor's state by pickling it."""
    rows = []
    for count, remember in ((6000, 1), (60_000, 1), (600_000, 1), (300_000, 100_000), (600_000, 100_000)):
        monitor = InProcess(watched_bundle().manifest, remember=remember)
        request = scored(lending(count // 60))
        for minute in range(60):
            monitor.send(batches(replace(request, time=HOUR + 60 * minute)), backlog=True)
        counts = monitor.monitor._counts
        windows, ids = (len(pickle.dumps(state)) / 1e6 for state in (counts.windows, counts._scored))
        scrape = fastest(lambda monitor=monitor: generate_latest(MonitorCollector(monitor.monitor)))
        rows.append(
            (
                f"{count:,}",
                f"{remember:,}",
                f"{windows:.2f}",
                f"{ids:.2f}",
                f"{1000 * scrape:.1f}",
            )
        )
    show(("Rows in the window", "--remember", "Windows, MB", "Ids, MB", "Scrape, ms"), rows)


if __name__ == "__main__":
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--only", choices=["accuracy", "alerts", "speed", "memory"])
    arguments.add_argument("--trials", type=int, default=1000, help="windows for each false-alert rate")
    options = arguments.parse_args()
    parts = {
        "accuracy": lambda: accuracy(*adult_scores(options.data)),
        "alerts": lambda: alerts(*adult_scores(options.data), options.trials),
        "speed": speed,
        "memory": memory,
    }
    for part in [options.only] if options.only else parts:
        parts[part]()
