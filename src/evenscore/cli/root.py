"""The command group, and how errors and warnings reach the terminal."""

import io
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from evenscore.cli.config import config_option
from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError, as_written

_COMMANDS = (
    "demo",
    "audit",
    "proxy",
    "fit",
    "select",
    "compare",
    "score",
    "export",
    "serve",
    "stream",
    "package",
    "monitor",
    "archive",
    "history",
    "provision",
)


class _Refusal(click.ClickException):
    exit_code = 2


class _Evenscore(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"evenscore.cli.{cmd_name}"), cmd_name)
        if not any(parameter.name == "config" for parameter in command.params):
            config_option(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Not every terminal can show “ or ×.
        with warnings.catch_warnings():
            warnings.simplefilter("default", EvenscoreWarning)
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {as_written(message)}", err=True
            )
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # Click ends quietly when the reader of a pipe has gone.
            except InputError as error:
                raise _Refusal("\n".join([as_written(error), *getattr(error, "__notes__", ())])) from error
            except (UpstreamError, OSError) as error:
                raise _Refusal(as_written(error)) from error


@click.group(cls=_Evenscore, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="evenscore")
def main() -> None:
    """Measure a model's bias, find a fairer version of it, serve that, and keep watch.

    Exit status: 0 done, 2 bad input or usage, 3 the requested fairness target was not met.
    """
