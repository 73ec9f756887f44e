import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from xgboost import XGBClassifier

from evenscore.core.data.tables import as_table
from evenscore.core.models.registry import adapt_model, restore_model

QUIET = {"iterations": 5, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
MODELS = {
    "lightgbm": LGBMClassifier(n_estimators=5, monotone_constraints=[-1, 0, 1], verbose=-1),
    "xgboost": XGBClassifier(n_estimators=5, monotone_constraints={"income": -1, "dti": 1}),
    "catboost by name": CatBoostClassifier(monotone_constraints={"income": -1, "dti": 1}, **QUIET),
    "catboost in order": CatBoostClassifier(monotone_constraints="(-1,0,1)", **QUIET),
    "histogram": HistGradientBoostingClassifier(max_iter=5, monotonic_cst={"income": -1, "dti": 1}),
    "forest": RandomForestClassifier(5, max_depth=3, monotonic_cst=[-1, 0, 1], random_state=0),
}


@pytest.mark.parametrize("name", MODELS)
def test_declared_directions_follow_the_scored_class_and_survive_a_bundle(name, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(300, 3)), columns=["income", "age", "dti"])
    estimator = MODELS[name].fit(rows, (rows.dti - rows.income + random.normal(size=300) > 0).astype(int))
    for positive, expected in ((1, (-1, 0, 1)), (0, (1, 0, -1))):
        model = adapt_model(estimator, as_table(rows), positive=positive)
        restored = restore_model(model.save(tmp_path), model.features, tmp_path, allow_pickle=True)
        assert model.monotone_directions() == restored.monotone_directions() == expected
