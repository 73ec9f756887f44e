"""Scoring a Spark DataFrame on the executors."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import ByteType, DoubleType, StringType, StructField, StructType

from evenscore.core.errors import InputError
from evenscore.offline.scoring import Cautions, Scoring
from evenscore.offline.spark.frames import header, parts, select
from evenscore.offline.spark.shipping import Shipment, unpack

_SPARK_TYPES = {"Float64": DoubleType(), "Int8": ByteType(), "String": StringType()}


def score_frame(
    scoring: Scoring, frame: DataFrame, *, cautions: "Accumulator[Any] | None" = None
) -> DataFrame:
    """Plan the scoring, which keeps the frame's partitions and their order."""
    names = header(frame)
    scoring.check(names)
    kept = scoring.kept(names)
    results = [StructField(name, _SPARK_TYPES[str(kind)]) for name, kind in scoring.columns.items()]
    schema = StructType([frame.schema[name] for name in kept] + results)
    shipment = Shipment.of(scoring.bundle, frame.sparkSession)
    reasons, codes = scoring.reasons, scoring.codes

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        here, arrow_schema = Scoring(unpack(shipment), kept, reasons, codes), to_arrow_schema(schema)
        for part in parts(batches):
            scored, found = here.score(part)
            if cautions is not None:
                cautions.add(found)
            yield from scored.to_arrow().cast(arrow_schema).to_batches()

    return select(frame, scoring.inputs(names)).mapInArrow(score, schema)


def write_scores(scoring: Scoring, files: DataFrame, out: str) -> int:
    """Score Parquet files into a new folder, in the order of their names and rows, and count the scores."""
    session = files.sparkSession
    context: Any = session.sparkContext
    folder = context._jvm.org.apache.hadoop.fs.Path(out)
    file_system = folder.getFileSystem(context._jsc.hadoopConfiguration())
    if file_system.exists(folder):
        raise InputError(f"{out} exists, and is left as it is. With --spark, --out names a new folder.")
    if files.isEmpty():
        raise InputError("DATA is empty: it has no rows. Export it again.")

    cautions = context.accumulator(Cautions(), AddingAccumulatorParam[Any](Cautions()))
    ordered = files.orderBy("_metadata.file_path", "_metadata.row_index")  # Spark reads large files first.
    try:
        score_frame(scoring, ordered, cautions=cautions).write.parquet(out)
    except BaseException:
        if file_system.exists(folder) and not file_system.listStatus(folder):
            file_system.delete(folder, False)  # Spark takes back its files, but leaves the folder.
        raise
    cautions.value.warn()
    return session.read.parquet(out).count()
