import inspect
import json
import shlex

import numpy as np
import pytest

import evenscore
from evenscore.cli import main
from evenscore.offline.options import FitOptions
from support.processes import cli

KEYWORDS = {
    "favorable": "low",
    "group": ["sex", "home town"],
    "bands": {"age": [40.0, 62.0]},
    "reference": ["male", "Paris, Texas", "45"],
    "segment_weights": {"north": 2.0, "south": 1.0},
    "monotone": {"income": "down"},
    "bounds": [0.5, 4.0],
    "shrink_only": True,
    "bias_cut": 0.5,
    "seed": 0,
}


def test_help_shows_and_explains_every_keyword():
    parameters = inspect.signature(evenscore.audit).parameters
    assert parameters["min_group_size"].default == 30
    assert all(f"\n{name} : " in evenscore.audit.__doc__ for name in parameters)
    assert "With `score`: columns" in evenscore.audit.__doc__


def test_a_misspelt_or_missing_keyword_is_named():
    with pytest.raises(TypeError, match=r"'grup'\. Did you mean 'group'"):
        evenscore.audit({"s": [1.0]}, score="s", favorable="high", grup="sex")
    with pytest.raises(TypeError, match="Missing the keyword argument 'favorable'"):
        evenscore.fit({"s": [1.0]}, group="sex")


@pytest.mark.parametrize(
    ("keyword", "message"),
    [
        ({"drivers": 0}, "`drivers` is 0. It must be 1 or more"),
        ({"drivers": "many"}, "`drivers` is 'many'. Give a number"),
        ({"igd": "on"}, "`igd` is 'on'. Choose from 'off'"),
    ],
)
def test_python_is_held_to_the_limits_of_the_flag(keyword, message):
    with pytest.raises(evenscore.InputError, match=message):
        FitOptions.of({"favorable": "low"} | keyword)


def test_only_what_was_given_is_stored_and_objects_are_left_out():
    options = FitOptions.of(KEYWORDS | {"model": object(), "drivers": np.int64(3)})
    assert json.loads(json.dumps(options.stored())) == KEYWORDS | {"drivers": 3}


def test_the_printed_command_gives_the_same_options():
    command = shlex.join(["rows.csv", "--out", "bundle", *FitOptions.of(KEYWORDS).arguments()])
    parsed = main.commands["fit"].make_context("fit", shlex.split(command)).params
    assert FitOptions.of({name: parsed[name] for name in KEYWORDS}).stored() == KEYWORDS


def test_what_python_spells_another_way_is_printed_as_flags():
    keywords = {"group": ["a", "b"], "reference": {"b": "y", "a": "x"}, "monotone": False, "favorable": "low"}
    assert shlex.join(FitOptions.of(keywords).arguments()) == (
        "--favorable low --group a,b --reference x --reference y --no-monotone"
    )


def test_a_band_left_out_of_the_references_is_printed_as_the_lowest():
    keywords = {"group": ["age", "sex"], "bands": {"age": [40, 62]}, "reference": {"sex": "male"}}
    printed = shlex.join(FitOptions.of(keywords | {"favorable": "low"}).arguments())
    assert "--reference 39 --reference male" in printed


def test_variables_set_a_servers_options(monkeypatch):
    variables = {
        "EVENTS": "file:a b",
        "REFERENCE": "not known,male",
        "WINDOW": "1m 2h,3d",
        "MONITOR_PORT": "7",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"EVENSCORE_{name}", value)
    parsed = main.commands["monitor"].make_context("monitor", []).params
    assert (parsed["events"], parsed["reference"]) == ("file:a b", ("not known", "male"))
    assert (parsed["window"], parsed["port"]) == (("1m", "2h", "3d"), 7)


@pytest.mark.parametrize("name", main.commands)
def test_help_has_short_lists_of_nothing_but_options(name):
    _, *sections = cli(name, "--help").output.split(":\n  -")
    rows = [
        [line for line in section.splitlines()[1:] if line[:2] == "  " != line[1:3]] for section in sections
    ]
    assert rows
    assert all(len(own) < 14 and all(line.startswith("  -") for line in own) for own in rows)
