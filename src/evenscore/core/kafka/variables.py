"""Credentials from the environment, or from files that are replaced while the process runs."""

import os
from dataclasses import dataclass
from pathlib import Path

from evenscore.core.errors import InputError


@dataclass(frozen=True)
class Variables:
    """The variables with one prefix. Each may instead be kept in a file, which ``NAME_FILE`` names."""

    prefix: str

    def get(self, name: str) -> str | None:
        name = self.prefix + name
        value, path = os.environ.get(name), os.environ.get(f"{name}_FILE")
        if not path:
            return value or None
        if value:
            raise InputError(f"Both {name} and {name}_FILE are set. Keep one.")
        try:
            return Path(path).read_text(encoding="utf-8").rstrip("\r\n") or None
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
            raise InputError(f"{name}_FILE is {path!r}, which cannot be read: {cause}.") from None

    def required(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise InputError(
                f"Logging in needs {self.prefix}{name}. Set it, or name its file in {name}_FILE."
            )
        return value


KAFKA = Variables("EVENSCORE_KAFKA_")
REGISTRY = Variables("EVENSCORE_SCHEMA_REGISTRY_")
