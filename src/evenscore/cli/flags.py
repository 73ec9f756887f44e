"""Making a command from declared options, with its help under headings and ``--config``."""

import tomllib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from evenscore.core.errors import listing
from evenscore.core.options import REQUIRED, Option, Options

TARGET_NOT_MET = 3

_USUAL, _MORE = "Usual options", "More options"


class _Text(click.types.StringParamType):
    """A value that may hold spaces, at which Click would split an environment variable."""

    def __init__(self, splitter: str) -> None:
        self.splitter = splitter

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return rv.split(self.splitter)


class Flag(click.Option):
    """The flag of a declared option. Its default stays with the declaration, and is only shown here."""

    def __init__(self, declared: Option) -> None:
        self.declared = declared
        is_switch = declared.kind is bool
        super().__init__(
            [declared.flag, declared.name],
            type=None if is_switch else _type(declared),
            is_flag=is_switch or None,
            multiple=declared.repeat or declared.parse is not None,
            required=declared.default is REQUIRED,
            metavar=declared.metavar or {int: "N", float: "NUMBER"}.get(declared.kind),
            envvar=declared.variable or None,
            help=declared.help + " Repeatable." * declared.repeat,
            callback=self._parse if declared.parse else None,
        )

    def _parse(self, _context: click.Context, _flag: click.Parameter, texts: Sequence[str]) -> Any:
        assert self.declared.parse
        try:
            return self.declared.parse(texts) if texts else None
        except ValueError:
            raise click.BadParameter(f"{' '.join(texts)!r} is not of the form {self.metavar}.") from None

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        extra: click.types.OptionHelpExtra = {"envvars": (self.declared.variable,)} if self.envvar else {}
        default = self.declared.default
        if self.required:
            extra["required"] = "required"
        elif default not in (None, ()) and not isinstance(default, bool):
            extra["default"] = ",".join(default) if isinstance(default, tuple) else str(default)
        return extra


def _type(declared: Option) -> Any:
    if declared.choices:
        return click.Choice(declared.choices, case_sensitive=False)
    if declared.kind in (int, float) and (declared.low, declared.high) != (None, None):
        numbers: Any = click.IntRange if declared.kind is int else click.FloatRange
        return numbers(declared.low, declared.high)
    return declared.kind if declared.kind in (int, float) else _Text("," if declared.repeat else "\n")


class Command(click.Command):
    """A command with declared options. Its function is passed only those that the user gave."""

    def __init__(
        self, *arguments: Any, takes: Sequence[type[Options]], usual: Sequence[str], **settings: Any
    ):
        super().__init__(*arguments, **settings)
        declared = [each for kind in takes for each in kind.declared().values() if not each.python_only]
        self.params = [*map(Flag, declared), *self.params, _CONFIG]
        self.usual = usual

    def invoke(self, ctx: click.Context) -> Any:
        for flag in self.params:
            if (
                isinstance(flag, Flag)
                and ctx.get_parameter_source(flag.declared.name) is ParameterSource.DEFAULT
            ):
                del ctx.params[flag.declared.name]
        return super().invoke(ctx)

    def sections(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Give the options that help shows, by heading."""
        flags = {each.opts[0]: each for each in self.get_params(ctx) if isinstance(each, click.Option)}
        sections = defaultdict(list, {_USUAL: [flags.pop(name) for name in self.usual]})
        for flag in flags.values():
            if not flag.hidden:
                sections[flag.declared.heading if isinstance(flag, Flag) else _MORE].append(flag)
        sections[_MORE if self.usual else "Options"] = sections.pop(_MORE)
        return {heading: own for heading, own in sections.items() if own}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, flags in self.sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl([row for flag in flags if (row := flag.get_help_record(ctx))], col_max=26)


def command(*takes: type[Options], usual: str = "") -> Callable[[Callable[..., Any]], Command]:
    """Make a command. ``usual`` has the flags that its help shows first."""
    return click.command(cls=Command, takes=takes, usual=usual.split())


def bundle_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    return click.argument("bundle", type=click.Path(path_type=Path), envvar="EVENSCORE_BUNDLE")(command)


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}.") from error

    root = context.find_root().command
    assert isinstance(root, click.Group)
    sections = {key: own for key, own in document.items() if key in root.commands and isinstance(own, dict)}
    shared = {key: value for key, value in document.items() if key not in sections}
    own = sections.get(str(context.command.name), {})

    flags = _flags_by_key(context.command)
    known = {key for each in root.commands.values() for key in _flags_by_key(each)}
    unknown = [key for key in shared if _key(key) not in known] + [
        key for key in own if _key(key) not in flags
    ]
    if unknown:
        raise click.BadParameter(
            f"{path} sets {listing(unknown)}, which is no option. Options: {listing(flags, most=80)}."
        )
    context.default_map = {
        str(flag.name): _as_typed(flag, value)
        for key, value in (shared | own).items()
        if (flag := flags.get(_key(key))) and value not in ([], {})
    }


def _key(written: str) -> str:
    return written.strip().lower().replace("_", "-")


def _flags_by_key(command: click.Command) -> dict[str, click.Option]:
    flags = [each for each in command.params if isinstance(each, click.Option) and each.expose_value]
    return {flag.opts[0].removeprefix("--"): flag for flag in flags}


def _as_typed(flag: click.Option, value: Any) -> str | list[str]:
    """Spell a TOML value as it would be typed, so that both are checked in the same way."""
    texts = (flag.declared if isinstance(flag, Flag) else Option(None, "", repeat=flag.multiple)).texts(value)
    return texts if flag.multiple else texts[0]


_CONFIG = click.Option(
    ["--config"],
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_load_config,
    is_eager=True,
    expose_value=False,
    help="TOML file of options, at the top level or under [COMMAND]. The command line overrides it.",
)
