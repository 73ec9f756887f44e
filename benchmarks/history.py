"""The time and memory that `history` takes on a year's log, with a group and an outcome for every row."""

import json
import os
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from harness import parser, show

import evenscore
from evenscore.core.data.tables import as_table
from evenscore.core.decision_log.layout import BUNDLES, JOURNALS, Layout
from evenscore.core.decision_log.records import pack
from evenscore.core.decision_log.sealing import DayFiles
from evenscore.core.events.score_events import Scored

DAYS, NEW_YEAR = 365, 1_735_732_800
COMMAND = "history log --groups groups.csv --labels labels.csv --report year.html"


def write_year(folder, rows):
    """Write each day's decisions, drawn from a pool of people. The late files list the days shuffled."""
    columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
    bundle = evenscore.fit(evenscore.lending(10_000), bias_cut=0.5, igd="off", **columns).bundle
    bundle.save(folder / "log" / BUNDLES / bundle.manifest.id)
    layout = Layout(bundle=bundle.manifest.id, features=bundle.manifest.schema.features)
    pool, random = evenscore.lending(200_000, seed=1), np.random.default_rng(0)
    encoded = as_table(pool).encode(layout.features)
    scored = Scored(0, encoded, bundle.scorer.score(encoded))
    starts = np.linspace(0, rows, DAYS + 1).astype(int)
    with (folder / "groups.csv").open("w") as groups, (folder / "labels.csv").open("w") as labels:
        for day in random.permutation(DAYS):
            chosen = random.integers(len(pool), size=starts[day + 1] - starts[day])
            people = pool[chosen].with_columns(id=pl.format("loan-{}", pl.int_range(*starts[day : day + 2])))
            part = scored.take(chosen)
            decided = Scored(NEW_YEAR + 86_400 * day, part.rows, part.scores, people["id"].to_list())
            (workspace := folder / "log" / JOURNALS / str(day)).mkdir(parents=True)
            files = DayFiles(folder / "log", workspace)
            files.add(layout, pack(layout, [decided], "live"))
            files.publish()
            for file, column in ((groups, "sex"), (labels, "default")):
                file.write(people.select("id", column).write_csv(include_header=not file.tell()))


def measure(rows):
    with tempfile.TemporaryDirectory() as name:
        # A child's peak memory starts from its parent's, so the parent stays small.
        writer = get_context("spawn").Process(target=write_year, args=(Path(name), rows))
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "evenscore", *COMMAND.split()]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=name, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        assert [join["matched"] for join in json.loads(Path(name, "year.json").read_text())["joins"]] == [
            rows
        ] * 2
        size = sum(path.stat().st_size for path in Path(name, "log").rglob("*.parquet"))
    seconds = usage.ru_utime + usage.ru_stime
    return f"{rows:,}", f"{size / 1e6:,.0f} MB", f"{seconds:.1f} s", f"{usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    show(["Decisions", "Log", "CPU time", "Peak memory"], map(measure, arguments.parse_args().rows))
