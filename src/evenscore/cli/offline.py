"""The commands that work on files. Their options are declared in ``offline.options``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import click

from evenscore.cli.flags import bundle_argument, command
from evenscore.core.errors import InputError
from evenscore.core.options import REQUIRED, Options, ReadOptions, option
from evenscore.offline.options import (
    AuditOptions,
    CompareOptions,
    FitCall,
    HistoryOptions,
    PackageOptions,
    ProxyOptions,
    ScoreOptions,
    SelectOptions,
)

_FILE = click.Path(dir_okay=False, path_type=Path)
_GROUPS = "--favorable --group --reference"
_TARGETS = "--max-gini-loss --min-impact-ratio --out"


class _Upstream(Options, heading="A model behind an endpoint"):
    """What Python gives as an ``Endpoint``."""

    upstream: str | None = option(None, "A model server's scoring route, in place of --model.", "URL")
    upstream_protocol: Literal["oip", "mlflow", "json"] | None = option(
        None, "What the server speaks. By default the URL's path tells."
    )
    upstream_field: str | None = option(None, "The key of the rows in a JSON request, if not rows.", "NAME")
    upstream_output: str | None = option(None, "The output that holds the scores.", "NAME")
    upstream_batch_rows: int | None = option(None, "The most rows in a call, if not 1000.", low=1)
    upstream_budget: int | None = option(None, "The most calls to make, if not 2000.", low=1)


class _NoMonotone(Options, heading="What the correction may do"):
    no_monotone: bool = option(False, "Let the correction break the model's directions.")


def _named_candidates(texts: Sequence[str]) -> dict[str, str]:
    pairs = [[part.strip() for part in text.partition("=")[::2]] for text in texts]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("Give each candidate a name of its own, as in current=model.txt.")
    return dict(pairs)


class _Candidates(Options):
    candidates: dict[str, str] = option(
        REQUIRED,
        "A bundle, a model file or a column of scores. Give two or more, with the model in use first. "
        "NAME=-COL is a column whose other end is the favourable one.",
        "NAME=SOURCE",
        flag="--candidate",
        parse=_named_candidates,
        repeat=True,
    )


_json = click.option(
    "--json", "as_json", is_flag=True, help="Print every figure as JSON, in place of the summary."
)
_report = click.option(
    "--report", type=_FILE, help="Write an HTML report to this file, and the same facts as JSON beside it."
)
_spark = click.option(
    "--spark",
    metavar="MASTER",
    help="Run on this Spark master, such as local[*] or yarn. DATA is then Parquet, at any Spark path.",
)
_out_bundle = click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="BUNDLE",
    required=True,
    help="The folder to write. A bundle that is there is replaced only by one that meets its target.",
)


def _take(kind: type[Options], options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in kind.declared() if name in options}


def _table_file(path: str, options: dict[str, Any]) -> Any:
    """Take the options for reading out of ``options``, and give them to the file."""
    from evenscore.core.data.tables import TableFile

    return TableFile(Path(path), **_take(ReadOptions, options))


@contextmanager
def _file_or_spark_frame(path: str, master: str | None, options: dict[str, Any]) -> Iterator[Any]:
    file = _table_file(path, options)
    if not master:
        yield file
        return
    from evenscore.offline.spark import read_parquet

    if file.missing or file.categorical:
        raise click.UsageError(
            "--missing and --categorical do not apply with --spark, which goes by the columns' types."
        )
    with read_parquet(path, master) as frame:
        yield frame


def _keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Turn the flags that Python spells another way into its keywords."""
    keywords = dict(options)
    upstream = {name.removeprefix("upstream_"): own for name, own in _take(_Upstream, keywords).items()}
    if url := upstream.pop("upstream", None):
        from evenscore.core.models.upstream.endpoint import Endpoint

        if "model" in keywords:
            raise click.UsageError("Give either --model or --upstream, not both.")
        keywords["model"] = Endpoint.configured({}, url=url, **upstream)
    if keywords.pop("no_monotone", False):
        if "monotone" in keywords:
            raise click.UsageError("--monotone and --no-monotone contradict each other. Give only one.")
        keywords["monotone"] = False
    # A group's name may have a comma in it, so references are split only if there are too few.
    needed = len({*options.get("group", ()), *options.get("bands", ())}) + ("group_probabilities" in options)
    if 0 < len(references := options.get("reference", ())) < needed:
        keywords["reference"] = tuple(name for text in references for name in text.split(","))
    return keywords


