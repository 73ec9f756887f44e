"""The documented calls, keywords, flags, variables and JSON keys of the first release still exist."""

import inspect
import json
from operator import attrgetter

import pytest

import evenscore
from evenscore.cli import main
from released import stored
from support.processes import cli

RELEASED = stored.read_json("interface")


def test_no_public_name_is_gone():
    assert set(RELEASED["names"]) <= set(evenscore.__all__)


@pytest.mark.parametrize("call", RELEASED["keywords"])
def test_a_call_takes_its_keywords(call):
    assert set(RELEASED["keywords"][call]) <= set(inspect.signature(attrgetter(call)(evenscore)).parameters)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_takes_its_flags_and_variables(command):
    now = {flag: each.envvar for each in main.commands[command].params for flag in each.opts}
    released = RELEASED["flags"][command]
    assert set(released) <= set(now)
    assert [flag for flag, variable in released.items() if variable not in (None, now[flag])] == []


def test_the_json_of_an_audit_has_its_keys(bundles):
    flags = ["--bundle", bundles["lightgbm"], "--label", "default", "--positive", "1", "--json"]
    printed = json.loads(cli("audit", stored.FIXTURES / "holdout.csv", *flags).stdout)
    keys = {*printed, *(f"comparisons[].{key}" for key in printed["comparisons"][0])}
    assert set(RELEASED["audit_keys"]) <= keys
