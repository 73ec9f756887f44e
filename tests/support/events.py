"""Reading and writing batches by their documentation, with none of evenscore's code."""

import json
from base64 import b64decode, b64encode

import numpy as np

_PACKED = dict.fromkeys(("scores", "original_scores"), "<f8") | dict.fromkeys(
    ("decisions", "decisions_before", "flagged"), "u1"
)


def unpacked(message):
    """Return a batch with a list for each column, but for the drivers."""
    batch = json.loads(message)
    batch["times"] = [time for time, rows in batch["times"] for _ in range(rows)]
    for key in _PACKED.keys() & batch.keys():
        batch[key] = np.frombuffer(b64decode(batch[key]), _PACKED[key]).tolist()
    for name, column in batch.get("groups", {}).items():
        codes = np.frombuffer(b64decode(column["codes"]), "<u2")
        batch["groups"][name] = [column["values"][code] for code in codes]
    return batch


def packed(**columns):
    """Return a batch of these columns."""
    for key in _PACKED.keys() & columns.keys():
        columns[key] = b64encode(np.array(columns[key], _PACKED[key]).tobytes()).decode()
    return json.dumps({"evenscore": 1, "batch": "x", "bundle": "v1"} | columns).encode()