@command(
    AuditOptions,
    _Upstream,
    ReadOptions,
    usual=f"--score --model --bundle {_GROUPS} --label --positive --report",
)
@click.argument("data")
@_report
@_json
@click.option("--csv", type=_FILE, help="Write the table of --against-highest to this file.")
@_spark
def audit(
    data: str, report: Path | None, as_json: bool, csv: Path | None, spark: str | None, **options: Any
) -> None:
    """Measure a model's bias, how sure that is, and which features cause it.

    Give one of --score, --model, --bundle and --decision. The exit status is 0 whatever is found.
    """
    from rich.console import Console

    from evenscore.cli.output import deliver
    from evenscore.offline.api.audit import audit
    from evenscore.offline.report.base import check_report_path

    check_report_path(report, inputs=(Path(data), options.get("model")))
    if csv:
        _check_csv_path(csv, Path(data), against_highest=options.get("against_highest", False))
    with (
        _file_or_spark_frame(data, spark, options) as rows,
        Console(stderr=True).status("Auditing") as status,
    ):
        result = audit(rows, progress=lambda step, _: status.update(step), **_keywords(options))
    if csv:
        result.save_selection_rates(csv)
    deliver(result.report, report, result.to_json() if as_json else None)
    if csv:
        click.echo(f"Wrote {csv}.", err=True)


def _check_csv_path(csv: Path, data: Path, *, against_highest: bool) -> None:
    if not against_highest:
        raise InputError("--csv writes the table of --against-highest. Give both, or use --json.")
    if csv.suffix.lower() != ".csv":
        raise InputError(f"--csv is {csv}. Give a name that ends in .csv.")
    if csv.resolve() == data.resolve():
        raise InputError(f"--csv would replace {csv}, which the audit reads. Choose another name.")


@command(
    FitCall,
    _NoMonotone,
    _Upstream,
    ReadOptions,
    usual=f"--model --label --positive {_GROUPS} --threshold --approval-rate --like {_TARGETS}",
)
@click.argument("data")
@_out_bundle
def fit(data: str, out: Path, **options: Any) -> None:
    """Find a fairer version of a model, and write it as a bundle.

    Without --model, LightGBM is trained on DATA, without the protected columns. With no target, it takes
    the fairest model within 2.5% of the original's Gini that passes every check.
    """
    from evenscore.cli.output import run_and_save
    from evenscore.offline.api.fit import fit

    if not options.keys() & {"favorable", "like"}:
        raise click.UsageError("Missing option '--favorable'. Say whether a high or a low score is good.")
    file, keywords = _table_file(data, options), _keywords(options)
    run_and_save(lambda progress: fit(file, progress=progress, **keywords), out)


@command(SelectOptions, ReadOptions, usual=_TARGETS)
@bundle_argument
@click.argument("data")
@_out_bundle
def select(bundle: Path, data: str, out: Path, **options: Any) -> None:
    """Choose another target for a bundle's model, options and rows.

    DATA is the file that BUNDLE was fitted on. The result is the bundle that fit gives for the new target.
    """
    from evenscore.cli.output import run_and_save
    from evenscore.offline.api.select import select

    file = _table_file(data, options)
    run_and_save(lambda progress: select(bundle, file, progress=progress, **options), out)


@command(_Candidates, CompareOptions, ReadOptions, usual=f"--candidate {_GROUPS} --label --positive --report")
@click.argument("data")
@_report
@_json
def compare(
    data: str, candidates: dict[str, str], report: Path | None, as_json: bool, **options: Any
) -> None:
    """Compare bundles, models and score columns on the same rows.

    A candidate is dominated if another is at least as fair and as accurate. The exit status is 0 whatever
    is found.
    """
    from evenscore.cli.output import deliver
    from evenscore.offline.api.compare import compare
    from evenscore.offline.report.base import check_report_path

    check_report_path(report, inputs=(Path(data), *candidates.values()))
    file = _table_file(data, options)
    found = compare(file, candidates, **_keywords(options)).report
    deliver(found, report, found.to_json() if as_json else None)


