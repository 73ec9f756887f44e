"""The docstrings of the public names."""

import doctest
import inspect

import pytest
from docstring_parser import DocstringStyle, parse

import evenscore

RESULTS = evenscore.Audit, evenscore.Alternatives, evenscore.Fit, evenscore.History

pytestmark = pytest.mark.parametrize("name", evenscore.__all__)


def test_every_parameter_is_explained(name):
    public = getattr(evenscore, name)
    doc = parse(inspect.getdoc(public), DocstringStyle.NUMPYDOC)
    explained = {part.strip(" *\\") for each in doc.params for part in each.arg_name.split(",")}
    made_by_evenscore = inspect.isclass(public) and issubclass(public, (Exception, *RESULTS))
    assert doc.short_description
    assert made_by_evenscore or set(inspect.signature(public).parameters) <= explained


@pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "bentoml"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(getattr(evenscore, name), name, globs={"evenscore": evenscore}):
        runner.run(test)
    assert runner.tries, "there is no example"
    assert not runner.failures
