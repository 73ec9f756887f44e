"""Auditing, scoring and fitting on Spark. Only this module can be imported without pyspark."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def is_spark_frame(data: object) -> bool:
    sql = sys.modules.get("pyspark.sql")
    return sql is not None and isinstance(data, sql.DataFrame)


@contextmanager
def read_parquet(path: str, master: str) -> Iterator["DataFrame"]:
    """Open Parquet files on a master, or in the session that this process has already."""
    import_extra("pyspark", extra="spark")
    from pyspark.sql import SparkSession

    from evenscore.offline.spark.frames import plain_errors

    with warnings.catch_warnings():
        # Rows travel as Arrow batches, so the version of pandas does not matter.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        running = SparkSession.getActiveSession()
        session = running or start_session(master)
        try:
            with plain_errors():
                yield session.read.parquet(path)
        finally:
            if not running:
                session.stop()


def start_session(master: str, settings: dict[str, str] | None = None) -> "SparkSession":
    """Start Spark. A local master binds to loopback, shows no UI, and runs this Python."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(master).appName("evenscore").config("spark.log.level", "FATAL")
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config(map={"spark.driver.host": "127.0.0.1", "spark.ui.enabled": False})
    try:
        return builder.config(map=dict(settings or {})).getOrCreate()
    except (PySparkException, Py4JJavaError) as error:
        cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
        raise InputError(
            f"Spark did not start: {str(cause).rstrip('.')}. "
            "Check --spark, and that Java 17 or later is installed."
        ) from error
