"""The search against Algorithm 1 written plainly, and how a whole fit scales. One thread, CPU time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import polars as pl
from harness import fastest, parser, show
from paper_problems import paper_data
from scipy.special import expit
from scipy.stats import wasserstein_distance
from threadpoolctl import threadpool_limits

import evenscore
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.offline.options import FitOptions
from evenscore.offline.progress import silent
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.cut_offs import Aim
from evenscore.offline.search.paper.transforms import PUBLISHED, TransformSpace, transform_objective
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.task import SearchTask

ROWS = 10_000
DRIVERS = [0, 1, 2, 4]
PARTS = ("candidate", "search", "scaling")


def widened_m1(rows, features, seed):
    """Draw M1, with further features that have no bias and together as much effect as one of its own."""
    frame, random = paper_data("M1", rows, seed), np.random.default_rng(seed + 1000)
    extra = random.normal(size=(features - 5, rows))
    margins = 2 * (frame[:, :5].sum_horizontal().to_numpy() - 24.5 + extra.sum(axis=0) / features**0.5)
    return frame.drop("truth").with_columns(
        y=(random.random(rows) < expit(margins)).astype(int),
        **{f"x{number}": column for number, column in enumerate(extra, start=6)},
    )


def samples(features, *sizes):
    """Train a model on the first sample, and return them all."""
    model = None
    for seed, size in enumerate(sizes):
        table = as_table(widened_m1(size, features, seed))
        columns, labels = table.infer_features(without=["y", "group"]), table.numbers("y")
        rows = table.encode(columns)
        model = model or LightGBMModel.train(columns, rows.values, labels, link="logit")
        yield Sample(model, rows, read_groups(table, GroupSpec.of(group="group", reference=0)), "low", labels)


def paper_task(sample, drivers, **options):
    """Set Algorithm 1 its task as the paper does: with given drivers, calibrator C4 and no guard."""
    options = FitOptions(favorable="low", search="paper", calibration="linear", **options)
    return SearchTask(
        sample, options, Aim((), (), True), tuple(drivers), (), Constraints(), None, False, silent
    )


class Plain:
    """Algorithm 1's evaluation with NumPy, ``Booster.predict`` and SciPy: asymmetric transforms and C4."""

    def __init__(self, sample, focal_points=None):
        self.booster, self.values, self.labels = sample.model.booster, sample.rows.values, sample.labels
        self.protected = sample.groups.membership[:, 1] > 0
        self.original = self.booster.predict(self.values, raw_score=True, num_threads=1)
        self.focal_points = np.median(self.values[:, DRIVERS], 0) if focal_points is None else focal_points

    def __call__(self, compressions, line=None):
        values = self.values.copy()
        offsets = values[:, DRIVERS] - self.focal_points
        values[:, DRIVERS] = offsets / np.where(offsets < 0, *compressions.reshape(2, -1)) + self.focal_points
        margins = self.booster.predict(values, raw_score=True, num_threads=1)
        line = np.polyfit(margins, self.original, 1) if line is None else line
        return *self.judge(expit(np.polyval(line, margins))), line

    def judge(self, scores):
        loss = -np.log(np.where(self.labels == 1, scores, 1 - scores)).mean()
        return loss, wasserstein_distance(scores[self.protected], scores[~self.protected])


def plain_search(sample, selection):
    """Return the efficient candidates at the paper's settings: 400 at random, and 50 for each of 21 ω."""
    evaluator = Plain(sample)
    space = {str(index): optuna.distributions.FloatDistribution(0.5, 2) for index in range(2 * len(DRIVERS))}
    prior = [
        (point, *evaluator(point)) for point in np.random.default_rng(0).uniform(0.5, 2, (400, len(space)))
    ]
    tried = list(prior)
    for seed, omega in enumerate(np.linspace(0, 2, 21)):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        for point, loss, bias, _ in prior:
            params = dict(zip(space, point, strict=True))
            study.add_trial(
                optuna.create_trial(params=params, distributions=space, value=loss + omega * bias)
            )
        for _ in range(50):
            trial = study.ask(space)
            point = np.array([trial.params[name] for name in space])
            loss, bias, line = evaluator(point)
            study.tell(trial, loss + omega * bias)
            tried.append((point, loss, bias, line))
    fresh = Plain(selection, evaluator.focal_points)
    losses, biases = np.transpose([fresh(point, line)[:2] for point, _, _, line in tried])
    envelope = {np.argmin(losses + omega * biases) for omega in [0, *np.geomspace(0.01, 1000, 500)]}
    return evaluator.focal_points, [(tried[index][0], tried[index][3]) for index in envelope]


