import re
import runpy

import pytest

import evenscore
from evenscore.cli import main
from support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@named([page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    assert len(namespace) > 2


@named(PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@named(PAGES)
def test_links_lead_to_headings(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    assert [f"{target}#{anchor}" for target, anchor in links if anchor not in anchors(target)] == []


@named(PAGES)
def test_commands_use_only_options_that_exist(page):
    lines = re.findall(
        r"^\s*(?:\$ |uv run )?evenscore ([a-z]+) (.*)", page.read_text().replace("\\\n", " "), re.MULTILINE
    )
    for name, rest in lines:
        if command := main.get_command(None, name):
            flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
            assert set(re.findall(r"(?<!\S)--[a-z-]+", rest)) <= flags, f"evenscore {name} {rest}"


def test_the_command_reference_is_up_to_date():
    folder = ROOT / "docs" / "reference"
    expected = runpy.run_path(str(folder / "write_cli.py"))["reference"]()
    assert (folder / "cli.md").read_text(encoding="utf-8") == expected, (
        "run: python docs/reference/write_cli.py"
    )


def test_the_python_reference_has_every_call_and_frame():
    page = (ROOT / "docs" / "reference" / "python.md").read_text(encoding="utf-8")
    frames = {
        name for own in evenscore.__all__ for name in dir(getattr(evenscore, own)) if name.endswith("_frame")
    }
    assert [name for name in evenscore.__all__ if not re.search(rf"`{name}[`(]", page)] == []
    assert set(re.findall(r"`(\w+_frame)\(", page)) - {"to_frame"} == frames
