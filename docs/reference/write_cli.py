"""Write cli.md from the commands' own help. A test fails when the page is out of date."""

import re
from collections import defaultdict
from pathlib import Path

import click

from evenscore.cli import main

INTRODUCTION = """\
# Command reference

This page has a line on each option: first those of one command, and then the shared ones by topic.
`evenscore COMMAND --help` says more. The exit status is 0 when done, 2 for bad input or usage, and 3 when
a fairness target was not met.

Every command takes `--config FILE`, a TOML file of its options. Keys at the top level go to any command
that has them, and keys under `[COMMAND]` to that one.

```toml
group = ["sex", "race"]
reference = ["Male", "White"]
favorable = "high"

[fit]
bias-cut = 0.5
```

`--allow-pickle` and the options of `serve`, `stream`, `monitor` and `archive` are also variables, which
`--help` names: `--max-rows` is `EVENSCORE_MAX_ROWS`. The command line overrides the environment, which
overrides the file.

Command | Does
---|---
"""


def reference():
    page, takers = INTRODUCTION, defaultdict(list)
    for name, command in main.commands.items():
        context = click.Context(command, show_default=True)
        usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        page += f"`{usage}` | {command.get_short_help_str(200)}\n"
        for flag in command.params:
            if isinstance(flag, click.Option) and flag.name != "config" and not flag.hidden:
                heading = flag.declared.heading if hasattr(flag, "declared") else "More options"
                takers[heading, row(flag, context)].append(f"`{name}`")

    own, topics = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for (heading, line), names in takers.items():
        is_own = heading == "More options" and len(names) == 1
        (own if is_own else topics[heading])[", ".join(names)].append(line)
    topics["Other shared options"] = topics.pop("More options")
    for name, rows in own.items():
        page += f"\n## {name}\n\nOption | Meaning\n---|---\n{''.join(rows)}"
    for heading, tables in topics.items():
        page += f"\n## {heading}\n"
        for names, rows in tables.items():
            page += f"\n{names} | Meaning\n---|---\n{''.join(rows)}"
    return page


def row(flag, context):
    extra = flag.get_help_extra(context)
    note = (
        " Required."
        if "required" in extra
        else f" Default: {extra['default']}."
        if "default" in extra
        else ""
    )
    cells = (
        f"`{flag.get_help_record(context)[0]}`",
        re.split(r"(?<=\.) +(?=[A-Z0-9[-])", flag.help)[0] + note,
    )
    return " | ".join(cell.replace("|", "\\|") for cell in cells) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("cli.md").write_text(reference(), encoding="utf-8")
