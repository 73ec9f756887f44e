"""A scorer's output in the form of a model, so that it can be explained."""

from collections.abc import Sequence
from pathlib import Path

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Rows
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.policy.scorer import Scorer


class ScoredModel(Model):
    """Gives post-processed scores, and knows the text behind one table's ``unseen`` categories."""

    def __init__(self, scorer: Scorer, unseen: Sequence[str]) -> None:
        self.scorer, self.unseen = scorer, tuple(unseen)
        self.features, self.link = scorer.model.features, "identity"
        self.remote = scorer.model.remote

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        return self.scorer.mitigated(Rows(values, self.unseen))

    def save(self, folder: Path) -> StoredModel:
        raise TypeError("A scorer is saved as a bundle.")
