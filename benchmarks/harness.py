"""What the benchmarks share: timing, result tables and the real data sets."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


@dataclass(frozen=True)
class Problem:
    file: str
    label: str
    positive: str
    favorable: str
    group: str
    reference: str
    drop: tuple[str, ...]


PROBLEMS = {
    "Adult, sex": Problem("adult.csv", "income", ">50K", "high", "sex", "Male", ("race", "fnlwgt")),
    "COMPAS, race": Problem(
        "compas.csv", "two_year_recid", "1", "low", "race", "Caucasian", ("sex", "decile_score", "score_text")
    ),
    "Taiwan, sex": Problem("taiwan.csv", "default", "1", "low", "sex", "female", ()),
    "German, sex": Problem(
        "german.csv", "credit_risk", "good", "high", "sex", "male", ("personal_status_sex", "age_group")
    ),
}


def parser(description, *, data=False):
    arguments = argparse.ArgumentParser(description=description)
    if data:
        arguments.add_argument("data", type=Path, help="folder with adult.csv and the other data sets")
    return arguments


def fastest(run, *, repeats=5, clock=time.process_time):
    """Return the least of several timings, after one run to warm up. The default clock is CPU time."""
    run()
    timings = []
    for _ in range(repeats):
        start = clock()
        run()
        timings.append(clock() - start)
    return min(timings)


def show(headers, rows):
    """Print a Markdown table, ready for the docs."""
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=240, markup=False).print(table)
