"""JSON as clients really send it."""

import json
from collections.abc import Collection
from typing import Any

import msgspec

from evenscore.core.data.names import fold_name
from evenscore.core.errors import InputError

MAX_NESTING = 16

_CONTAINERS = frozenset({list, dict})
_TOO_DEEP = f"The JSON is nested more than {MAX_NESTING} levels deep. Send flat rows."


def parse_json(body: bytes | bytearray) -> Any:
    """Parse a body, allowing a byte-order mark and the ``NaN`` that Python and pandas write."""
    try:
        document = _parse(body)
    except json.JSONDecodeError as error:
        raise InputError(f"The body is not JSON. {error}.") from None
    except UnicodeError:
        raise InputError("The body is not Unicode text. Send JSON in UTF-8.") from None
    except ValueError:
        raise InputError("The body has a number with too many digits.") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    if body.count(b"{") + body.count(b"[") > MAX_NESTING:
        _check_nesting(document)
    return document


def _parse(body: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError):
        document = json.loads(body)
        msgspec.json.encode(document)  # Refuses half a surrogate pair, which no event could carry.
        return document


def _check_nesting(document: Any) -> None:
    level = [[document]]
    for _ in range(MAX_NESTING + 1):
        members = (inner.values() if isinstance(inner, dict) else inner for inner in level)
        nested = (group for group in members if not _CONTAINERS.isdisjoint(map(type, group)))
        level = [member for group in nested for member in group if type(member) in _CONTAINERS]
        if not level:
            return
    raise InputError(_TOO_DEEP)


def read_fields(document: Any, *, one_of: Collection[str], example: str) -> dict[str, Any]:
    """Return an object's fields under folded names, provided that it has one of the fields that matter."""
    sent = document if isinstance(document, dict) else {}
    fields = {fold_name(key): value for key, value in sent.items()}
    if len(fields) < len(sent):
        raise InputError("Two fields of the request differ only in case or spaces. Send one of them.")
    if all(fields.get(name) is None for name in one_of):
        raise InputError(f"The request has no {' or '.join(map(repr, one_of))}. Send {example}.")
    return fields
