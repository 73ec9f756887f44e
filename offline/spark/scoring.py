"""Scoring on the executors. The bundle is sent to them, so they need no shared file system."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from pyspark import Broadcast
from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ByteType, DoubleType, StringType, StructField, StructType

from evenscore.core.bundle.bundle import Bundle, check_stored_model, with_canaries
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.errors import InputError
from evenscore.core.explain.explainer import BASELINE_FILE
from evenscore.core.models.registry import restore_model
from evenscore.offline.scoring import Cautions, Scoring
from evenscore.offline.spark.frames import header, parts, select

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
    arrow_schema = frame.sparkSession.createDataFrame([], schema).limit(0).toArrow().schema
    shipment = Shipment.of(scoring.bundle, frame.sparkSession)
    reasons, codes = scoring.reasons, scoring.codes

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        here = Scoring(unpack(shipment), kept, reasons, codes)
        for part in parts(batches):
            scored, found = here.score(part)
            if cautions is not None:
                cautions.add(found)
            yield from scored.to_arrow().cast(arrow_schema).to_batches()

    return select(frame, scoring.inputs(names)).mapInArrow(score, schema)


def write_scores(scoring: Scoring, files: DataFrame, out: str) -> int:
    """Score Parquet files into a new folder, in the order of their names and rows, and count the scores."""
    session = files.sparkSession
    if files.isEmpty():
        raise InputError("DATA is empty: it has no rows. Export it again.")

    cautions = session.sparkContext.accumulator(Cautions(), AddingAccumulatorParam[Any](Cautions()))
    ordered = files.orderBy("_metadata.file_path", "_metadata.row_index")  # Spark reads large files first.
    try:
        score_frame(scoring, ordered, cautions=cautions).write.parquet(out)
    except BaseException as error:
        if isinstance(error, AnalysisException) and error.getCondition() == "PATH_ALREADY_EXISTS":
            raise InputError(
                f"{out} exists, and is left as it is. With --spark, --out names a new folder."
            ) from None
        with suppress(OSError):
            Path(out.removeprefix("file:")).rmdir()  # Spark takes back its files, but leaves the folder.
        raise
    cautions.value.warn()
    return session.read.parquet(out).count()


@dataclass(frozen=True)
class Shipment:
    """What scoring needs of a bundle, broadcast. Shipments with one ``key`` are the same."""

    key: str
    contents: Broadcast[tuple[bytes, dict[str, bytes]]] = field(compare=False)

    @classmethod
    def of(cls, bundle: Bundle, session: SparkSession) -> "Shipment":
        manifest = bundle.manifest if bundle.model.remote else with_canaries(bundle.model, bundle.manifest)
        with tempfile.TemporaryDirectory() as folder:
            manifest = msgspec.structs.replace(manifest, model=bundle.model.save(Path(folder)))
            files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        if baseline := bundle.evidence.get(BASELINE_FILE):
            files[BASELINE_FILE] = baseline
        return cls(uuid.uuid4().hex, session.sparkContext.broadcast((msgspec.json.encode(manifest), files)))


@lru_cache(maxsize=2)
def unpack(shipment: Shipment) -> Bundle:
    """Load the bundle, once in each Python worker. The driver has already trusted any pickle in it."""
    encoded, files = shipment.contents.value
    manifest = msgspec.json.decode(encoded, type=Manifest)
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        model = restore_model(manifest.model, manifest.schema.features, Path(folder), allow_pickle=True)
    if not model.remote:  # An executor's libraries may not be the driver's.
        check_stored_model(model, manifest)
    return Bundle(manifest, model, {name: files[name] for name in files.keys() & {BASELINE_FILE}})
