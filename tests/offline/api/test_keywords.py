import inspect

import pytest

import evenscore


def test_help_shows_and_explains_every_shared_keyword():
    parameters = inspect.signature(evenscore.audit).parameters
    assert parameters["min_group_size"].default == 30
    assert all(f"\n{name} : " in evenscore.audit.__doc__ for name in parameters)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="'grup'"):
        evenscore.audit({"s": [1.0]}, score="s", favorable="high", grup="sex")
