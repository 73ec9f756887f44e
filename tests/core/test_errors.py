import pickle

import pytest

import evenscore
from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError, as_written


@pytest.mark.parametrize("kind", [InputError, UpstreamError, EvenscoreWarning])
@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        (
            "The model's rows need --min-group-size, a row's too.",
            "The model's rows need `min_group_size`, a row's too.",
        ),
        ("--from and --to must differ.", "`source` and `target` must differ."),
        ("Raise --upstream-batch-rows.", "Raise `Endpoint.batch_rows`."),
        (
            "--label is '--seed'. Run `evenscore fit --help`.",
            "`label` is '--seed'. Run `evenscore fit --help`.",
        ),
    ],
)
def test_a_message_names_the_parameter_in_python_and_the_flag_at_the_command_line(kind, written, in_python):
    problem = pickle.loads(pickle.dumps(kind(written)))
    assert (as_written(problem), str(problem)) == (written, in_python)


def test_a_warning_points_at_the_callers_own_line():
    rows = evenscore.lending(2000).rename({"years_employed": "age"})
    with pytest.warns(evenscore.EvenscoreWarning, match="'age'") as caught:
        evenscore.fit(rows, label="default", positive=1, favorable="low", group="sex", reference="male")
    assert {each.filename for each in caught} == {__file__}
