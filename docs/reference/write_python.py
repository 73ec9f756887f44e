"""Write python.md from the public docstrings. A test fails when the page is out of date."""

import inspect
import re
import textwrap
from pathlib import Path

from docstring_parser import DocstringStyle, parse

import evenscore

INTRODUCTION = """\
# Python reference

Each [command](cli.md) is one call, whose keywords are its options with underscores. The names on this
page are the whole public API, and the package is typed. The examples assume
`import evenscore`, and the tests run them.
"""


def reference():
    names = sorted(evenscore.__all__, key=lambda name: (name[0].isupper(), name))
    index = ["| Name | What it is |", "|---|---|"]
    sections = []
    for name in names:
        public = getattr(evenscore, name)
        anchor = f"class-{name.lower()}" if inspect.isclass(public) else name
        index.append(f"| [`{name}`](#{anchor}) | {cell(documentation(public).short_description)} |")
        sections.append(section(f"## class `{name}`" if inspect.isclass(public) else f"## `{name}`", public))
        sections += [section(f"### `{name}.{own}`", member) for own, member in members(public).items()]
    return "\n".join([INTRODUCTION, *index, "", *sections])


def documentation(public):
    return parse(inspect.getdoc(public) or "", DocstringStyle.NUMPYDOC)


def members(public):
    """Find the methods and properties that evenscore itself gives a class, and documents."""
    bases = [base for base in getattr(public, "__mro__", ()) if base.__module__.startswith("evenscore")]
    found = {name: getattr(public, name) for base in reversed(bases) for name in vars(base) if name[0] != "_"}
    return {
        name: member
        for name, member in found.items()
        if (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__
    }


def section(heading, public):
    doc = documentation(public)
    parts = [heading, prose(doc.short_description), prose(doc.long_description)]
    for kind, title in {"param": "Parameter", "attribute": "Attribute"}.items():
        rows = [parameter_row(each) for each in doc.params if each.args[0].endswith(kind)]
        parts.append(rows and "\n".join([f"| {title} | Type | Meaning |", "|---|---|---|", *rows]))
    parts += [f"Returns {cell(each.type_name)}. {prose(each.description)}" for each in doc.many_returns]
    parts += [f"Raises `{each.type_name}`. {prose(each.description)}" for each in doc.raises]
    parts += [prose(each.description) for each in doc.meta if each.args[0] in ("notes", "see_also")]
    if example := re.search(r"^Examples\n-+\n(.*)", inspect.getdoc(public), re.MULTILINE | re.DOTALL):
        parts.append(f"```pycon\n{textwrap.dedent(example[1]).strip()}\n```")
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def parameter_row(parameter):
    default = f", default {parameter.default}" if parameter.default not in (None, "None") else ""
    kind = (parameter.type_name or "") + ("" if "default" in (parameter.type_name or "") else default)
    return f"| `{parameter.arg_name}` | {cell(kind)} | {cell(parameter.description)} |"


def prose(text):
    return (text or "").replace("``", "`")


def cell(text):
    return " ".join(prose(text).split()).replace("|", "\\|")


if __name__ == "__main__":
    Path(__file__).with_name("python.md").write_text(reference(), encoding="utf-8")
