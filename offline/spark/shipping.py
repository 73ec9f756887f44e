"""Sending a bundle to the executors, which need no shared file system."""

import tempfile
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import msgspec
from pyspark import Broadcast
from pyspark.sql import SparkSession

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.canaries import check_stored_model, with_canaries
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.explain.explainer import BASELINE_FILE
from evenscore.core.models.registry import restore_model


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
