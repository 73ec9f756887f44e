"""The command group, and how errors and warnings reach the terminal."""

import io
import sys
import warnings
from typing import Any

import click

from evenscore.cli import offline, servers
from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError, as_written


class _Refusal(click.ClickException):
    exit_code = 2


class _Evenscore(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of use, and not of the alphabet.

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


_COMMANDS = (
    servers.demo,
    offline.audit,
    offline.proxy,
    offline.fit,
    offline.select,
    offline.compare,
    offline.score,
    offline.export,
    servers.serve,
    servers.stream,
    offline.package,
    servers.monitor,
    servers.archive,
    offline.history,
    servers.erase,
    servers.provision,
)


@click.group(
    cls=_Evenscore,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="evenscore")
def main() -> None:
    """Measure a model's bias, find a fairer version of it, serve that, and keep watch.

    Exit status: 0 done, 2 bad input or usage, 3 the requested fairness target was not met.
    """
