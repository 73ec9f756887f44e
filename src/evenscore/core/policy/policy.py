"""One post-processing of a model: ``score(x) = C(g(T(x)) + effects(x))``."""

from functools import cached_property

from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.models.links import Link
from evenscore.core.policy.calibrators import Calibrator, LinearCalibrator
from evenscore.core.policy.effects import CategoryEffect, Effect, EffectTable, StepEffect
from evenscore.core.policy.transforms import Transform


class Policy(Struct, frozen=True, dict=True):
    """The transforms ``T``, the effects and the calibrator ``C``. ``Policy()`` changes nothing."""

    transforms: tuple[Transform, ...] = ()
    effects: tuple[Effect, ...] = ()
    calibrator: Calibrator = LinearCalibrator()

    def transform(self, values: Matrix) -> Matrix:
        """Return ``T(x)``: the rows that the model is to see."""
        if self.transforms:
            values = values.copy()
        for transform in self.transforms:
            values[:, transform.column] = transform(values[:, transform.column])
        return values

    def finish(self, margins: Vector, values: Matrix, link: Link) -> Vector:
        """Turn the margins ``g(T(x))`` into scores, given the untransformed rows ``x``."""
        if self._table:
            return self.calibrator(self._table.added(margins, values), link)
        for effect in self.effects:
            margins = margins + effect(values[:, effect.column])
        return self.calibrator(margins, link)

    @cached_property
    def _table(self) -> EffectTable | None:
        steps = [effect for effect in self.effects if isinstance(effect, StepEffect | CategoryEffect)]
        return EffectTable(steps) if steps and len(steps) == len(self.effects) else None
