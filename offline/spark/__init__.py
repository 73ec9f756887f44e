"""Auditing, scoring and fitting on Spark. Its modules import pyspark; this one does not."""

import sys


def is_spark_frame(data: object) -> bool:
    sql = sys.modules.get("pyspark.sql")
    return sql is not None and isinstance(data, sql.DataFrame)
