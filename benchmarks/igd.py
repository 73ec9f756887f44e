"""What IGD costs a request, and what the probe finds for each model call, on Adult."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from harness import show
from http_load import adult_bundle, adult_requests, parse_arguments, processes, wrk
from igd_problems import CLASSIFIERS, DATA_SETS, BlackBox

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd.planning import group_pairs, plan_flip
from evenscore.offline.igd.probing import TestGenerator
from support.serving import served

ROUNDS = 12
PROBE_CALLS = 10_000


def request_costs(arguments, folder):
    """Serve one bundle with and without its detector, and load both at once, so that they share the noise."""
    path, names = adult_bundle(arguments, folder)
    audit = Bundle.load(path)
    replace(audit, manifest=msgspec.structs.replace(audit.manifest, detector=None)).save(folder / "off")
    with (
        served(folder / "off") as without,
        served(path) as auditing,
        ThreadPoolExecutor() as pool,
    ):
        for rows in (1, 1000):
            requests = adult_requests(arguments.data, names, rows=rows, count=max(20, 1000 // rows))
            measure = partial(cpu_per_request, requests=requests, seconds=arguments.seconds)
            seconds = np.array([list(pool.map(measure, (without, auditing))) for _ in range(ROUNDS)])
            low, middle, high = np.quantile(seconds[:, 1] / seconds[:, 0] - 1, [0.25, 0.5, 0.75])
            times = [f"{each * 1e6:,.0f}" for each in np.median(seconds, axis=0)]
            yield [f"{rows:,}", *times, f"{middle:+.1%} (< 10%)", f"{low:+.1%} to {high:+.1%}"]


def cpu_per_request(server, requests, seconds):
    def spent():
        return sum(sum(process.cpu_times()[:2]) for process in processes(server))

    before = spent()
    with tempfile.TemporaryDirectory() as folder:
        load = wrk(f"{server.url}/v1/score", requests, Path(folder), connections=4, seconds=seconds)
    assert load.refused == load.unanswered == 0, load
    return (spent() - before) / load.requests


def probe_yields(data):
    """Count the distinct hits of four searches with the same budget, on models that take the attribute."""
    features, rows, labels, groups = DATA_SETS["Adult"].read(data)
    random = np.random.default_rng(0)
    for classifier, make in CLASSIFIERS.items():
        scorer = Scorer(BlackBox(features, make(0), rows.values, labels), Policy(), "high", 0.5)
        for attribute in groups:
            (contrast,) = group_pairs(groups[attribute])
            tests = PROBE_CALLS // 2
            pool = rows.take(random.choice(np.flatnonzero(contrast.group_weights), tests, replace=False))
            generators = [
                TestGenerator(scorer, plan_flip(features, contrast), pool, tests=tests) for _ in range(4)
            ]
            generators[0].test(random.permuted(pool.values, axis=0))
            generators[1].test(pool.values)
            generators[2].search_globally(reserve=0)
            generators[3].search_globally(reserve=tests // 2)
            generators[3].search_locally()
            yields = [1000 * len(generator.hits) / (2 * len(generator.trials)) for generator in generators]
            ratio = yields[-1] / max(yields[:2])
            yield [classifier, attribute, *(f"{each:.1f}" for each in yields), f"{ratio:.0f}× (> 1×)"]


def main():
    arguments = parse_arguments(__doc__, seconds=2)
    with tempfile.TemporaryDirectory() as folder:
        show(
            ["Rows", "CPU µs, off", "CPU µs, audit", "Added (target)", "Quartiles"],
            request_costs(arguments, Path(folder)),
        )
    searches = ["Random inputs", "Random real rows", "Global search alone", "Probe"]
    show(
        ["Hits per 1,000 calls", "Attribute", *searches, "Probe over random (target)"],
        probe_yields(arguments.data),
    )


if __name__ == "__main__":
    main()
