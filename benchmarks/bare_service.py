"""The fastest service that a team could write by hand for an unmitigated model: serving.py's strong peer.

A bare ASGI app for uvicorn, with msgspec, NumPy and ``Booster.predict`` on one thread. It has no routes,
limits, metrics or events, and skips a request's ids and groups unread.
"""

import json
import os
from operator import attrgetter
from pathlib import Path

import lightgbm
import msgspec
import numpy as np

BUNDLE = Path(os.environ["PEER_BUNDLE"])
FEATURES = json.loads((BUNDLE / "manifest.json").read_text())["schema"]["features"]
CODES = [{text: code for code, text in enumerate(f["categories"] or ())} for f in FEATURES]

Row = msgspec.defstruct(
    "Row", [(f["name"], (str if f["categories"] else float) | None) for f in FEATURES], gc=False
)
decode = msgspec.json.Decoder(msgspec.defstruct("Request", [("rows", list[Row])])).decode
cells = attrgetter(*(f["name"] for f in FEATURES))
booster = lightgbm.Booster(model_file=BUNDLE / "model.txt")


def score(body):
    columns = zip(*map(cells, decode(body).rows), strict=True)
    encoded = [
        list(map(codes.get, column)) if codes else column
        for codes, column in zip(CODES, columns, strict=True)
    ]
    values = np.array(encoded, dtype=np.float64).T
    return msgspec.json.encode({"scores": booster.predict(values, num_threads=1).tolist()})


async def app(scope, receive, send):
    chunks, more = [], True
    while more:
        message = await receive()
        chunks.append(message.get("body", b""))
        more = message.get("more_body", False)
    answer = score(b"".join(chunks)) if scope["method"] == "POST" else b"{}"
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer})
