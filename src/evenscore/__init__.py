"""Measure a model's bias, find a fairer version of it, serve that, and keep watch.

The names here are the public API. Each is imported when it is first used, so ``import evenscore`` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenscore.core.bundle import Bundle as Bundle
    from evenscore.core.errors import EvenscoreWarning as EvenscoreWarning
    from evenscore.core.errors import InputError as InputError
    from evenscore.core.errors import UpstreamError as UpstreamError
    from evenscore.core.models.endpoint import Endpoint as Endpoint
    from evenscore.core.tables import TableFile as TableFile
    from evenscore.monitoring.commands import monitor as monitor
    from evenscore.monitoring.commands import replay as replay
    from evenscore.monitoring.provision import provision as provision
    from evenscore.offline.audit import Audit as Audit
    from evenscore.offline.audit import audit as audit
    from evenscore.offline.estimators import FairClassifier as FairClassifier
    from evenscore.offline.estimators import FairRegressor as FairRegressor
    from evenscore.offline.export import export as export
    from evenscore.offline.fit import Fit as Fit
    from evenscore.offline.fit import fit as fit
    from evenscore.offline.packaging import package as package
    from evenscore.offline.reselect import select as select
    from evenscore.offline.scoring import score as score
    from evenscore.offline.synthetic import lending as lending
    from evenscore.service.server import serve as serve
    from evenscore.service.streaming.loop import Stream as Stream

_MODULES = {
    "Audit": "offline.audit",
    "Bundle": "core.bundle",
    "Endpoint": "core.models.endpoint",
    "EvenscoreWarning": "core.errors",
    "FairClassifier": "offline.estimators",
    "FairRegressor": "offline.estimators",
    "Fit": "offline.fit",
    "InputError": "core.errors",
    "Stream": "service.streaming.loop",
    "TableFile": "core.tables",
    "UpstreamError": "core.errors",
    "audit": "offline.audit",
    "export": "offline.export",
    "fit": "offline.fit",
    "lending": "offline.synthetic",
    "monitor": "monitoring.commands",
    "package": "offline.packaging",
    "provision": "monitoring.provision",
    "replay": "monitoring.commands",
    "score": "offline.scoring",
    "select": "offline.reselect",
    "serve": "service.server",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evenscore' has no attribute {name!r}")
    return getattr(import_module(f"evenscore.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
