"""Look-ups and `history` on a year of decisions, sealed every 15 minutes and merged as a service does it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from harness import parser, show

import evenscore
from evenscore.core.data.tables import as_table
from evenscore.core.decision_log.files import merge_days, seal
from evenscore.core.decision_log.journal import Journal, pack
from evenscore.core.decision_log.layout import BUNDLES, SEAL_SECONDS, Layout, create_log
from evenscore.core.events import Scored, join_results

DAYS, NEW_YEAR = 365, 1_735_689_600
COMMANDS = {
    "Look-up, one day": "score bundle day --id loan-7 --out one.csv",
    "Look-up, the year": "score bundle log --id loan-7 --out one.csv",
    "history": "history log --groups groups.csv --labels labels.csv --report year.html",
}


def write_year(folder, rows):
    """Write each day's decisions, drawn from a pool of people. The late files list the days shuffled."""
    columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
    bundle = evenscore.fit(evenscore.lending(10_000), bias_cut=0.5, igd="off", **columns).bundle
    create_log(log := folder / "log", "--log")
    for place in (folder / "bundle", log / BUNDLES / bundle.manifest.id):
        bundle.save(place)
    layout = Layout(bundle=bundle.manifest.id, features=bundle.manifest.schema.features)
    pool, random = evenscore.lending(200_000, seed=1), np.random.default_rng(0)
    encoded = as_table(pool).encode(layout.features)
    scored = Scored(0, encoded, bundle.scorer.score(encoded))
    starts, journal = np.linspace(0, rows, DAYS + 1).astype(int), Journal(log)
    with (folder / "groups.csv").open("w") as groups, (folder / "labels.csv").open("w") as labels:
        for day in random.permutation(DAYS):
            chosen = random.integers(len(pool), size=starts[day + 1] - starts[day])
            people = pool[chosen].with_columns(id=pl.format("loan-{}", pl.int_range(*starts[day : day + 2])))
            for quarter, own in enumerate(np.array_split(np.arange(len(chosen)), 86_400 // SEAL_SECONDS)):
                part, moment = scored.take(chosen[own]), NEW_YEAR + 86_400 * day + SEAL_SECONDS * quarter
                requests = [Scored(moment, part.rows, part.scores, people["id"][own].to_list())]
                results = join_results(bundle.manifest, requests, "live")
                packed = {name: column.tobytes() for name, column in results.items()}
                journal.append([(layout, pack(layout, requests, packed, "live"))])
                seal(log)
            for file, column in ((groups, "sex"), (labels, "default")):
                file.write(people.select("id", column).write_csv(include_header=not file.tell()))
    began = time.process_time()
    merge_days(log, threading.Event(), {})
    print(f"Merging took {(time.process_time() - began) / DAYS:.2f} s of CPU time for each day.")
    shutil.copytree(log / "decision_date=2025-01-01", folder / "day" / "decision_date=2025-01-01")


def run(folder, command):
    """Give a command's CPU seconds and its peak memory in megabytes."""
    words = [sys.executable, "-m", "evenscore", *command.split()]
    _, status, usage = os.wait4(subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(folder, rows):
    # A child's peak memory starts from its parent's, so the parent stays small.
    writer = get_context("spawn").Process(target=write_year, args=(folder, rows))
    writer.start()
    writer.join()
    sizes = [path.stat().st_size for path in (folder / "log").rglob("*.parquet")]
    print(f"{rows:,} decisions are in {len(sizes)} files of {sum(sizes) / 1e6:,.0f} MB.")
    rounds = [[run(folder, command) for command in COMMANDS.values()] for _ in range(3)]
    assert [join["matched"] for join in json.loads((folder / "year.json").read_text())["joins"]] == [rows] * 2
    for name, (seconds, memory) in zip(COMMANDS, np.median(rounds, axis=0), strict=True):
        yield name, f"{seconds:.1f} s", f"{memory:.0f} MB"


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=2_000_000)
    with tempfile.TemporaryDirectory() as name:
        show(["Command", "CPU time", "Peak memory"], measure(Path(name), arguments.parse_args().rows))
