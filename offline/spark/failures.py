"""Users' errors, brought back from Spark's stack traces."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException

from evenscore.core.errors import InputError, UpstreamError

_OURS = re.compile(
    r"^evenscore\.core\.[\w.]+\.(InputError|Upstream\w+|RowsRefusedError|UnreachableError): (.*)",
    re.MULTILINE,
)
_UNREADABLE = re.compile(r"\[(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER)[\w.]*\] (.*)")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise what an executor refused as the error that it was, and unreadable data as an ``InputError``."""
    try:
        yield
    except AnalysisException as error:
        raise InputError(str(error).partition(" SQLSTATE")[0]) from error
    except (PySparkException, Py4JJavaError) as error:
        if ours := _OURS.search(str(error)):
            raise (InputError if ours[1] == "InputError" else UpstreamError)(ours[2]) from error
        if unreadable := _UNREADABLE.search(str(error)):
            cause = unreadable[1].partition(" SQLSTATE")[0]
            raise InputError(f"Spark needs Parquet files that are whole. {cause}") from error
        raise
