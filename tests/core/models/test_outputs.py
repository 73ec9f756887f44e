from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.models.links import to_score
from evenscore.core.models.registry import adapt_model
from support.upstreams import json_server

TABLE = as_table(pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"]))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("finish", "is_doubtful"),
    [
        (lambda logits: logits, True),
        (lambda logits: log_softmax(logits, axis=1), True),
        (lambda logits: softmax(logits, axis=1), False),
        (lambda logits: np.floor(100 * softmax(logits, axis=1)) / 100, False),
        (lambda logits: 1e6 * logits[:, 1], False),
        (lambda logits: logits[:, 1:], False),
    ],
)
def test_two_columns_are_refused_unless_they_are_probabilities(finish, is_doubtful, remote):
    def model(frame):
        return finish(frame.to_numpy(float) @ [[1, 2], [3, -1]])

    def answer(request, _):
        frame = pd.DataFrame(request["rows"]).astype(float).fillna(0)
        return 200, model(frame).tolist()

    with ExitStack() as stack:
        source = stack.enter_context(json_server(answer)) if remote else model
        if is_doubtful:
            stack.enter_context(pytest.raises(InputError, match="softmax"))
        adapted = adapt_model(source, TABLE)
        scores = to_score(adapted.margins(TABLE.encode(adapted.features).values), adapted.link)
        assert scores == pytest.approx(model(TABLE.source).reshape(len(TABLE), -1)[:, -1], abs=1e-9)
