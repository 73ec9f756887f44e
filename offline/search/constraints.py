"""What holds for the original model, and so is to hold for the corrected one."""

from collections.abc import Mapping

from msgspec import Struct

from evenscore.core.arrays import Matrix
from evenscore.core.data.groups import Groups
from evenscore.core.models.model import Model
from evenscore.offline.search.directions import Monotone, find_directions
from evenscore.offline.search.proxies import CloseProxy, find_close_proxies
from evenscore.offline.search.steps import MOST_STEPS, find_steps, is_additive


class Constraints(Struct, frozen=True, kw_only=True):
    """The original model's monotone directions, close proxies and steps.

    They are listed even when the search was told not to keep them. ``steps`` has the edges of each numeric
    column in which the model steps. An ``additive`` model's margin is a sum of one term for each feature.
    """

    directions: tuple[Monotone, ...] = ()
    proxies: tuple[CloseProxy, ...] = ()
    steps: dict[int, tuple[float, ...]] = {}
    additive: bool = False

    def sign(self, column: int) -> int:
        """Return a column's direction: 1, −1, or 0 if it has none."""
        return next((each.sign for each in self.directions if each.column == column), 0)


def find_constraints(
    model: Model, values: Matrix, groups: Groups, *, given: Mapping[str, str] | None = None, seed: int = 0
) -> Constraints:
    """Examine a model on encoded rows. ``given`` has the user's directions, by feature: up or down."""
    directions = find_directions(model, values, given, seed=seed)
    numeric = [column for column, feature in enumerate(model.features) if feature.categories is None]
    steps = {column: find_steps(model, values, column, seed=seed) for column in numeric}
    return Constraints(
        directions=directions,
        proxies=find_close_proxies(model.features, values, groups),
        steps={
            column: tuple(edges.tolist())
            for column, edges in steps.items()
            if edges is not None and len(edges) <= MOST_STEPS
        },
        additive=is_additive(model, values, seed=seed),
    )
