"""Audit and score partitioned Parquet on a local Spark cluster, at two sizes."""

import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import psutil
from harness import parser, show
from scipy.stats import wasserstein_distance

from evenscore.offline.api.audit import audit
from evenscore.offline.api.fit import fit
from evenscore.offline.inputs.synthetic import lending
from evenscore.offline.scoring import Scoring
from evenscore.offline.spark import start_session
from evenscore.offline.spark.scoring import write_scores

FILE_ROWS = 500_000
SEX = {"group": "sex", "reference": "male", "favorable": "low"}


def write_loans(folder, rows):
    folder.mkdir()
    for number, start in enumerate(range(0, rows, FILE_ROWS)):
        lending(min(FILE_ROWS, rows - start), seed=number).write_parquet(folder / f"part-{number:05}.parquet")
    return folder


@contextmanager
def watching(session):
    """Yield a dict that gets the seconds, and the driver's Python peak and live JVM heap in MB."""
    process, done, seen = psutil.Process(), threading.Event(), []

    def watch():
        while not done.wait(0.02):
            seen.append(process.memory_info().rss)

    figures, watcher, start = {}, threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        yield figures
    finally:
        done.set()
    figures["seconds"] = time.perf_counter() - start
    runtime = session.sparkContext._jvm.java.lang.Runtime.getRuntime()
    runtime.gc()
    figures.update(python=max(seen) / 1e6, heap=(runtime.totalMemory() - runtime.freeMemory()) / 1e6)


def run(session, bundle, folder):
    loans, out = session.read.parquet(str(folder)), f"{folder}-scores"
    with watching(session) as scoring:
        write_scores(Scoring(bundle, keep=["sex"]), loans, out)
    with watching(session) as column:
        found = audit(session.read.parquet(out), score="score", **SEX)
    with watching(session) as model:
        audit(loans, model=bundle.model, **SEX)
    return {"score": scoring, "audit --score": column, "audit --model": model}, found.comparisons[0].w1


def exact_w1(folder):
    scores = pl.read_parquet(f"{folder}-scores/*.parquet", columns=["sex", "score"])
    return wasserstein_distance(*(group["score"] for group in scores.partition_by("sex")))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs=2, default=[2_000_000, 20_000_000])
    arguments.add_argument("--master", default="local-cluster[2,1,1024]")
    options = arguments.parse_args()
    small, large = options.rows

    bundle = fit(lending(20_000), label="default", positive=1, bias_cut=0.5, **SEX).bundle
    session = start_session(options.master, {"spark.ui.showConsoleProgress": "false"})
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_loans(Path(scratch, str(rows)), rows) for rows in (small // 10, small, large)]
        _, (few, few_w1), (many, many_w1) = (
            run(session, bundle, folder) for folder in folders
        )  # One warms up.
        session.stop()
        errors = [abs(few_w1 - exact_w1(folders[1])), abs(many_w1 - exact_w1(folders[2]))]

    def both(job, figure):
        return f"{few[job][figure]:.0f} → {many[job][figure]:.0f}"

    print(f"{small:,} → {large:,} rows on {options.master}")
    show(
        [
            "Job",
            "Seconds",
            "Growth",
            "Rows a second, large",
            "Driver Python peak, MB",
            "Driver live heap, MB",
        ],
        [
            [
                job,
                both(job, "seconds"),
                f"{many[job]['seconds'] / few[job]['seconds']:.1f}×",
                f"{large / many[job]['seconds']:,.0f}",
                both(job, "python"),
                both(job, "heap"),
            ]
            for job in few
        ],
    )
    print(f"W1 differs from SciPy's by {errors[0]:.1e} and {errors[1]:.1e}.")


if __name__ == "__main__":
    main()
