"""What a wire format must do to be served."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from msgspec import Struct

from evenscore.core.data.schema import Feature
from evenscore.core.policy.scorer import Scores

from ..deployment.loaded import Batch, LoadedBundle
from .reader import BatchReader

Decide: TypeAlias = Callable[[Batch], Scores]
"""Scores a batch, records its decisions, and gives the scores to answer with."""


class WireRequest(Struct, frozen=True):
    """A request as it came. ``headers`` have lower-case names, and ``name`` is the model's in the path."""

    body: bytes | bytearray
    headers: Mapping[str, str] = {}
    name: str = ""


@dataclass(frozen=True)
class WireTypes:
    """The types that a format decodes and encodes, and a request that works, for the OpenAPI document."""

    request: Any
    answer: Any
    example: Any


class BundleAnswer(Struct, kw_only=True, omit_defaults=True):
    """What an answer says beside its scores."""

    bundle: str
    shadow: bool = False
    warnings: tuple[str, ...] = ()


class WireFormat(ABC):
    """One protocol, for one bundle. Listed in ``WIRE_FORMATS``, it gets limits, metrics and reloads."""

    summary: ClassVar[str]
    paths: ClassVar[tuple[str, ...]]
    """Where it is posted to. ``{name}`` picks among several bundles."""
    media_type: ClassVar[str] = "application/json"
    decides: ClassVar[bool] = True
    """False for a format that records no decision, and whose work is always done in a thread."""

    def __init__(self, loaded: LoadedBundle) -> None:
        self.loaded = loaded
        self.reader = BatchReader(loaded.manifest, max_rows=loaded.settings.max_rows)

    @abstractmethod
    def answer(self, request: WireRequest, decide: Decide) -> bytes:
        """Read a batch, have it decided, and encode the scores. Raise ``InputError`` before deciding."""

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        """Describe the format. One that is not JSON can leave this as it is."""
        return WireTypes(Any, Any, None)

    def remarks(self, batch: Batch) -> dict[str, Any]:
        """Give the fields of a ``BundleAnswer``."""
        loaded = self.loaded
        return {"bundle": loaded.manifest.id, "shadow": loaded.settings.shadow, "warnings": batch.warnings}
