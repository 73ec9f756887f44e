"""The options that ``serve`` and ``stream`` share, because both run a deployment."""

import click

from evenscore.cli.options import server_option, stacked

deployment_options = stacked(
    server_option("--log", metavar="FOLDER", help="Keep every decision there, as Parquet by day."),
    server_option(
        "--watch", is_flag=True, help="Switch to the new bundle when its path changes, as on SIGHUP."
    ),
    server_option(
        "--challenger", metavar="BUNDLE", help="Score the same rows with this bundle too, only to compare."
    ),
    server_option("--log-groups", is_flag=True, help="Keep the protected attribute in the decision log."),
    server_option("--spool", metavar="FOLDER", help="Keep score events on disk while the broker is away."),
    server_option(
        "--spool-mb", type=click.IntRange(min=1), metavar="N", default=1024, help="Most that the spool holds."
    ),
    server_option("--json-logs", is_flag=True, help="Write the process's own log as JSON lines."),
    server_option("--trace", is_flag=True, help="Send OpenTelemetry spans to OTEL_EXPORTER_OTLP_ENDPOINT."),
)
