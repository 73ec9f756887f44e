"""CloudEvents as plain events: KServe's inference log, or any event that wraps a plain one."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from evenscore.core.atomic import append_private
from evenscore.core.errors import InputError, as_written
from evenscore.core.extras import import_extra
from evenscore.core.models.outputs import (
    answer_columns,
    are_labels,
    check_classes,
    one_score_each,
    returns_labels,
)
from evenscore.core.models.upstream.protocols import json_scores, oip_scores

MAX_BODY_BYTES = 4 << 20

_KSERVE = "org.kubeflow.serving.inference."
_log = logging.getLogger(__name__)


def from_kafka(
    headers: Mapping[str, bytes], value: bytes, keys: Mapping[str, str], *, timed: bool
) -> list[dict[str, Any]]:
    """Unwrap a message in binary or structured mode. A line of a file is a structured one.

    Unless it is ``timed``, its time is left out. The library would make it the moment of reading.
    """
    binding = _binding("kafka")
    return _unwrap(binding.from_kafka_event, binding.KafkaMessage(dict(headers), None, value), keys, timed)


class Inbox:
    """Takes CloudEvents over HTTP, and adds their scores to a file so that a restart loses none.

    A request's features are never written.
    """

    def __init__(self, path: Path | None, keys: Mapping[str, str]) -> None:
        if path is None:
            raise InputError("--receive needs a file to keep the scores in. Give --events file:PATH.")
        self._http, self._path, self._keys, self._warned = _binding("http"), path, keys, False
        append_private(path)

    def receive(self, headers: Mapping[str, str], body: bytes) -> None:
        """Store an event, or raise ``ValueError``. One that is refused is counted as broken."""
        message = self._http.HTTPMessage(dict(headers), body)
        try:
            events = _unwrap(self._http.from_http_event, message, self._keys, timed=True)
            lines = msgspec.json.Encoder().encode_lines(events)
        except (ValueError, RecursionError) as error:
            if not self._warned:
                self._warned = True
                _log.warning("A CloudEvent is refused: %s. More are only counted.", str(error).rstrip("."))
            append_private(self._path, b"{}\n")
            raise ValueError(str(error)) from None
        append_private(self._path, lines)


def _binding(name: str) -> Any:
    import_extra("cloudevents", extra="cloudevents")
    return import_extra(f"cloudevents.core.bindings.{name}", extra="cloudevents")


def _unwrap(read: Any, message: Any, keys: Mapping[str, str], timed: bool) -> list[dict[str, Any]]:
    try:
        event = read(message)
    except Exception as error:  # The library raises whatever it meets in a faulty envelope.
        raise ValueError(f"it is no valid CloudEvent ({type(error).__name__})") from None
    kind, time = event.get_type(), {keys.get("time", "time"): event.get_time().timestamp() if timed else None}
    if kind == f"{_KSERVE}request" or event.get_extension("component") == "explainer":
        return []
    data = event.get_data()
    # KServe labels a response with its request's content type, which with curl is a form's.
    data = json.loads(data) if isinstance(data, str | bytes) else data
    if not isinstance(data, dict):
        raise ValueError("a CloudEvent's data must be a JSON object")
    if kind != f"{_KSERVE}response":
        return [time | data]

    scores, name = _scores(data, keys.get("score", "score")), data.get("id") or event.get_id()
    ids = [name] if len(scores) == 1 else [f"{name}/{row}" for row in range(len(scores))]
    common = time | {keys.get("bundle", "bundle"): event.get_extension("inferenceservicename")}
    return [
        common | {keys.get("id", "id"): key, keys.get("score", "score"): score}
        for key, score in zip(ids, scores, strict=True)
    ]


def _scores(answer: dict[str, Any], key: str) -> list[float]:
    """Find the scores in an answer of KServe's first protocol, or of the Open Inference Protocol."""
    try:
        found = (oip_scores if "outputs" in answer else json_scores)(answer, None if key == "score" else key)
        found = np.asarray(found)
        if found.dtype.kind != "f" and found.size == len(found) and are_labels(found):
            raise returns_labels()
        scores: list[float] = one_score_each(found, len(found), 1).tolist()
        check_classes(answer_columns(found, len(found)))
    except InputError as error:
        raise ValueError(as_written(error).replace("--upstream-output", "--field score=NAME")) from None
    except (KeyError, TypeError, ValueError):
        raise ValueError("a KServe response must have 'predictions' or 'outputs' that hold scores") from None
    return scores
