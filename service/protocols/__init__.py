"""Wire formats: bytes to a batch, and scores to bytes."""

from .mlflow import MlflowFormat
from .native import ExplainFormat, ScoreFormat
from .open_inference import InferenceFormat
from .wire_format import WireFormat

WIRE_FORMATS: dict[str, type[WireFormat]] = {
    "score": ScoreFormat,
    "explain": ExplainFormat,
    "invocations": MlflowFormat,
    "infer": InferenceFormat,
}
"""The formats that are served over HTTP, by the name that labels their requests in the metrics."""
