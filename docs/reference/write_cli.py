"""Write cli.md from the commands' own help. A test fails when the page is out of date."""

from collections import defaultdict
from pathlib import Path

import click

from evenscore.cli import main

INTRODUCTION = """\
# Command reference

The exit status is 0 when done, 2 for bad input or usage, and 3 when a requested fairness target was not met.

Every command takes `--config FILE`, a TOML file of its options. Keys at the top level go to any command
that has them, and keys under `[COMMAND]` to that one. The command line overrides the environment, which
overrides the file. The options of `serve`, `stream` and `monitor` are also variables: `--max-rows` is
`EVENSCORE_MAX_ROWS`.

```toml
group = ["sex", "race"]
reference = ["Male", "White"]
favorable = "high"

[fit]
bias-cut = 0.5
```
"""


def reference():
    commands, takers = ["| Command | Does |", "|---|---|"], defaultdict(list)
    for name in main.list_commands(None):
        command = main.get_command(None, name)
        context = click.Context(command, show_default=True)
        usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        commands.append(f"| `evenscore {usage}` | {command.get_short_help_str(200)} |")
        for option in command.params:
            if isinstance(option, click.Option) and option.name != "config" and not option.hidden:
                takers[option_row(option, context)].append(f"`{name}`")

    sections = defaultdict(list)
    for row, names in takers.items():
        sections[", ".join(names)].append(row)
    tables = (
        "\n".join([f"## {names}\n", "| Option | Meaning |", "|---|---|", *rows, ""])
        for names, rows in sections.items()
    )
    return "\n".join([INTRODUCTION, *commands, "", *tables])


def option_row(option, context):
    flag, meaning = option.get_help_record(context)
    meaning = meaning.replace(f"env var: {option.envvar}; ", "").replace(f"[env var: {option.envvar}]", "")
    cells = (f"`{flag}`", " ".join(meaning.split()))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    Path(__file__).with_name("cli.md").write_text(reference(), encoding="utf-8")
