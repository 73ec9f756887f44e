"""``evenscore stream``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.deployment_options import deployment_options
from evenscore.cli.help import Command
from evenscore.cli.options import allow_pickle_option, bundle_argument, canary_option, server_option


@click.command(cls=Command, usual=("--from", "--to", "--events", "--port", "--log", "--schema-registry"))
@bundle_argument
@server_option("--from", "source", required=True, metavar="URL", help="Requests: kafka://host:port/topic.")
@server_option("--to", "target", required=True, metavar="URL", help="Results: kafka://host:port/topic.")
@server_option(
    "--dead-letter", metavar="URL", help="Refused messages.  [default: the --from topic + .dead-letter]"
)
@server_option(
    "--events", metavar="URL", help="Score events for the monitor: kafka://host:port/topic or file:PATH."
)
@server_option(
    "--port", type=click.IntRange(1, 65_535), metavar="N", help="Serve /livez, /readyz and /metrics here."
)
@server_option("--host", metavar="ADDRESS", default="127.0.0.1", help="The address that --port listens on.")
@server_option("--schema-registry", metavar="URL", help="Read Avro requests, and write results in Avro.")
@server_option("--consumer-group", help="What replicas share.  [default: evenscore-stream- + the --to topic]")
@server_option(
    "--batch-size",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=10_000,
    help="Most messages in a micro-batch.",
)
@server_option("--upstream", metavar="URL", help="A model server to call in place of the bundle's model.")
@canary_option
@deployment_options
@allow_pickle_option
def stream(bundle: Path, json_logs: bool, **options: Any) -> None:
    """Score a Kafka topic of requests into a topic of results."""
    from evenscore.cli.lifetime import run_until_signalled
    from evenscore.service.streaming.loop import Stream

    scoring = Stream(bundle, **options)
    run_until_signalled(scoring.run, scoring.stop, reload=scoring.reload, json_logs=json_logs)