@command(HistoryOptions, usual="--period --groups --labels --report --since --until")
@click.argument("log", type=click.Path(path_type=Path))
@_report
@_json
def history(log: Path, report: Path | None, as_json: bool, **options: Any) -> None:
    """Report on a decision log, period by period.

    Joins the groups and outcomes that came later, and holds each bundle to its own baseline. The exit status
    is 0 whatever is found.
    """
    from rich.console import Console

    from evenscore.cli.output import deliver
    from evenscore.offline.api.history import history
    from evenscore.offline.report.base import check_report_path

    check_report_path(report, inputs=(*options.get("groups", ()), *options.get("labels", ())))
    with Console(stderr=True).status("Reading the log") as status:
        found = history(
            log, progress=lambda step, done: status.update(f"{step}: {done:.0%}"), **_keywords(options)
        ).report
    deliver(found, report, found.to_json() if as_json else None)


@command(ScoreOptions, ReadOptions, usual="--out --keep --reasons --reason-codes --id")
@bundle_argument
@click.argument("data")
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    help="A .csv, .tsv, .parquet or .jsonl file. With --spark, a new folder of Parquet files.",
)
@_spark
def score(bundle: Path, data: str, out: str, spark: str | None, **options: Any) -> None:
    """Score a file with a bundle.

    Writes one row for each row of DATA, in order, with score, original_score and, if the bundle has a
    threshold, decision (1 is favourable). DATA may be a decision log.
    """
    from rich.console import Console

    from evenscore.offline.api.score import prepare_scoring, score_file

    ids = options.get("id", ())
    if spark and ids:
        raise click.UsageError("--id does not work with --spark. Leave one of them out.")
    with _file_or_spark_frame(data, spark, options) as rows:
        scoring = prepare_scoring(bundle, ScoreOptions.of(options))
        if spark:
            from evenscore.offline.spark.scoring import write_scores

            count = write_scores(scoring, rows, out)
        else:
            with Console(stderr=True).status("Scoring") as status:
                count = score_file(scoring, rows, Path(out), ids, status.update)
    click.echo(f"Wrote {count:,} score{'s' * (count != 1)} to {out}.", err=True)


@command(ProxyOptions, ReadOptions, usual="--surname --zip --out")
@click.argument("data")
@click.option("--out", type=_FILE, required=True, help="A .csv, .tsv, .parquet or .jsonl file.")
def proxy(data: str, out: Path, **options: Any) -> None:
    """Estimate race and ethnicity from surname and ZIP code (BISG).

    Writes DATA with a probability for each race, for the --group-probabilities of audit and fit.
    """
    from evenscore.core.data.tables.writing import write_frames
    from evenscore.offline.api.proxy import MATCH_COLUMN, with_races
    from evenscore.offline.inputs.bisg import MATCHES

    inputs = (data, options.get("surname_table"), options.get("zip_table"))
    if out.resolve() in [Path(path).resolve() for path in inputs if path]:
        raise click.BadParameter(f"{out} is being read. Choose another name.", param_hint="--out")
    file = _table_file(data, options)
    rows = with_races(file, ProxyOptions.of(options), as_text=out.suffix.lower() in (".csv", ".tsv"))
    write_frames(iter([rows]), out)
    click.echo(f"Wrote {len(rows):,} rows to {out}. Found in the tables:")
    for match in MATCHES:
        count = (rows[MATCH_COLUMN] == match).sum()
        click.echo(f"  {match:<16}{count:>11,}{count / len(rows):>8.1%}")


@command()
@bundle_argument
@click.option("--out", type=_FILE, required=True, help="The file to write.")
def export(bundle: Path, out: Path) -> None:
    """Write BUNDLE as a plain LightGBM model.

    The file gives the bundle's scores wherever LightGBM runs, with no evenscore installed. If the
    scores could not be the same, nothing is written, and the reason is given.
    """
    from evenscore.offline.export import export

    export(bundle, out)
    click.echo(f"Wrote {out}. Load it with lightgbm.Booster(model_file={str(out)!r}).", err=True)


@command(PackageOptions)
@bundle_argument
def package(bundle: Path, **options: Any) -> None:
    """Build a Bento that serves a bundle, and print its tag."""
    from evenscore.offline.api.package import package

    tag = package(bundle, **options)
    click.echo(tag)
    if out := options.get("out"):
        click.echo(f"Wrote {out}. Elsewhere, load it with `bentoml import`, by its absolute path.", err=True)
    click.echo(f"Next: `bentoml serve {tag}`, or `bentoml containerize {tag}`.", err=True)
