"""The search for fairer post-processings of a model."""

from evenscore.offline.search.outcomes import DecisionRule
from evenscore.offline.search.run import evaluate, search
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import SearchSettings

__all__ = ["DecisionRule", "Sample", "SearchSettings", "evaluate", "search"]
