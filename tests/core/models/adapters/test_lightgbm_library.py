import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest

from evenscore.core.models.adapters import lightgbm_library
from evenscore.core.models.adapters.lightgbm_library import load_booster

RANDOM = np.random.default_rng(0)
VALUES = np.asfortranarray(np.column_stack([RANDOM.normal(size=300), RANDOM.integers(3, size=300)]))
VALUES[:20, 0] = np.nan
LABELS = RANDOM.normal(size=300) + VALUES[:, 1] > 1


def model_text(rows=VALUES, **settings):
    settings = {"objective": "binary", "num_threads": 1, "verbose": -1} | settings
    return lightgbm.train(settings, lightgbm.Dataset(rows, LABELS), 8).model_to_string()


@pytest.mark.parametrize("raw_score", [True, False])
@pytest.mark.parametrize("settings", [{}, {"objective": "multiclass", "num_class": 2}, {"linear_tree": True}])
def test_it_predicts_what_the_python_package_does_also_after_pickling(settings, raw_score):
    text = model_text(**settings)
    options = {"pred_early_stop": True, "pred_early_stop_freq": 2, "pred_early_stop_margin": 0.3}
    expected = lightgbm.Booster(model_str=text).predict(VALUES, raw_score=raw_score, **options)
    booster = pickle.loads(pickle.dumps(load_booster(text)))
    assert not isinstance(booster, lightgbm.Booster)
    assert np.array_equal(booster.predict(VALUES, raw_score=raw_score, num_threads=1, **options), expected)


@pytest.mark.parametrize("categories", [None, ["Köln", "b", "c"]])
def test_it_writes_the_bytes_that_the_python_package_does(categories):
    rows = pd.DataFrame(VALUES, columns=["größe", "city"])
    if categories:
        rows["city"] = pd.Categorical.from_codes(rows["city"].astype(int), categories)
    text = model_text(rows) if categories else model_text().partition("\npandas_categorical")[0]
    assert load_booster(text).model_to_string() == lightgbm.Booster(model_str=text).model_to_string()


def test_a_model_file_is_audited_without_the_python_package(tmp_path):
    (tmp_path / "model.txt").write_text(model_text(pd.DataFrame(VALUES, columns=["x", "y"])))
    (tmp_path / "rows.csv").write_text("x,y,g\n" + "1,0,a\n0,2,b\n" * 40)
    script = (
        "import sys, evenscore\n"
        "found = evenscore.audit('rows.csv', model='model.txt', group='g', reference='a', favorable='low')\n"
        "found.report.to_html()\n"
        "print(*{'lightgbm', 'sklearn', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert run.stdout.split() == []


@pytest.mark.parametrize("wheel", [True, False], ids=["a wheel", "another build"])
def test_a_broken_model_is_refused_with_lightgbm_s_reason(wheel, monkeypatch):
    if not wheel:
        monkeypatch.setattr(lightgbm_library, "_library", lambda: None)
    with pytest.raises(ValueError, match="number of classes"):
        load_booster("tree\nversion=v4\n")
