"""Scoring rows with a bundle: in memory, or from one file into another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.names import several
from evenscore.core.data.tables import Table, TableFile, as_table
from evenscore.core.data.tables.writing import write_frames
from evenscore.core.decision_log.layout import is_log
from evenscore.core.errors import InputError
from evenscore.core.explain.reasons import ReasonCodes
from evenscore.core.options import takes
from evenscore.offline.options import ScoreOptions
from evenscore.offline.scoring import Cautions, Scoring
from evenscore.offline.spark import is_spark_frame


@takes(ScoreOptions)
def score(bundle: Bundle | str | Path, data: Any, **keywords: Any) -> Any:
    """Score rows with a bundle, and give the main reasons if they are wanted.

    The result has a row for each row of `data`, in order, with the columns that the Python reference lists.
    It is a Polars frame or, for a Spark frame, one that the executors compute.

    Parameters
    ----------
    bundle : Bundle, str or Path
        A bundle, or the folder that it was saved in.
    data : data frame, str or Path
        The rows: a pandas, Polars or Spark frame, a file, or a Parquet folder such as a decision log.

    Examples
    --------
    >>> loans = evenscore.lending(3000)
    >>> outcome = {"label": "default", "positive": 1, "favorable": "low"}
    >>> fitted = evenscore.fit(loans, group="sex", reference="male", **outcome)
    >>> evenscore.score(fitted.bundle, loans.head(2), reasons=1).columns[-1]
    'reason_1'
    """
    options = ScoreOptions.of(keywords)
    scoring, ids = prepare_scoring(bundle, options), several(options.id)
    file = TableFile(Path(data)) if isinstance(data, str | Path) else data
    if log := _from_log(scoring, file, ids):
        return pl.concat(score_chunks(scoring, log))
    if is_spark_frame(data):
        from evenscore.offline.spark.scoring import score_frame

        return score_frame(scoring, data)
    (scored,) = score_chunks(scoring, [as_table(data)])
    return scored


def _from_log(scoring: Scoring, data: Any, ids: Sequence[str]) -> Iterator[Table] | None:
    """Read the data if it is a decision log, which alone can be searched for ids."""
    if isinstance(data, TableFile) and is_log(data.path):
        from evenscore.core.decision_log.reading import read_rows

        return read_rows(data.path, scoring.bundle.manifest, ids)
    if ids:
        raise InputError("--id looks up decisions in a decision log, and the data is not one. Leave it out.")
    return None


def prepare_scoring(bundle: Bundle | str | Path, options: ScoreOptions) -> Scoring:
    codes = None if options.reason_codes is None else ReasonCodes.read(options.reason_codes)
    if not isinstance(bundle, Bundle):
        bundle = Bundle.load(bundle, allow_pickle=options.allow_pickle, upstream=options.upstream)
    elif options.upstream:
        raise InputError("--upstream needs the bundle's folder, and not a loaded bundle.")
    return Scoring(bundle, several(options.keep), options.reasons, codes)


def score_file(
    scoring: Scoring, data: TableFile, out: Path, ids: Sequence[str], show: Callable[[str], None]
) -> int:
    """Write a file in the format that its suffix names, whole or not at all, and return its count of rows."""
    if out.resolve().is_relative_to(data.path.resolve()):
        raise InputError(f"Writing {out} would change the data being scored. Choose another --out.")
    count = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal count
        for frame in score_chunks(scoring, _from_log(scoring, data, ids) or data.chunks()):
            yield frame
            count += len(frame)
            show(f"Scored {count:,} rows")

    write_frames(counted(), out)
    return count


def score_chunks(scoring: Scoring, chunks: Iterable[Table]) -> Iterator[pl.DataFrame]:
    """Score one table after another, and warn of what was found in them all at the end."""
    cautions = Cautions()
    for position, chunk in enumerate(chunks):
        if not position:
            scoring.check(chunk)
        frame, found = scoring.score(chunk)
        cautions += found
        yield frame
    cautions.warn()
