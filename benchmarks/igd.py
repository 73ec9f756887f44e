"""What IGD costs a request, and what the probe finds for each model call, on Adult."""

import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from harness import parser, show
from http_load import adult_bundle, adult_requests, processes, wrk
from igd_problems import CLASSIFIERS, DATA_SETS, BlackBox

from evenscore.core.bundle import Bundle
from evenscore.core.policy import Policy
from evenscore.core.scorer import Scorer
from evenscore.offline.igd.hunting import Hunt
from evenscore.offline.igd.planning import contrasts, plan_flip
from support.serving import served

ROUNDS = 12
PROBE_CALLS = 10_000


def request_costs(data, folder):
    """Serve one bundle with and without its detector, and load the two servers in turn."""
    audit = Bundle.load(adult_bundle(data, folder / "audit"))
    replace(audit, manifest=msgspec.structs.replace(audit.manifest, detector=None)).save(folder / "off")
    with served(folder / "off") as without, served(folder / "audit") as auditing:
        for rows in (1, 1000):
            requests = adult_requests(
                data, audit.manifest.schema.names, rows=rows, count=max(20, 1000 // rows)
            )
            seconds = np.array(
                [
                    [cpu_per_request(server, requests, folder) for server in (without, auditing)]
                    for _ in range(ROUNDS)
                ]
            )
            low, middle, high = np.quantile(seconds[:, 1] / seconds[:, 0] - 1, [0.25, 0.5, 0.75])
            times = [f"{each * 1e6:,.0f}" for each in np.median(seconds, axis=0)]
            yield [f"{rows:,}", *times, f"{middle:+.1%} (< 10%)", f"{low:+.1%} to {high:+.1%}"]


def cpu_per_request(server, requests, folder):
    def spent():
        return sum(sum(process.cpu_times()[:2]) for process in processes(server))

    before = spent()
    load = wrk(server.url, requests, folder, connections=1, seconds=1)
    assert load.refused == load.unanswered == 0, load
    return (spent() - before) / load.requests


def probe_yields(data):
    """Count the distinct hits of four searches with the same budget, on models that take the attribute."""
    features, rows, labels, groups = DATA_SETS["Adult"].read(data)
    random = np.random.default_rng(0)
    for classifier, make in CLASSIFIERS.items():
        scorer = Scorer(BlackBox(features, make(0), rows.values, labels), Policy(), "high", 0.5)
        for attribute in groups:
            (contrast,) = contrasts(groups[attribute])
            tests = PROBE_CALLS // 2
            pool = rows.take(random.choice(np.flatnonzero(contrast.group_weights), tests, replace=False))
            hunts = [Hunt(scorer, plan_flip(features, contrast), pool, tests=tests) for _ in range(4)]
            hunts[0].test(random.permuted(pool.values, axis=0))
            hunts[1].test(pool.values)
            hunts[2].search_globally(reserve=0)
            hunts[3].search_globally(reserve=tests // 2)
            hunts[3].search_locally()
            yields = [1000 * len(hunt.hits) / (2 * len(hunt.trials)) for hunt in hunts]
            ratio = yields[-1] / max(yields[:2])
            yield [classifier, attribute, *(f"{each:.1f}" for each in yields), f"{ratio:.0f}× (> 1×)"]


def main():
    data = parser(__doc__, data=True).parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        show(
            ["Rows", "CPU µs, off", "CPU µs, audit", "Added (target)", "Quartiles"],
            request_costs(data, Path(folder)),
        )
    searches = ["Random inputs", "Random real rows", "Global search alone", "Probe"]
    show(["Hits per 1,000 calls", "Attribute", *searches, "Probe over random (target)"], probe_yields(data))


if __name__ == "__main__":
    main()
