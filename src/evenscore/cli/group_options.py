"""The options that say who is compared with whom, within which segments, and how bias is explained."""

import click

from evenscore.cli.options import names_option, stacked


def _references(context: click.Context, _: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Split at commas only if there are too few values, since a group's name may have a comma in it."""
    columns = {*context.params["group"], *(context.params.get("bands") or ())}
    needed = len(columns) + bool(context.params["group_probabilities"])
    return values if len(values) >= needed else tuple(name for value in values for name in value.split(","))


def _bands(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[float]] | None:
    try:
        pairs = (text.rsplit("=", 1) for text in texts)
        # A table in --config spells its edges as a list.
        return {name.strip(): list(map(float, edges.strip("[]").split(","))) for name, edges in pairs} or None
    except ValueError as error:
        raise click.BadParameter(
            "give a column and the edges between its bands, such as age=40,62."
        ) from error


def _weights(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not of the form north=2,south=1.") from error


def number_pair(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        first, second = map(float, text.split(","))
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not two numbers with a comma between them.") from error
    return first, second


# The attributes are eager so that --reference can count them.
group_options = stacked(
    names_option("--group", is_eager=True, help="The protected column, or several."),
    click.option(
        "--reference",
        metavar="VALUE",
        multiple=True,
        callback=_references,
        help="The group that the others are compared with: one for each protected column, in order.",
    ),
    names_option(
        "--group-probabilities",
        is_eager=True,
        help="Columns with the probability of each group, such as BISG gives. --reference is one of them.",
    ),
    click.option("--intersections", is_flag=True, help="Also compare each combination of the groups."),
    click.option("--weight", metavar="COL", help="A column of sample weights."),
    click.option("--min-group-size", default=30, help="A group with fewer rows is insufficient data."),
)

bands_option = click.option(
    "--bands",
    metavar="COL=N,N",
    multiple=True,
    is_eager=True,
    callback=_bands,
    help="Make groups from a number, such as age=40,62. The reference is the lowest band, unless "
    "--reference gives a number in another.",
)

segment_options = stacked(
    click.option(
        "--criterion",
        type=click.Choice(["parity", "equal-opportunity", "equalized-odds"], case_sensitive=False),
        default="parity",
        help="Compare groups among everyone, among those with a favourable outcome, or within each outcome.",
    ),
    click.option("--segment", metavar="COL", help="Compare groups within each value of this column."),
    click.option(
        "--segment-weights",
        metavar="VALUE=WEIGHT,…",
        callback=_weights,
        help="The segments to use, and how much each counts.  [default: all, equally]",
    ),
)

explanation_options = stacked(
    click.option(
        "--explainer",
        type=click.Choice(["pdp", "individual", "shapley", "bias-game"], case_sensitive=False),
        default="pdp",
        help="How to trace bias to features: partial dependence, individual bias explanations, marginal "
        "Shapley values, or Shapley values of the bias itself.",
    ),
    click.option(
        "--explain-budget",
        type=click.IntRange(min=1),
        metavar="ROWS",
        help="The most rows that the explainer may ask the model to score.",
    ),
)

driver_thresholds_option = click.option(
    "--driver-thresholds",
    metavar="POSITIVE,NEGATIVE",
    callback=number_pair,
    help="A driver is a feature with a bias explanation above one of these.  [default: 1% of the largest]",
)
