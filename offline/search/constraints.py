"""What holds for the original model, and so is to hold for the corrected one."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Matrix
from evenscore.core.data.groups import Groups
from evenscore.core.models.model import Model
from evenscore.offline.search.directions import Monotone, find_directions
from evenscore.offline.search.linked import Linked, find_linked
from evenscore.offline.search.proxies import CloseProxy, find_close_proxies
from evenscore.offline.search.steps import MOST_STEPS, find_steps, is_additive


class Constraints(Struct, frozen=True, kw_only=True):
    """The original model's monotone directions, linked features, close proxies and steps.

    They are listed even when the search was told not to keep them. ``steps`` has the edges of each numeric
    column in which the model steps. An ``additive`` model's margin is a sum of one term for each feature.
    """

    directions: tuple[Monotone, ...] = ()
    linked: tuple[Linked, ...] = ()
    proxies: tuple[CloseProxy, ...] = ()
    steps: dict[int, tuple[float, ...]] = {}
    additive: bool = False

    def sign(self, column: int) -> int:
        """Return the way in which anything that is added for a column must go: 1, −1, or 0 for either."""
        return next(iter(self._signs(column)), 0)

    def is_linked(self, column: int) -> bool:
        return any(column in each.columns for each in self.linked)

    def is_offsetting(self, column: int) -> bool:
        """Say whether a column goes against a joint direction, so that nothing may be added for it."""
        return len(self._signs(column)) > 1 or any(column in each.offsetting for each in self.linked)

    def without_directions(self) -> "Constraints":
        return replace(self, directions=(), linked=tuple(each for each in self.linked if each.given))

    def _signs(self, column: int) -> set[int]:
        own = {each.sign for each in self.directions if each.column == column}
        return own | {each.sign_of(column) for each in self.linked if column in each.columns}


def find_constraints(
    model: Model,
    values: Matrix,
    groups: Groups,
    *,
    given: Mapping[str, str] | None = None,
    linked: Sequence[Sequence[str]] = (),
    seed: int = 0,
) -> Constraints:
    """Examine a model on encoded rows. ``given`` has the user's directions, by feature: up or down."""
    directions = find_directions(model, values, given, seed=seed)
    numeric = [column for column, feature in enumerate(model.features) if feature.categories is None]
    steps = {column: find_steps(model, values, column, seed=seed) for column in numeric}
    return Constraints(
        directions=directions,
        linked=find_linked(model, values, linked),
        proxies=find_close_proxies(model.features, values, groups),
        steps={
            column: tuple(edges.tolist())
            for column, edges in steps.items()
            if edges is not None and len(edges) <= MOST_STEPS
        },
        additive=is_additive(model, values, seed=seed),
    )
