"""A lender's own reason codes, and their wording."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenscore.core.data.names import find_name, fold_name
from evenscore.core.errors import EvenscoreWarning, InputError, listing

_WORDING_HEADERS = ("wording", "text", "description", "reason")


@dataclass(frozen=True)
class ReasonCodes:
    """Each feature's code, and each code's wording. Features may share a code."""

    codes: dict[str, str]
    wordings: dict[str, str]

    @classmethod
    def read(cls, source: Any) -> "ReasonCodes":
        """Read a file or a frame with the columns ``feature``, ``code`` and, if wanted, ``wording``."""
        from evenscore.core.data.tables import as_table

        table, role = as_table(source), "--reason-codes"
        origin = str(source) if isinstance(source, str | Path) else role
        features, codes = (table.texts(name, role=role).to_list() for name in ("feature", "code"))
        header = next(filter(table.has, _WORDING_HEADERS), None)
        wordings = table.texts(header, role=role).to_list() if header else [None] * len(table)
        found = cls({}, {})
        for position, (feature, code, wording) in enumerate(zip(features, codes, wordings, strict=True)):
            place = f"In {origin}, {table.place(position)}"
            if feature is None or code is None:
                raise InputError(f"{place} has no {'feature' if code else 'code'}. Fill it in, or delete it.")
            if found.codes.setdefault(feature, code) != code:
                raise InputError(f"{place} gives {feature!r} a second code. Keep one for each feature.")
            if wording and found.wordings.setdefault(code, wording) != wording:
                raise InputError(f"{place} gives the code {code!r} a second wording. Keep one for each code.")
        return found

    def of(self, features: Sequence[str]) -> list[str]:
        """List each of a model's features' code. One that has none stands for itself, with a warning."""
        listed = [
            find_name(feature, [name for name in self.codes if fold_name(name) == fold_name(feature)])
            for feature in features
        ]
        if lacking := [feature for feature, name in zip(features, listed, strict=True) if name is None]:
            problem = f"--reason-codes has no code for {listing(lacking)}"
            if unknown := [name for name in self.codes if name not in listed]:
                raise InputError(
                    f"{problem}, and names {listing(unknown)}, which the model does not take. "
                    "Correct the names, or give every feature a code."
                )
            warnings.warn(
                f"{problem}, so those reasons are given by the feature's name. Add a row for each.",
                EvenscoreWarning,
                stacklevel=2,
            )
        return [self.codes[name] if name else feature for feature, name in zip(features, listed, strict=True)]
