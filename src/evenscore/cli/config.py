"""``--config FILE``: any command's options, from TOML."""

import tomllib
from pathlib import Path
from typing import Any

import click

from evenscore.core.errors import listing


def _load(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}.") from error

    root = context.find_root()
    assert isinstance(root.command, click.Group)
    commands = root.command.list_commands(root)
    sections = {key: value for key, value in document.items() if key in commands and isinstance(value, dict)}
    shared = {key: value for key, value in document.items() if key not in sections}
    own = sections.get(str(context.command.name), {})

    options = _options(context.command)
    known = {flag for name in commands for flag in _options(root.command.get_command(root, name))}
    unknown = [key for key in shared if _flag(key) not in known] + [
        key for key in own if _flag(key) not in options
    ]
    if unknown:
        raise click.BadParameter(
            f"{path} sets {listing(unknown)}, which is no option. Options: {listing(options, most=60)}."
        )
    context.default_map = {
        str(option.name): _as_typed(option, value)
        for key, value in (shared | own).items()
        if (option := options.get(_flag(key)))
    }


def _flag(key: str) -> str:
    return key.strip().lower().replace("_", "-")


def _options(command: click.Command | None) -> dict[str, click.Option]:
    return {
        flag.removeprefix("--"): option
        for option in (command.params if command else ())
        if isinstance(option, click.Option) and option.expose_value
        for flag in option.opts
        if flag.startswith("--")
    }


def _as_typed(option: click.Option, value: Any) -> str | list[str]:
    """Spell a TOML value as it would be typed, so that both are checked in the same way."""
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    texts = [str(item) for item in (value if isinstance(value, list) else [value])]
    return texts if option.multiple else ",".join(texts)


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_load,
    is_eager=True,
    expose_value=False,
    help="TOML file of options, at the top level or under [COMMAND]. The command line overrides it.",
)
