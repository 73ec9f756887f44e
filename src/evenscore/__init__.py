"""Measure a model's bias, find a fairer version of it, serve that, and keep watch.

The names here are the public API. Each is imported when it is first used, so ``import evenscore`` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenscore.core.bundle.bundle import Bundle as Bundle
    from evenscore.core.data.tables import TableFile as TableFile
    from evenscore.core.decision_log.erasing import erase as erase
    from evenscore.core.errors import EvenscoreWarning as EvenscoreWarning
    from evenscore.core.errors import InputError as InputError
    from evenscore.core.errors import UpstreamError as UpstreamError
    from evenscore.core.models.upstream.endpoint import Endpoint as Endpoint
    from evenscore.monitoring.archive import archive as archive
    from evenscore.monitoring.outputs.provision import provision as provision
    from evenscore.monitoring.replay import replay as replay
    from evenscore.monitoring.server import monitor as monitor
    from evenscore.offline.api.audit import Audit as Audit
    from evenscore.offline.api.audit import audit as audit
    from evenscore.offline.api.compare import Alternatives as Alternatives
    from evenscore.offline.api.compare import compare as compare
    from evenscore.offline.api.estimators import FairClassifier as FairClassifier
    from evenscore.offline.api.estimators import FairRegressor as FairRegressor
    from evenscore.offline.api.fit import Fit as Fit
    from evenscore.offline.api.fit import fit as fit
    from evenscore.offline.api.history import History as History
    from evenscore.offline.api.history import history as history
    from evenscore.offline.api.metrics import impact_ratio as impact_ratio
    from evenscore.offline.api.metrics import measure_bias as measure_bias
    from evenscore.offline.api.metrics import rank_w1 as rank_w1
    from evenscore.offline.api.metrics import w1_bias as w1_bias
    from evenscore.offline.api.package import package as package
    from evenscore.offline.api.proxy import proxy as proxy
    from evenscore.offline.api.score import score as score
    from evenscore.offline.api.select import select as select
    from evenscore.offline.export import export as export
    from evenscore.offline.inputs.synthetic import lending as lending
    from evenscore.service.server import serve as serve
    from evenscore.service.streaming.loop import Stream as Stream

_MODULES = {
    "Alternatives": "offline.api.compare",
    "Audit": "offline.api.audit",
    "Bundle": "core.bundle.bundle",
    "Endpoint": "core.models.upstream.endpoint",
    "EvenscoreWarning": "core.errors",
    "FairClassifier": "offline.api.estimators",
    "FairRegressor": "offline.api.estimators",
    "Fit": "offline.api.fit",
    "History": "offline.api.history",
    "InputError": "core.errors",
    "Stream": "service.streaming.loop",
    "TableFile": "core.data.tables",
    "UpstreamError": "core.errors",
    "archive": "monitoring.archive",
    "audit": "offline.api.audit",
    "compare": "offline.api.compare",
    "erase": "core.decision_log.erasing",
    "export": "offline.export",
    "fit": "offline.api.fit",
    "history": "offline.api.history",
    "impact_ratio": "offline.api.metrics",
    "lending": "offline.inputs.synthetic",
    "measure_bias": "offline.api.metrics",
    "monitor": "monitoring.server",
    "package": "offline.api.package",
    "provision": "monitoring.outputs.provision",
    "proxy": "offline.api.proxy",
    "rank_w1": "offline.api.metrics",
    "replay": "monitoring.replay",
    "score": "offline.api.score",
    "select": "offline.api.select",
    "serve": "service.server",
    "w1_bias": "offline.api.metrics",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evenscore' has no attribute {name!r}")
    return getattr(import_module(f"evenscore.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
