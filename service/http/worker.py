"""Making a process ready to score requests, whichever server runs it."""

import gc
import os
from pathlib import Path

from threadpoolctl import threadpool_limits

from evenscore.core.errors import InputError
from evenscore.core.telemetry.logs import configure_logging
from evenscore.core.telemetry.tracing import start_tracing, stop_tracing

from ..deployment.deployment import Deployment
from ..deployment.loaded import reason_finder
from ..options import ServiceSettings

_KEPT_BLOCK_BYTES = 4 << 20


def start_deployment(settings: ServiceSettings, copies: Path | None = None) -> Deployment:
    configure_logging(json_logs=settings.json_logs, quiet=settings.quiet)
    # Workers share the cores. The model's library is yet to be loaded, and NumPy's BLAS is loaded already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)
    # Arrow's own allocator gives its pages back between the decision log's files, and must clear them anew.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if settings.trace:
        start_tracing("evenscore")
    deployment = Deployment(None, settings, copies=copies)
    try:
        deployment.prepare(reason_finder)
    except InputError:
        stop_deployment(deployment)
        raise
    # glibc keeps freed blocks up to the largest that it has seen freed. Without this it would return a large
    # request's buffers to the system each time, and taking them again costs a sixth of the request.
    bytes(_KEPT_BLOCK_BYTES)
    gc.freeze()  # Otherwise each full collection walks every imported module, in the middle of a request.
    return deployment


def stop_deployment(deployment: Deployment) -> None:
    deployment.close()
    stop_tracing()
