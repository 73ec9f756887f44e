"""``evenscore serve``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.deployment_options import deployment_options
from evenscore.cli.help import Command
from evenscore.cli.options import allow_pickle_option, bundle_argument, canary_option, server_option

_PORT = click.IntRange(1, 65_535)
_POSITIVE = click.IntRange(min=1)


@click.command(
    cls=Command, usual=("--host", "--port", "--monitor", "--events", "--log", "--upstream", "--workers")
)
@bundle_argument
@click.argument("more_bundles", nargs=-1, metavar="[BUNDLE]...")
@server_option("--host", default="127.0.0.1", help="Address to listen on. Use 0.0.0.0 in a container.")
@server_option("--port", type=_PORT, metavar="N", default=3000, help="Port to listen on.")
@server_option("--events", metavar="URL", help="Where score events go: kafka://host:port/topic or file:PATH.")
@server_option(
    "--monitor", is_flag=True, help="Run the monitor too. Without --events it reads a temporary file."
)
@server_option("--monitor-port", type=_PORT, metavar="N", default=9464, help="Port of that monitor.")
@server_option("--upstream", metavar="URL", help="Call this model server in place of the bundle's model.")
@canary_option
@deployment_options
@server_option("--shadow", is_flag=True, help="Answer with the original scores, and record both.")
@server_option(
    "--reason-codes",
    metavar="FILE",
    help="Give reasons as your own codes: a table of feature, code, wording.",
)
@server_option("--workers", type=_POSITIVE, metavar="N", default=1, help="Processes that score.")
@server_option("--max-rows", type=_POSITIVE, metavar="N", default=10_000, help="Most rows in a request.")
@server_option("--max-body-mb", type=_POSITIVE, metavar="N", default=16, help="Largest request.")
@server_option(
    "--max-concurrency",
    type=_POSITIVE,
    metavar="N",
    default=256,
    help="Most requests that a worker holds at once. The next gets 503.",
)
@allow_pickle_option
@server_option("--quiet", is_flag=True, help="Print only warnings and errors.")
def serve(bundle: Path, more_bundles: tuple[str, ...], **options: Any) -> None:
    """Serve a bundle's scores over HTTP.

    The routes are /v1/score, /v1/explain, the Open Inference Protocol and MLflow's /invocations.
    Several bundles, each given as PATH or NAME=PATH, answer under /models/NAME.
    SIGHUP switches to the bundle that is then at each path. Set EVENSCORE_TOKEN to require a bearer token.
    """
    from evenscore.service.server import serve

    serve(bundle, *more_bundles, **options)
