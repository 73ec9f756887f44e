"""The usual message, one row with the bundle's own names and categories, read with no dict in between."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import astuple

from evenscore.core.data.schema import Feature

from ..protocols.row_types import row_type


class BareRowType:
    """Has a field for each feature, and for each of the ``other`` keys, which are ``UNSET`` if absent."""

    def __init__(self, features: Sequence[Feature], other: Sequence[str]) -> None:
        self.keys = list(dict.fromkeys([*(feature.name for feature in features), *other]))
        optional = [
            (f"other_{place}", Any, msgspec.field(name=key, default=UNSET))
            for place, key in enumerate(self.keys[len(features) :])
        ]
        row = msgspec.defstruct(
            "BareRow",
            [*optional, ("rows", None, None)],  # So that a list of rows is declined at once.
            bases=(row_type(tuple(features)),),
            forbid_unknown_fields=False,
            omit_defaults=True,
        )
        self.decode = msgspec.json.Decoder(row).decode

    @staticmethod
    def suits(features: Sequence[Feature], other: Sequence[str]) -> bool:
        names = [feature.name for feature in features]
        is_plain = all(msgspec.json.encode(key) == f'"{key}"'.encode() for key in [*names, *other])
        return is_plain and "id" not in names and "rows" not in [*names, *other]

    def columns(self, rows: Sequence[Struct]) -> dict[str, list[Any]]:
        cells = list(chain.from_iterable(map(astuple, rows)))
        return {key: cells[place :: len(self.keys) + 1] for place, key in enumerate(self.keys)}
