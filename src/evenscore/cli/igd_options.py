"""The options of individual and group debiasing."""

import click

from evenscore.cli.options import stacked

igd_options = stacked(
    click.option(
        "--igd",
        type=click.Choice(["off", "audit", "enforce"], case_sensitive=False),
        default="audit",
        help="Individual bias: audit flags it and changes nothing. enforce changes flagged decisions, which "
        "needs the protected attribute in each request and is unlawful in some settings.",
    ),
    click.option(
        "--impact-target",
        type=float,
        default=0.8,
        help="The disparate impact ratio that IGD is to reach at the threshold.",
    ),
)

probe_options = stacked(
    click.option(
        "--probe",
        is_flag=True,
        help="Search --model for pairs of inputs that differ only by group and get different decisions.",
    ),
    click.option("--probe-budget", type=int, default=10_000, help="The most rows that --probe may score."),
)