def candidate():
    rows = []
    for features in (5, 100):
        (sample,) = samples(features, ROWS)
        task = paper_task(sample, DRIVERS)
        ours = transform_objective(task, TransformSpace(task, DRIVERS, PUBLISHED), PUBLISHED)
        plain, point = Plain(sample), np.random.default_rng(0).random(2 * len(DRIVERS))
        compressions = (0.5 * 4**point).reshape(-1, 2).T.ravel()
        # The medians and the calibrating lines differ a little.
        np.testing.assert_allclose(ours(point), plain(compressions)[:2], atol=0.01)
        slow, fast = (
            fastest(lambda evaluator=evaluator, at=at: evaluator(at), repeats=20)
            for evaluator, at in [(plain, compressions), (ours, point)]
        )
        rows.append([features, f"{slow * 1e3:.1f} ms", f"{fast * 1e3:.2f} ms", f"{slow / fast:.1f}×"])
    show(["One candidate: features", "Plain", "evenscore", "Ratio"], rows)


def whole_search():
    sample, selection, test = samples(5, ROWS, ROWS, 20 * ROWS)
    start = time.process_time()
    asked = {"label": "y", "positive": 1, "favorable": "low", "group": "group", "reference": 0, "igd": "off"}
    frontier = evenscore.fit(widened_m1(ROWS, 5, 1), model=sample.model, omega=1, **asked).facts.frontier
    fast = time.process_time() - start
    focal_points, envelope = plain_search(sample, selection)
    slow = time.process_time() - start - fast
    show(
        ["Search", "Plain Algorithm 1", "A whole default fit", "Ratio"],
        [["M1, 10,000 rows", f"{slow:.0f} s", f"{fast:.1f} s", f"{slow / fast:.0f}×"]],
    )

    plain = Plain(test, focal_points)
    policies = [frontier.policy(each) for each in (frontier.original, *frontier.efficient())]
    original, *ours = (plain.judge(each.finish(test.margins, test.rows.values, "logit")) for each in policies)
    rows = []
    for loss, bias in sorted((plain(*each)[:2] for each in envelope), key=lambda pair: -pair[1]):
        least = min(
            (own_loss for own_loss, own_bias in (original, *ours) if own_bias <= bias), default=np.inf
        )
        rows.append(
            [f"{1 - bias / original[1]:.0%}", *(f"{each - original[0]:+.4f}" for each in (loss, least))]
        )
    show(
        ["W1 removed on 200,000 new rows", "Loss increase: Algorithm 1", "evenscore, removing as much"], rows
    )


def run_fit(data, out):
    """Return the CPU seconds and peak bytes of ``evenscore fit`` in a process of its own."""
    options = ["--label=y", "--positive=1", "--favorable=low", "--group=group", "--reference=0"]
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
    command = [sys.executable, "-m", "evenscore", "fit", data, *options, "--out", out]
    with subprocess.Popen(command, env=os.environ | threads, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def scaling():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for parts in (1, 10):
            data = Path(folder, f"{parts}.parquet")
            # A child's peak memory starts from its parent's, so the rows are never all here at once.
            for seed in range(parts):
                widened_m1(100_000, 50, seed).write_parquet(Path(folder, f"part-{seed}.parquet"))
            pl.scan_parquet(Path(folder, "part-*.parquet")).sink_parquet(data)
            results.append(run_fit(data, Path(folder, "bundle")))
    (small, small_peak), (large, large_peak) = results
    show(
        ["Fit, 50 features", "100,000 rows", "1,000,000 rows", "Ratio"],
        [
            ["CPU time", f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}×"],
            [
                "Peak memory",
                f"{small_peak / 1e9:.2f} GB",
                f"{large_peak / 1e9:.2f} GB",
                f"{large_peak / small_peak:.1f}×",
            ],
        ],
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--part", action="append", choices=PARTS)
    parts = arguments.parse_args().part or PARTS
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with threadpool_limits(1):
        for name, run in zip(PARTS, (candidate, whole_search, scaling), strict=True):
            if name in parts:
                run()


if __name__ == "__main__":
    main()
