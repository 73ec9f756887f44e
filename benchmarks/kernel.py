"""The tree kernel against each library's own prediction, and against lleaves."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import startup
import xgboost
from harness import PROBLEMS, fastest, parser, show
from sklearn import ensemble, tree
from threadpoolctl import threadpool_limits

import evenscore
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.models.links import to_score
from evenscore.core.models.registry import adapt_model

ROWS = 10_000
SHAPES = ((5, 200), (15, 200), (30, 300), (100, 500))

# lleaves needs an older llvmlite than numba does, so it runs in an interpreter of its own.
TIME_LLEAVES = """
import sys, time, timeit, lleaves, numpy
model, rows = lleaves.Model(sys.argv[1]), numpy.load(sys.argv[2])
model.compile()
print(min(timeit.repeat(lambda: model.predict(rows, n_jobs=1), timer=time.process_time, number=1, repeat=5)))
"""


def problem(features, seed):
    """Draw rows whose label depends on every feature, so that the trees use them all."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(ROWS, features))
    signal = 2 * values @ np.linspace(0.5, 1.5, features) / features**0.5 + values[:, 0] * values[:, 1]
    return values, signal + random.logistic(size=ROWS) > 0


def compare(model, values, predict):
    """Return the library's time, the kernel's time, and the largest difference in score."""
    assert model.kernel is not None

    def scores():
        return to_score(model.margins(values), model.link)

    return fastest(predict, repeats=2), fastest(scores, repeats=10), abs(scores() - predict()).max()


def cells(library, kernel, difference):
    return (
        f"{library * 1e3:.1f} ms",
        f"{kernel * 1e3:.2f} ms",
        f"{difference:.0e}",
        f"{library / kernel:.1f}×",
    )


def lleaves_seconds(python, booster, values):
    with tempfile.TemporaryDirectory() as folder:
        model_file, rows_file = Path(folder, "model.txt"), Path(folder, "rows.npy")
        booster.save_model(model_file)
        np.save(rows_file, values)
        return float(subprocess.check_output([python, "-c", TIME_LLEAVES, model_file, rows_file]))


def lightgbm_models(data):
    adult = PROBLEMS["Adult, sex"]
    table = as_table(data / adult.file)
    features = table.infer_features(without=[adult.label, adult.group, *adult.drop])
    values = table.encode(features).values
    model = LightGBMModel.train(features, values, table.labels(adult.label, adult.positive), link="logit")
    yield f"Adult: {len(features)} features, 150 trees", model, values[:ROWS]
    for width, trees in SHAPES:
        training, labels = problem(width, seed=0)
        options = {"objective": "binary", "learning_rate": 0.05, "verbose": -1}
        booster = lightgbm.train(options, lightgbm.Dataset(training, labels), trees)
        model = adapt_model(booster, as_table(training))
        yield f"{width} features, {trees} trees", model, problem(width, seed=1)[0]


def lightgbm_row(name, model, values, lleaves):
    timings = compare(model, values, lambda: model.booster.predict(values, num_threads=1))
    peer = f"{timings[0] / lleaves_seconds(lleaves, model.booster, values):.1f}×" if lleaves else "not run"
    return name, *cells(*timings), peer


def uses_row(name, model, values):
    one, many = values[:1], np.tile(values, (10, 1))
    margins, drivers = model.varying(values, [0, 1, 2, 3]), values[:, :4].copy()
    alone = [
        fastest(lambda predict=predict: [predict() for _ in range(200)]) / 200 * 1e6
        for predict in (lambda: model.booster.predict(one, num_threads=1), lambda: model.margins(one))
    ]
    ten_batches = fastest(lambda: [model.margins(values) for _ in range(10)])
    growth = 10 * fastest(lambda: model.margins(many)) / ten_batches
    waits = []
    for threads in ("2", "1"):
        os.environ["OMP_NUM_THREADS"] = threads
        waits.append(fastest(lambda: model.margins(many), clock=time.perf_counter))
    varied = fastest(lambda: margins(drivers), repeats=10)
    return (
        name,
        f"{alone[0]:.0f} µs",
        f"{alone[1]:.1f} µs",
        f"{varied * 1e3:.2f} ms",
        f"{growth:.1f}×",
        f"{waits[1] / waits[0]:.2f}×",
    )


def frame_rows(data):
    """Time all of ``evenscore.score``: the conversion, the trees, the correction and IGD's detector."""
    with tempfile.TemporaryDirectory() as name:
        startup.prepare(data, folder := Path(name))
        booster, holdout = (
            lightgbm.Booster(model_file=folder / "model.txt"),
            pd.read_csv(folder / "holdout.csv"),
        )
    columns = {
        "label": "income",
        "positive": ">50K",
        "favorable": "high",
        "group": "sex",
        "reference": "Male",
    }
    bundle = evenscore.fit(holdout, model=booster, bias_cut=0.5, **columns).bundle
    frame = holdout[booster.feature_name()].sample(200_000, replace=True, random_state=0)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    library = fastest(lambda: booster.predict(frame, num_threads=1), repeats=2)
    ours = fastest(lambda: evenscore.score(bundle, frame), repeats=10)
    return [
        ("Adult, 200,000 rows", f"{library * 1e3:.0f} ms", f"{ours * 1e3:.0f} ms", f"{library / ours:.1f}×")
    ]


def other_libraries():
    (training, labels), (values, _) = problem(15, seed=0), problem(15, seed=1)
    for estimator in (
        xgboost.XGBClassifier(n_jobs=1),
        ensemble.HistGradientBoostingClassifier(),
        ensemble.GradientBoostingClassifier(),
        ensemble.RandomForestClassifier(max_depth=8),
        ensemble.RandomForestClassifier(),
        ensemble.ExtraTreesClassifier(),
        tree.DecisionTreeClassifier(min_samples_leaf=5),
    ):
        estimator.set_params(random_state=0).fit(training, labels)
        model = adapt_model(estimator, as_table(values))
        leaves = max(len(nodes) for nodes in model.kernel.ensemble.trees) // 2 + 1
        timings = compare(model, values, lambda estimator=estimator: estimator.predict_proba(values)[:, 1])
        yield (
            type(estimator).__name__,
            f"{leaves:,}",
            *cells(*timings),
        )


def main():
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--lleaves", metavar="PYTHON", help="an interpreter that has lleaves installed")
    options = arguments.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"

    with threadpool_limits(1):
        show(
            ["pandas frame", "Booster.predict", "evenscore.score", "Speed-up"],
            frame_rows(options.data),
        )
        models = list(lightgbm_models(options.data))
        show(
            ["LightGBM model", "Booster.predict", "Kernel", "Difference", "Speed-up", "lleaves"],
            [lightgbm_row(*model, options.lleaves) for model in models],
        )
        show(
            [
                "LightGBM model",
                "One row: Booster",
                "One row: kernel",
                "Varying 4 columns",
                "Time for 10× the rows",
                "Two threads",
            ],
            [uses_row(*model) for model in models],
        )
        show(
            ["Model", "Most leaves", "Own predict", "Kernel", "Difference", "Speed-up"],
            other_libraries(),
        )


if __name__ == "__main__":
    main()
