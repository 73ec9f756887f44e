"""A model given by a formula, which counts the work that it is asked for."""

from evenscore.core.data.schema import Feature
from evenscore.core.models.model import Model


class Formula(Model):
    def __init__(self, formula, features, link="identity"):
        self.formula, self.link = formula, link
        self.features = tuple(Feature(f"x{column + 1}") for column in range(features))
        self.calls = self.rows = 0

    def margins(self, values, unseen=()):
        self.calls, self.rows = self.calls + 1, self.rows + len(values)
        return self.formula(*values.T)

    def save(self, folder):
        raise NotImplementedError
