"""The table of wire formats that are served over HTTP."""

from .mlflow import MlflowFormat
from .native import NativeFormat
from .open_inference import InferenceFormat
from .wire_format import WireFormat

WIRE_FORMATS: dict[str, type[WireFormat]] = {
    "score": NativeFormat,
    "invocations": MlflowFormat,
    "infer": InferenceFormat,
}
"""By the name that labels their requests in the metrics."""
